//! The cluster image and every rule that changes it. No I/O and no clock.
//!
//! A [proposal](proposals) reads an [`Image`] and returns [`Record`]s or a [`Refusal`]. Applying a record never
//! fails and gives the same image everywhere: what a record means is frozen for each format level.

mod access;
mod apply;
mod balance;
mod broker;
pub mod config;
mod ids;
mod image;
mod partition;
mod placement;
pub mod proposals;
mod record;
mod refusal;
mod topic;

pub use access::{
    Access, Acl, AclEntry, Acls, CLUSTER_NAME, Entity, Flow, Operation, Pattern, Permission, Quotas, ResourceKind,
    Scram, SealedCredential, Subject, WILDCARD,
};
pub use broker::{Broker, BrokerState, Endpoint, Registration, Site, Trust};
pub use ids::{BrokerEpoch, BrokerId, BrokerList, PartitionId, TopicId, uuid_text};
pub use image::{Deletion, Health, Image};
pub use partition::{Harm, LogEnd, Partition, Reassignment, default_min_isr};
pub use record::{Election, Record, Stamp, Swap};
pub use refusal::{Reason, Refusal};
pub use topic::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC, Topic, check_topic_name, is_internal_topic};

/// The highest format level that this build reads and writes.
pub const FORMAT_LEVEL: u16 = 1;

/// The most partitions that one cluster holds, over all its topics.
pub const MAX_PARTITIONS: usize = 100_000;
pub const MAX_GROUP_ID_BYTES: usize = 1024;
