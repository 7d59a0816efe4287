use std::sync::Arc;

use taffrail_access::Resource;
use taffrail_metadata::{Operation, TRANSACTIONS_TOPIC};
use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::list_transactions::{
    ListTransactionsRequest, ListTransactionsResponse, TransactionState,
};
use taffrail_txn::{Action, Answer, Filter, Request, STATE_NAMES};

use super::guard::amend;
use super::{Call, Guard, Screened, Serve};

async fn list(request: ListTransactionsRequest, call: &Call) -> Result<Vec<TransactionState>, ErrorCode> {
    let pattern = request.transactional_id_pattern.as_deref().filter(|pattern| !pattern.is_empty());
    let regex =
        pattern.map(taffrail_group::compile_regex).transpose().map_err(|_| ErrorCode::INVALID_REGULAR_EXPRESSION)?;
    let filter = Arc::new(Filter {
        states: request.state_filters.into_iter().collect(),
        producer_ids: request.producer_id_filters.into_iter().collect(),
        older_than_ms: Some(request.duration_filter).filter(|age_ms| *age_ms >= 0),
    });
    let (broker, mut listed) = (call.broker(), Vec::new());
    let topic = broker.hosted().image.topic_named(TRANSACTIONS_TOPIC).cloned();
    for (id, partition) in topic.iter().flat_map(|topic| topic.partitions_by_id()) {
        if partition.leader != Some(broker.me.id) {
            continue;
        }
        let request = Request { transactional_id: "".into(), action: Action::List(filter.clone()) };
        match broker.engine.ask_coordinator(id.index, request).await {
            Ok(Answer::Listed(mut states)) => {
                states.retain(|state| {
                    regex.as_ref().is_none_or(|regex| regex.is_match(state.transactional_id.as_bytes()))
                });
                listed.append(&mut states);
            }
            // This is the one error on which clients ask the same broker again.
            _ => return Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS),
        }
    }
    Ok(listed)
}

impl Serve for ListTransactionsRequest {
    fn screen(&mut self, _: &Guard, _: &Call) -> Screened<ListTransactionsResponse> {
        amend(|response: &mut ListTransactionsResponse, guard| {
            response
                .transaction_states
                .retain(|state| guard.allows(Operation::Describe, Resource::TransactionalId(&state.transactional_id)));
        })
    }

    async fn serve(self, call: Call) -> ListTransactionsResponse {
        let unknown = self.state_filters.iter().filter(|state| !STATE_NAMES.contains(&state.as_str()));
        let mut response =
            ListTransactionsResponse { unknown_state_filters: unknown.cloned().collect(), ..Default::default() };
        match list(self, &call).await {
            Ok(states) => response.transaction_states = states,
            Err(error) => response.error_code = error,
        }
        response
    }
}
