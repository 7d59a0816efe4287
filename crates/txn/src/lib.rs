//! The coordinator of the transactions in one partition of `__transaction_state`. No I/O and no clock.
//!
//! A [`Loader`] reads the partition and becomes a [`Coordinator`]. Its driver passes in requests, images and the time.
//! It appends the batches that come out and reports each as committed, and takes each [`MarkerOrder`] to a broker and
//! reports the outcome. Nothing comes out before the record that it rests on is committed (rule 21). If an append
//! fails, or its outcome is unknown, the driver [abandons](Coordinator::abandon) the coordinator and loads a new one.

mod call;
mod coordinator;
mod journal;
pub mod limits;
mod load;
mod marking;
mod records;
mod settings;
mod transaction;

use taffrail_metadata::{Image, PartitionId, TRANSACTIONS_TOPIC};

pub use call::{Action, Answer, Filter, Producer, Protocol, Request, Response};
pub use coordinator::Coordinator;
pub use load::{LoadError, Loader};
pub use marking::MarkerOrder;
pub use taffrail_group::Now;
pub use transaction::STATE_NAMES;

/// The partition that holds a transactional id, once the topic exists. Ids are spread as groups are.
pub fn partition_of(image: &Image, transactional_id: &str) -> Option<PartitionId> {
    let topic = image.topic_named(TRANSACTIONS_TOPIC)?;
    Some(PartitionId {
        topic: topic.id,
        index: taffrail_group::partition_for(transactional_id, topic.partitions.len()),
    })
}
