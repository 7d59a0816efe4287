use taffrail_access::Resource;
use taffrail_metadata::{OFFSETS_TOPIC, Operation};
use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::add_offsets_to_txn::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};
use taffrail_txn::{Action, Producer, Protocol};

use super::find_coordinator::ensure_topic;
use super::{Call, Guard, Screened, Serve};
use crate::group;

const FIRST_FENCED_VERSION: i16 = 2;

async fn add(request: AddOffsetsToTxnRequest, call: &Call) -> Result<(), ErrorCode> {
    // A producer may come before any consumer has looked for a coordinator.
    ensure_topic(call.broker(), OFFSETS_TOPIC).await.map_err(|failure| failure.code)?;
    let partition = group::partition_of(&call.broker().hosted().image, &request.group_id);
    let partitions = vec![partition.ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE)?];
    let producer = Producer { id: request.producer_id, epoch: request.producer_epoch };
    let action = Action::Add { producer, partitions, protocol: Protocol::V1 };
    call.ask_transaction(&request.transactional_id, action).await.map(drop)
}

impl Serve for AddOffsetsToTxnRequest {
    fn screen(&mut self, guard: &Guard, _: &Call) -> Screened<AddOffsetsToTxnResponse> {
        let id = guard.check(Operation::Write, Resource::TransactionalId(&self.transactional_id));
        match id.and_then(|()| guard.check(Operation::Read, Resource::Group(&self.group_id))) {
            Ok(()) => Screened::Pass,
            Err(error_code) => Screened::Refuse(AddOffsetsToTxnResponse { error_code, ..Default::default() }),
        }
    }

    async fn serve(self, call: Call) -> AddOffsetsToTxnResponse {
        let error = add(self, &call).await.err().unwrap_or_default();
        AddOffsetsToTxnResponse { error_code: call.fenced_since(FIRST_FENCED_VERSION, error), ..Default::default() }
    }
}
