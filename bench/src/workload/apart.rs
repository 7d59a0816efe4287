//! Three more brokers, for a row that needs its own settings or restarts them.

use std::time::{Duration, Instant};

use anyhow::Result;
use tempfile::TempDir;

use super::Bench;
use crate::client::{Cluster, Transport};
use crate::launch::Launched;
use crate::usage::Processes;

pub struct Apart {
    launched: Vec<Launched>,
    /// Dropped after the brokers.
    _dir: TempDir,
}

impl Apart {
    pub fn launch(beside: &Bench, settings: &[String], transport: &Transport) -> Result<(Self, Bench)> {
        let dir = TempDir::new_in(&beside.launcher.scratch)?;
        let launcher = beside.launcher.apart(dir.path(), settings);
        let apart = Self { launched: launcher.serve()?, _dir: dir };
        let addresses: Vec<_> = apart.launched.iter().map(|broker| broker.addresses.clone()).collect();
        let cluster = Cluster::connect(&addresses, transport)?;
        let brokers = Processes::new(apart.launched.iter().map(Launched::pid).collect())?;
        Ok((apart, Bench { cluster, brokers, launcher, limits: None, budget: beside.budget }))
    }

    /// The time from SIGTERM to all of them, until they are back and `await_ready` has returned. The processes of
    /// `bench` are then gone.
    pub fn restart(&mut self, bench: &Bench, await_ready: impl FnOnce() -> Result<()>) -> Result<Duration> {
        let start = Instant::now();
        bench.launcher.restart(&mut self.launched)?;
        await_ready().map(|()| start.elapsed())
    }
}
