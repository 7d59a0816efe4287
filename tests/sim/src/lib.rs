//! A deterministic simulator. One seed gives one history, and replays it.
//!
//! Real: the replication engine, the controller, both coordinators, the log, the metadata rules, and the store's
//! swaps and Leases. Simulated: the network, the disks, the clocks, the API server, and the threads between them.

mod admin;
mod drill;
mod faults;
mod finale;
mod groups;
mod ledger;
mod machine;
mod network;
mod process;
mod producer;
mod readers;
mod transactions;
mod world;

use std::collections::BTreeMap;

pub use drill::{Disaster, Drill};

/// What one history did. Two runs of one seed give the same.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// A digest of every event and its time.
    pub fingerprint: u64,
    /// How often each notable thing happened.
    pub counts: BTreeMap<&'static str, u64>,
}

/// A broken promise.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation(pub String);

type Checked<T = ()> = Result<T, Violation>;

macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Violation(format!($($message)*)));
        }
    };
}
pub(crate) use require;

pub fn run(seed: u64) -> Checked<Summary> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let profile = faults::Profile::random(&mut rng);
    simulate(async { world::World::new(rng, profile).await?.run_history().await })
}

fn simulate<T>(script: impl Future<Output = Checked<T>>) -> Checked<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    let runtime = runtime.map_err(|error| Violation(format!("cannot start a runtime: {error}")))?;
    runtime.block_on(script)
}
