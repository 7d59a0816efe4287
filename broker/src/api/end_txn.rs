use taffrail_access::Resource;
use taffrail_metadata::Operation;
use taffrail_protocol::batch::Verdict;
use taffrail_protocol::messages::end_txn::{EndTxnRequest, EndTxnResponse};
use taffrail_txn::{Action, Answer, Producer};

use super::{Call, Guard, Screened, Serve};

const FIRST_FENCED_VERSION: i16 = 2;
const FIRST_V2_VERSION: i16 = 5;

impl Serve for EndTxnRequest {
    fn screen(&mut self, guard: &Guard, _: &Call) -> Screened<EndTxnResponse> {
        let refusal = |error_code| EndTxnResponse { error_code, ..Default::default() };
        guard.require(Operation::Write, Resource::TransactionalId(&self.transactional_id), refusal)
    }

    /// Answers once the decision is committed. The markers follow.
    async fn serve(self, call: Call) -> EndTxnResponse {
        let producer = Producer { id: self.producer_id, epoch: self.producer_epoch };
        let spare_id = if producer.is_exhausted() { call.broker().producer_ids.next().await } else { None };
        let (verdict, protocol) = (Verdict::of(self.committed), call.protocol(FIRST_V2_VERSION));
        match call.ask_transaction(&self.transactional_id, Action::End { producer, verdict, protocol, spare_id }).await
        {
            Ok(Answer::Producer(next)) => {
                EndTxnResponse { producer_id: next.id, producer_epoch: next.epoch, ..Default::default() }
            }
            other => {
                let error_code = call.fenced_since(FIRST_FENCED_VERSION, other.err().unwrap_or_default());
                EndTxnResponse { error_code, ..Default::default() }
            }
        }
    }
}
