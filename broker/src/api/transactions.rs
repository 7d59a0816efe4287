//! What the APIs of transactions have in common.

use std::sync::Arc;

use taffrail_protocol::ErrorCode;
use taffrail_txn::{Action, Protocol, Request, Response};

use super::Call;
use crate::replica::Claim;

/// The level of `transaction.version`: clients may use either generation of the protocol (KIP-890).
pub(super) const FEATURE: (&str, i16) = ("transaction.version", 2);

impl Call {
    /// Hands a request to its coordinator at once. The future only waits for the answer.
    pub(super) fn ask_transaction(
        &self,
        transactional_id: &str,
        action: Action,
    ) -> impl Future<Output = Response> + use<> {
        let partition = taffrail_txn::partition_of(&self.broker().hosted().image, transactional_id);
        let request = Request { transactional_id: transactional_id.into(), action };
        self.broker().engine.ask_coordinator(partition.map_or(-1, |id| id.index), request)
    }

    pub(super) fn protocol(&self, first_v2_version: i16) -> Protocol {
        if self.version() >= first_v2_version { Protocol::V2 } else { Protocol::V1 }
    }

    pub(super) fn claim(&self, transactional_id: &str, first_v2_version: i16) -> Claim {
        Claim { transactional_id: Arc::from(transactional_id), protocol: self.protocol(first_v2_version) }
    }

    /// For an API whose clients know `PRODUCER_FENCED` from `first_version` on.
    pub(super) fn fenced_since(&self, first_version: i16, error: ErrorCode) -> ErrorCode {
        let is_unknown = error == ErrorCode::PRODUCER_FENCED && self.version() < first_version;
        if is_unknown { ErrorCode::INVALID_PRODUCER_EPOCH } else { error }
    }

    /// For an API whose clients know `TRANSACTION_ABORTABLE` from `first_version` on.
    pub(super) fn abortable_since(&self, first_version: i16, error: ErrorCode) -> ErrorCode {
        let is_unknown = error == ErrorCode::TRANSACTION_ABORTABLE && self.version() < first_version;
        if is_unknown { ErrorCode::INVALID_TXN_STATE } else { error }
    }
}
