//! What every group of a coordinator shares.

use std::sync::Arc;

use taffrail_metadata::Image;
use taffrail_metadata::config::{GROUP_HEARTBEAT_INTERVAL, GROUP_SESSION_TIMEOUT};
use taffrail_protocol::Message;
use taffrail_protocol::batch::Header;
use uuid::Uuid;

use crate::Response;
use crate::journal::Journal;
use crate::limits::MAX_ID_BYTES;
use crate::records::Key;
use crate::settings::Settings;

/// A group id or a member id.
pub(crate) type Id = Arc<str>;

/// The driver's name for a request. Each gets exactly one response.
pub type Ticket = u64;

#[derive(Clone, Copy, Debug, Default)]
pub struct Now {
    /// For deadlines. It starts anywhere, and never goes back.
    pub monotonic_ms: u64,
    /// For what is stored.
    pub wall_ms: i64,
}

/// Who sent a request, and in which version of its API.
#[derive(Clone, Copy, Debug)]
pub struct Caller<'a> {
    pub version: i16,
    pub client_id: &'a str,
    pub host: std::net::IpAddr,
}

/// What is kept of a member's caller.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Client {
    pub id: String,
    pub host: String,
}

impl Client {
    pub fn of(caller: Caller<'_>) -> Self {
        // Tools expect the slash with which Java prints an address.
        Self { id: shortened(caller.client_id, MAX_ID_BYTES).to_owned(), host: format!("/{}", caller.host) }
    }
}

pub(crate) struct Context {
    pub now: Now,
    pub image: Arc<Image>,
    pub settings: Settings,
    pub journal: Journal,
    random: fastrand::Rng,
}

impl Context {
    pub fn new(image: Arc<Image>, seed: u64, now: Now) -> Self {
        let (settings, random) = (Settings::of(&image), fastrand::Rng::with_seed(seed));
        Self { now, image, settings, journal: Journal::default(), random }
    }

    pub fn after(&self, delay_ms: i32) -> u64 {
        self.now.monotonic_ms + delay_ms.max(0) as u64
    }

    /// The two are set apart, by different people. Members must not expire between heartbeats.
    pub fn heartbeat_interval_ms(&self, group_id: &str) -> i32 {
        let own_ms = self.own_config(group_id, GROUP_HEARTBEAT_INTERVAL);
        let (set_ms, timeout_ms) =
            (own_ms.unwrap_or(self.settings.consumer_heartbeat_interval_ms), self.session_timeout_ms(group_id));
        if set_ms < timeout_ms { set_ms } else { (timeout_ms / 3).max(1) }
    }

    pub fn session_timeout_ms(&self, group_id: &str) -> i32 {
        self.own_config(group_id, GROUP_SESSION_TIMEOUT).unwrap_or(self.settings.consumer_session_timeout_ms)
    }

    fn own_config(&self, group_id: &str, name: &str) -> Option<i32> {
        self.image.group_configs.get(group_id)?.get(name)?.parse().ok()
    }

    pub fn new_uuid(&mut self) -> Uuid {
        uuid::Builder::from_random_bytes(self.random.u128(..).to_be_bytes()).into_uuid()
    }

    pub fn new_member_id(&mut self, prefix: &str) -> Id {
        let prefix = shortened(prefix, MAX_ID_BYTES - 1 - uuid::fmt::Hyphenated::LENGTH);
        format!("{prefix}-{}", self.new_uuid()).into()
    }

    pub fn respond(&mut self, ticket: Ticket, response: impl Into<Response>) {
        self.journal.hold(ticket, response.into());
    }

    /// Writes a value that has only version 0.
    pub fn write(&mut self, group_id: &str, key: Key<'_>, value: &impl Message) {
        self.write_with(group_id, key, &value.encode_versioned(0), &[]);
    }

    pub fn write_with(&mut self, group_id: &str, key: Key<'_>, value: &[u8], headers: &[Header<'_>]) {
        self.journal.push(self.now.wall_ms, group_id, key, Some(value), headers);
    }

    pub fn erase(&mut self, group_id: &str, key: Key<'_>) {
        self.journal.push(self.now.wall_ms, group_id, key, None, &[]);
    }
}

/// The generation or epoch after `epoch`. Those below 1 have meanings of their own.
pub(crate) fn next_epoch(epoch: i32) -> i32 {
    epoch.wrapping_add(1).max(1)
}

fn shortened(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}
