//! The engine's side of its sessions with other brokers.

use std::collections::{BTreeMap, VecDeque};

use taffrail_metadata::proposals::Actor;
use taffrail_metadata::{BrokerId, PartitionId};

use super::throttle::Throttle;
use super::{Message, SessionId};

/// Payload bytes that a leader sends to one follower before it must hear back.
pub(super) const WINDOW_BYTES: usize = 4 << 20;
const MAX_READS_PER_LINK: usize = 2;

/// In which line a partition with unsent records waits for the window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lane {
    /// Producers are waiting for it.
    InSync,
    CatchingUp,
    /// Being added by a reassignment.
    Throttled,
}

/// A session that we dialled, on which we push.
pub(super) struct Link {
    pub session: SessionId,
    pub peer: Actor,
    pub in_flight_bytes: usize,
    pub reads: usize,
    pub throttle: Throttle,
    lanes: [VecDeque<PartitionId>; 3],
    turn: u32,
}

impl Link {
    pub fn new(session: SessionId, peer: Actor) -> Self {
        let (throttle, lanes) = Default::default();
        Self { session, peer, in_flight_bytes: 0, reads: 0, throttle, lanes, turn: 0 }
    }

    pub fn has_room(&self) -> bool {
        self.in_flight_bytes < WINDOW_BYTES
    }

    pub fn enqueue(&mut self, lane: Lane, partition: PartitionId) {
        self.lanes[lane as usize].push_back(partition);
    }

    pub fn is_throttling(&self) -> bool {
        !self.lanes[Lane::Throttled as usize].is_empty()
    }

    /// The partition to send next. In-sync ones go first and keep half of the window to themselves, but on a full
    /// link the others get every fourth turn, or they would never catch up.
    pub fn next_turn(&mut self, throttled_bytes: usize) -> Option<(PartitionId, Lane)> {
        if !self.has_room() {
            return None;
        }
        let contended = !self.lanes[Lane::InSync as usize].is_empty();
        let background_may_go = self.reads < MAX_READS_PER_LINK
            && if contended { self.turn.is_multiple_of(4) } else { self.in_flight_bytes < WINDOW_BYTES / 2 };
        let order =
            if self.turn % 8 < 4 { [Lane::CatchingUp, Lane::Throttled] } else { [Lane::Throttled, Lane::CatchingUp] };
        let background = order.into_iter().filter(|lane| *lane != Lane::Throttled || throttled_bytes > 0);
        let next = background
            .filter(|_| background_may_go)
            .chain([Lane::InSync])
            .find_map(|lane| Some((self.lanes[lane as usize].pop_front()?, lane)))?;
        self.turn = self.turn.wrapping_add(1);
        Some(next)
    }
}

/// A session that a leader dialled, on which we receive.
pub(super) struct Feed {
    pub peer: BrokerId,
    pub uncredited_bytes: usize,
}

/// Messages that leave together at the next flush.
#[derive(Default)]
pub(super) struct Outbox(pub BTreeMap<SessionId, Vec<Message>>);

impl Outbox {
    pub fn send(&mut self, session: SessionId, message: Message) {
        self.0.entry(session).or_default().push(message);
    }
}
