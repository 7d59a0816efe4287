use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::init_producer_id::{InitProducerIdRequest, InitProducerIdResponse};

use super::{Call, Serve};

impl Serve for InitProducerIdRequest {
    /// Without a transactional id, a producer that asks again gets a new id rather than a new epoch, as in Kafka.
    async fn serve(self, call: Call) -> InitProducerIdResponse {
        let id = match self.transactional_id.as_deref() {
            Some("") => Err(ErrorCode::INVALID_REQUEST),
            Some(_) => Err(ErrorCode::UNSUPPORTED_VERSION),
            None if (self.producer_id == -1) != (self.producer_epoch == -1) => Err(ErrorCode::INVALID_REQUEST),
            None => call.broker().producer_ids.next().await.ok_or(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS),
        };
        match id {
            Ok(producer_id) => InitProducerIdResponse { producer_id, producer_epoch: 0, ..Default::default() },
            Err(error_code) => InitProducerIdResponse { error_code, producer_epoch: -1, ..Default::default() },
        }
    }
}
