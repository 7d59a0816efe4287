use taffrail_access::Resource;
use taffrail_metadata::Operation;
use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::init_producer_id::{InitProducerIdRequest, InitProducerIdResponse};
use taffrail_txn::{Action, Answer, Producer};

use super::{Call, Guard, Screened, Serve};

const FIRST_FENCED_VERSION: i16 = 4;

async fn init(request: InitProducerIdRequest, call: &Call) -> Result<Producer, ErrorCode> {
    let current = match (request.producer_id, request.producer_epoch) {
        (-1, -1) => None,
        (-1, _) | (_, -1) => return Err(ErrorCode::INVALID_REQUEST),
        (id, epoch) => Some(Producer { id, epoch }),
    };
    let spare_id = call.broker().producer_ids.next().await;
    let Some(transactional_id) = request.transactional_id else {
        // A producer that asks again gets a new id rather than a new epoch, as in Kafka.
        return spare_id.map(|id| Producer { id, epoch: 0 }).ok_or(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS);
    };
    let action = Action::Init { timeout_ms: request.transaction_timeout_ms, current, spare_id };
    match call.ask_transaction(&transactional_id, action).await? {
        Answer::Producer(producer) => Ok(producer),
        _ => Err(ErrorCode::UNKNOWN_SERVER_ERROR),
    }
}

impl Serve for InitProducerIdRequest {
    fn screen(&mut self, guard: &Guard, _: &Call) -> Screened<InitProducerIdResponse> {
        let refusal = |error_code| InitProducerIdResponse { error_code, producer_epoch: -1, ..Default::default() };
        match &self.transactional_id {
            Some(id) => guard.require(Operation::Write, Resource::TransactionalId(id), refusal),
            None if guard.0.allow_writing_somewhere() => Screened::Pass,
            None => guard.require(Operation::IdempotentWrite, Resource::Cluster, refusal),
        }
    }

    async fn serve(self, call: Call) -> InitProducerIdResponse {
        match init(self, &call).await.map_err(|error| call.fenced_since(FIRST_FENCED_VERSION, error)) {
            Ok(Producer { id, epoch }) => {
                InitProducerIdResponse { producer_id: id, producer_epoch: epoch, ..Default::default() }
            }
            Err(error_code) => InitProducerIdResponse { error_code, producer_epoch: -1, ..Default::default() },
        }
    }
}
