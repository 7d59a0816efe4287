//! `state.json`. It is replaced by a rename, so a crash leaves the old one or the new.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use taffrail_store::Reserve;

use super::VERSION;
use crate::failure::fail;
use crate::producer::Delivery;

pub const FILE: &str = "state.json";
pub const DRAFT: &str = "state.json.tmp";
const RESERVE_BYTES: u64 = 256 << 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub version: u16,
    pub topic: String,
    /// The frames before this position are done with.
    pub delivered: u64,
    pub sending: Option<Sending>,
}

/// The frames from `delivered` to `end`, which the cluster may or may not have.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sending {
    pub end: u64,
    pub delivery: Delivery,
}

impl State {
    pub fn new(topic: &str) -> Self {
        Self { version: VERSION, topic: topic.to_owned(), delivered: 0, sending: None }
    }

    pub fn load(dir: &Path) -> Result<Option<Self>> {
        let bytes = match fs::read(dir.join(FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read?,
        };
        let parsed = serde_json::from_slice::<serde_json::Value>(&bytes).unwrap_or_default();
        if let Some(version) = parsed["version"].as_u64().filter(|version| *version != u64::from(VERSION)) {
            fail!(BadInput, "it has format version {version}, and this build reads only {VERSION}");
        }
        match serde_json::from_slice(&bytes) {
            Ok(state) => Ok(Some(state)),
            Err(error) => fail!(Unwell, "its {FILE} is damaged: {error}"),
        }
    }

    /// Works on a full disk too, since nothing else can free the room that sent records take.
    pub fn save(&self, dir: &Path) -> io::Result<()> {
        let (text, reserve) = (serde_json::to_vec(self)?, Reserve::in_dir(dir));
        reserve.spend_on(text.len() as u64, || {
            let mut draft = File::create(dir.join(DRAFT))?;
            draft.write_all(&text)?;
            draft.sync_data()
        })?;
        fs::rename(dir.join(DRAFT), dir.join(FILE))?;
        File::open(dir)?.sync_all()?;
        drop(reserve.refill(RESERVE_BYTES));
        Ok(())
    }
}
