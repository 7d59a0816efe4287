//! The coordinator of the consumer groups in one partition of `__consumer_offsets`. No I/O and no clock.
//!
//! A [`Loader`] reads the partition and becomes a [`Coordinator`]. Its driver passes in requests, images and the
//! time, appends the batches that come out, and reports each as committed. A response comes out only once every
//! record written before it is committed (rule 21). If an append fails, or its outcome is unknown, the driver
//! [abandons](Coordinator::abandon) the coordinator and loads a new one from the log.

mod assignor;
mod call;
mod classic;
mod consumer;
mod context;
mod coordinator;
mod group;
mod journal;
pub mod limits;
mod load;
mod migration;
mod offsets;
mod pending;
mod protocols;
mod records;
mod settings;
#[cfg(test)]
mod tests;
mod timers;
mod topics;

pub use call::{
    Call, CommitInTransaction, DeleteGroup, DescribeConsumerGroup, DescribeGroup, FetchStableOffsets, Marked, Request,
    Response,
};
pub use consumer::compile_regex;
pub use context::{Caller, Now, Ticket};
pub use coordinator::Coordinator;
pub use group::GroupSummary;
pub use load::{LoadError, Loader};
pub use timers::Timers;

/// The partition of `__consumer_offsets` that holds a group. As in Kafka, it follows from Java's hash of the id.
pub fn partition_for(group_id: &str, partition_count: usize) -> i32 {
    let hash = group_id.encode_utf16().fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    (hash.checked_abs().unwrap_or(0) as usize % partition_count.max(1)) as i32
}
