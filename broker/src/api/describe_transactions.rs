use taffrail_protocol::messages::describe_transactions::{
    DescribeTransactionsRequest, DescribeTransactionsResponse, TransactionState,
};
use taffrail_txn::{Action, Answer};

use super::groups::once_each;
use super::{Call, Serve};

impl Serve for DescribeTransactionsRequest {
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
