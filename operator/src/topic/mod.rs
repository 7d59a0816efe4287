//! KafkaTopics. `plan` and `change` decide, and are pure; `pass` reads and writes.
//!
//! There is no finalizer. An operator that works through Roles loses its rights along with a namespace, and one that
//! was uninstalled is not there at all: either way a finalizer would keep the namespace forever. So a topic is deleted
//! only if an operator sees its resource go. Replicas that stand by watch too, in case the leader goes before it acts.

mod change;
mod claim;
pub mod crd;
mod pass;
mod plan;
mod status;
#[cfg(test)]
mod tests;

pub use claim::Topics;
