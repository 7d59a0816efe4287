use taffrail_metadata::{BrokerList, Image, Operation, proposals};
use taffrail_protocol::messages::create_partitions::{
    CreatePartitionsRequest, CreatePartitionsResponse, CreatePartitionsTopic, CreatePartitionsTopicResult,
};

use super::admin::{Failure, Mode, change_each, error_of, repeated, timeout};
use super::guard::{TOPIC_DENIED, amend};
use super::{Call, Guard, Screened, Serve};

impl Serve for CreatePartitionsRequest {
    const HOLDS_BACK_WRITES: bool = true;

    fn screen(&mut self, guard: &Guard, _: &Call) -> Screened<CreatePartitionsResponse> {
        let denied = guard.take_denied(Operation::Alter, &mut self.topics, |topic| &topic.name).into_iter();
        let denied = denied.map(|topic| CreatePartitionsTopicResult {
            name: topic.name,
            error_code: TOPIC_DENIED,
            error_message: None,
        });
        amend(|response: &mut CreatePartitionsResponse, _| response.results.extend(denied))
    }

    async fn serve(self, call: Call) -> CreatePartitionsResponse {
        let repeated = repeated(self.topics.iter().map(|topic| &topic.name));
        let items = self.topics.iter().zip(repeated).map(|(topic, repeated)| match repeated {
            true => Err(Failure::invalid("the request names this topic more than once")),
            false => Ok(topic.clone()),
        });
        let grow = |image: &Image, topic: &CreatePartitionsTopic| {
            // Some clients send an empty list for "no assignment".
            let given = topic.assignments.as_ref().filter(|given| !given.is_empty());
            let assignment: Option<Vec<BrokerList>> =
                given.map(|given| given.iter().map(|each| each.broker_ids[..].into()).collect());
            proposals::add_partitions(image, &topic.name, topic.count, assignment.as_deref())
        };
        let (mode, timeout) = (Mode::of(self.validate_only), timeout(self.timeout_ms));
        let results = change_each(call.broker(), items.collect(), mode, timeout, grow, |_, _| ()).await;
        let results = self.topics.into_iter().zip(results).map(|(topic, result)| {
            let (error_code, error_message) = error_of(&result);
            CreatePartitionsTopicResult { name: topic.name, error_code, error_message }
        });
        CreatePartitionsResponse { results: results.collect(), ..Default::default() }
    }
}
