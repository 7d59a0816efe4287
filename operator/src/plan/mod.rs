//! Every decision, as a pure function of what was observed.
//!
//! [`target`] chooses the settings to run with, [`steps`] lists the writes that lead there, and [`report`] says how
//! things stand. A plan is safe to abandon after any step: the next one starts from what it finds.

mod report;
mod steps;
mod target;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use report::Report;

use crate::applied::Applied;
use crate::build::Manifest;
use crate::kind::Kind;
use crate::observe::Observed;

#[derive(Debug)]
pub struct Plan {
    /// In order. A step runs only if all before it succeeded.
    pub steps: Vec<Step>,
    /// The settings in force once the steps are done. `None` until a spec has been accepted.
    pub applied: Option<Applied>,
    pub report: Report,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    /// Makes our fields of an object what the manifest says.
    Apply(Manifest),
    CreatePeerSecret,
    /// Deletes the object, unless it has changed since it was observed.
    Delete {
        kind: Kind,
        name: String,
        why: String,
    },
    /// Writes the cluster-wide settings into the metadata image.
    Declare {
        brokers: u32,
        settings: BTreeMap<String, String>,
    },
}

/// A condition's reason, and its message.
#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub reason: &'static str,
    pub message: String,
}

impl Finding {
    pub fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }
}

/// Why the spec is not in force.
#[derive(Clone, Debug, PartialEq)]
enum Obstacle {
    /// It stays until a person acts.
    Blocked(Finding),
    /// It goes by itself.
    Waiting(Finding),
}

pub fn plan(observed: &Observed, default_image: &str) -> Plan {
    let mut target = target::choose(observed, default_image);
    let mut steps = Vec::new();
    if let Some(applied) = target.applied.as_ref().filter(|_| !observed.is_paused()) {
        let obstacle;
        (steps, obstacle) = steps::toward(observed, applied);
        target.obstacle = obstacle.or(target.obstacle);
    }
    Plan { report: report::assess(observed, &target), steps, applied: target.applied }
}
