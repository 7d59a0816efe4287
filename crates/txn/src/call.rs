//! The requests that a coordinator takes, and their answers.

use std::collections::BTreeSet;
use std::sync::Arc;

use taffrail_metadata::PartitionId;
use taffrail_protocol::ErrorCode;
use taffrail_protocol::batch::Verdict;
use taffrail_protocol::messages::{describe_transactions, list_transactions};

use crate::limits::MAX_ID_BYTES;

/// A transactional id.
pub(crate) type Id = Arc<str>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Producer {
    pub id: i64,
    pub epoch: i16,
}

/// The generations of the protocol (KIP-890).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Protocol {
    /// The client adds partitions, and keeps its epoch from one transaction to the next.
    V1,
    /// A write adds its partition, and each transaction has an epoch of its own.
    V2,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub transactional_id: Arc<str>,
    pub action: Action,
}

/// A `spare_id` is a producer id that nobody has had. Without one, a request that needs it is told to try again.
#[derive(Clone, Debug)]
pub enum Action {
    /// `current` is given by a producer that wants a new epoch and must not fence a successor (KIP-360).
    Init {
        timeout_ms: i32,
        current: Option<Producer>,
        spare_id: Option<i64>,
    },
    Add {
        producer: Producer,
        partitions: Vec<PartitionId>,
        protocol: Protocol,
    },
    /// Asks which of the partitions are not in the producer's transaction.
    Verify {
        producer: Producer,
        partitions: Vec<PartitionId>,
    },
    /// Needs a spare id only under [`Protocol::V2`], if [`Producer::is_exhausted`].
    End {
        producer: Producer,
        verdict: Verdict,
        protocol: Protocol,
        spare_id: Option<i64>,
    },
    Describe,
    /// Ignores the transactional id.
    List(Arc<Filter>),
}

/// An empty set lets all pass.
#[derive(Debug, Default)]
pub struct Filter {
    pub states: BTreeSet<String>,
    pub producer_ids: BTreeSet<i64>,
    pub older_than_ms: Option<i64>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    /// For `Init` and `End`: what the client goes on as.
    Producer(Producer),
    /// For `Add` and `Verify`: the partitions that are not in the transaction.
    Outside(Vec<PartitionId>),
    Described(Box<describe_transactions::TransactionState>),
    Listed(Vec<list_transactions::TransactionState>),
}

pub type Response = Result<Answer, ErrorCode>;

impl Producer {
    /// No client gets the last epoch, so that the coordinator can always fence it.
    pub fn is_exhausted(self) -> bool {
        self.epoch >= i16::MAX - 1
    }
}

impl Request {
    /// What is wrong with it, whatever the coordinator's state.
    pub fn check(&self) -> Result<(), ErrorCode> {
        let is_valid =
            matches!(self.action, Action::List(_)) || (1..=MAX_ID_BYTES).contains(&self.transactional_id.len());
        if is_valid { Ok(()) } else { Err(ErrorCode::INVALID_REQUEST) }
    }

    /// Whether it can succeed while the partition takes no writes.
    pub fn only_reads(&self) -> bool {
        matches!(self.action, Action::Verify { .. } | Action::Describe | Action::List(_))
    }
}
