use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use taffrail_access::Resource;
use taffrail_metadata::{Image, Operation, Reason, TopicId, proposals};
use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::delete_topics::{
    DeletableTopicResult, DeleteTopicState, DeleteTopicsRequest, DeleteTopicsResponse,
};

use super::admin::{Failure, Mode, change_each, error_of, repeated, timeout};
use super::guard::amend;
use super::lookup::TopicRef;
use super::{Call, Guard, Screened, Serve};

fn named(name: String) -> DeleteTopicState {
    DeleteTopicState { name: Some(name), ..Default::default() }
}

fn parse(topic: &DeleteTopicState) -> Result<TopicRef, Failure> {
    match (&topic.name, topic.topic_id.is_nil()) {
        (Some(name), true) => Ok(TopicRef::Name(name.as_str().into())),
        (None, false) => Ok(TopicRef::Id(topic.topic_id)),
        _ => Err(Failure::invalid("give either a topic's name or its id")),
    }
}

impl Serve for DeleteTopicsRequest {
    const HOLDS_BACK_WRITES: bool = true;

    fn screen(&mut self, guard: &Guard, call: &Call) -> Screened<DeleteTopicsResponse> {
        if guard.allows(Operation::Delete, Resource::Cluster) {
            return Screened::Pass;
        }
        self.topics.extend(self.topic_names.drain(..).map(named));
        let (image, mut denied) = (call.broker().metadata.image(), Vec::new());
        self.topics.retain(|topic| {
            // An id that is unknown here may be known by the time of the swap, and so must not get there.
            let name = topic.name.as_ref().or_else(|| Some(&image.topics.get(&topic.topic_id)?.name));
            let checked = name
                .map_or(Err(ErrorCode::UNKNOWN_TOPIC_ID), |name| guard.check(Operation::Delete, Resource::Topic(name)));
            let refuse = |error_code| DeletableTopicResult {
                name: topic.name.clone(),
                topic_id: topic.topic_id,
                error_code,
                error_message: None,
            };
            denied.extend(checked.err().map(refuse));
            checked.is_ok()
        });
        amend(|response: &mut DeleteTopicsResponse, _| response.responses.extend(denied))
    }

    async fn serve(self, call: Call) -> DeleteTopicsResponse {
        let topics: Vec<DeleteTopicState> = self.topic_names.into_iter().map(named).chain(self.topics).collect();
        let repeated = repeated(topics.iter().map(|topic| (&topic.name, topic.topic_id)));
        let items = topics.iter().zip(repeated).map(|(topic, repeated)| match repeated {
            true => Err(Failure::invalid("the request names this topic more than once")),
            false => parse(topic),
        });
        // The answer gives both name and id, and afterwards the image has neither.
        let identities: Arc<Mutex<BTreeMap<TopicRef, (String, TopicId)>>> = Arc::default();
        let seen = identities.clone();
        let delete = move |image: &Image, topic: &TopicRef| {
            let found = topic.find(image).map_err(|_| match topic {
                TopicRef::Name(name) => Reason::UnknownTopicOrPartition.because(format!("there is no topic {name:?}")),
                TopicRef::Id(_) => Reason::UnknownTopicId.because("no topic has this id"),
            })?;
            seen.lock().insert(topic.clone(), (found.name.clone(), found.id));
            proposals::delete_topic(image, found.id)
        };
        let identify = move |_: &Image, topic: &TopicRef| identities.lock().remove(topic);
        let timeout = timeout(self.timeout_ms);
        let results = change_each(call.broker(), items.collect(), Mode::Apply, timeout, delete, identify).await;
        let responses = topics.into_iter().zip(results).map(|(topic, result)| {
            let (error_code, error_message) = error_of(&result);
            let (name, topic_id) = result.ok().flatten().map_or((topic.name, topic.topic_id), |(n, id)| (Some(n), id));
            DeletableTopicResult { name, topic_id, error_code, error_message }
        });
        DeleteTopicsResponse { responses: responses.collect(), ..Default::default() }
    }
}
