use std::mem::take;

use taffrail_access::Resource;
use taffrail_metadata::Operation;
use taffrail_protocol::messages::describe_transactions::{
    DescribeTransactionsRequest, DescribeTransactionsResponse, TransactionState,
};
use taffrail_txn::{Action, Answer};

use super::groups::once_each;
use super::guard::amend;
use super::{Call, Guard, Screened, Serve};

impl Serve for DescribeTransactionsRequest {
    fn screen(&mut self, _: &Guard, _: &Call) -> Screened<DescribeTransactionsResponse> {
        amend(|response: &mut DescribeTransactionsResponse, guard| {
            for state in &mut response.transaction_states {
                state.topics.retain(|topic| guard.allows(Operation::Describe, Resource::Topic(&topic.topic)));
                if let Err(error_code) =
                    guard.check(Operation::Describe, Resource::TransactionalId(&state.transactional_id))
                {
                    *state = TransactionState {
                        error_code,
                        transactional_id: take(&mut state.transactional_id),
                        ..Default::default()
                    };
                }
            }
        })
    }

    async fn serve(self, call: Call) -> DescribeTransactionsResponse {
        let mut response = DescribeTransactionsResponse::default();
        for transactional_id in once_each(self.transactional_ids, String::as_str) {
            response.transaction_states.push(match call.ask_transaction(&transactional_id, Action::Describe).await {
                Ok(Answer::Described(state)) => *state,
                other => TransactionState {
                    error_code: other.err().unwrap_or_default(),
                    transactional_id,
                    ..Default::default()
                },
            });
        }
        response
    }
}
