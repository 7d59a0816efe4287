use taffrail_access::Resource;
use taffrail_metadata::config::{Configs, TOPIC_SETTINGS};
use taffrail_metadata::proposals::{self, Layout};
use taffrail_metadata::{Image, Operation, TopicId, is_internal_topic, uuid_text};
use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::create_topics::{
    CreatableTopic, CreatableTopicConfigs, CreatableTopicResult, CreateTopicsRequest, CreateTopicsResponse,
};

use super::admin::{Failure, Mode, change_each, error_of, repeated, timeout};
use super::describe_configs::source_code;
use super::guard::{TOPIC_DENIED, amend};
use super::{Call, Guard, Screened, Serve};

/// Each answer lists every config, so the response is far larger than the request.
const MAX_TOPICS_PER_REQUEST: usize = 10_000;

struct NewTopic {
    id: TopicId,
    name: String,
    layout: Layout,
    configs: Configs,
}

/// Never one whose text starts with a dash, which a command line would take for a flag.
pub(super) fn new_topic_id() -> TopicId {
    std::iter::repeat_with(TopicId::new_v4).find(|id| !uuid_text(*id).starts_with('-')).unwrap_or_default()
}

fn parse(topic: &CreatableTopic) -> Result<NewTopic, Failure> {
    if is_internal_topic(&topic.name) {
        return Err(Failure::invalid(format!("{} is internal: the brokers create it when it is needed", topic.name)));
    }
    let partitions = Some(topic.num_partitions).filter(|count| *count != -1);
    let replication_factor = Some(topic.replication_factor).filter(|factor| *factor != -1);
    let layout = if topic.assignments.is_empty() {
        Layout::Counts { partitions, replication_factor }
    } else if partitions.is_some() || replication_factor.is_some() {
        return Err(Failure::invalid("with an assignment, the partition count and replication factor must be -1"));
    } else {
        let mut assignments: Vec<_> = topic.assignments.iter().collect();
        assignments.sort_by_key(|assignment| assignment.partition_index);
        if !(0..).zip(&assignments).all(|(index, assignment)| assignment.partition_index == index) {
            let message = "the assigned partitions must count up from 0, each once";
            return Err(Failure::new(ErrorCode::INVALID_REPLICA_ASSIGNMENT, message));
        }
        Layout::Assigned(assignments.iter().map(|assignment| assignment.broker_ids[..].into()).collect())
    };
    let configs = topic.configs.iter().map(|config| match &config.value {
        Some(value) => Ok((config.name.clone(), value.clone())),
        None => Err(Failure::new(ErrorCode::INVALID_CONFIG, format!("the value of {:?} is null", config.name))),
    });
    Ok(NewTopic { id: new_topic_id(), name: topic.name.clone(), layout, configs: configs.collect::<Result<_, _>>()? })
}

fn describe(image: &Image, new: &NewTopic) -> CreatableTopicResult {
    let Some(topic) = image.topics.get(&new.id) else { return CreatableTopicResult::default() };
    let configs = TOPIC_SETTINGS.iter().map(|setting| {
        let (value, config_source) = super::describe_configs::topic_values(image, topic, setting)
            .next()
            .map_or((None, -1), |found| (Some(found.value.into_owned()), source_code(found.source)));
        CreatableTopicConfigs { name: setting.name.to_owned(), value, config_source, ..Default::default() }
    });
    CreatableTopicResult {
        topic_id: topic.id,
        num_partitions: topic.partitions.len() as i32,
        replication_factor: topic.partitions.first().map_or(-1, |first| first.replicas.len() as i16),
        configs: Some(configs.collect()),
        ..Default::default()
    }
}

impl Serve for CreateTopicsRequest {
    const HOLDS_BACK_WRITES: bool = true;

    fn screen(&mut self, guard: &Guard, _: &Call) -> Screened<CreateTopicsResponse> {
        let denied: Vec<_> = self.topics.extract_if(.., |topic| !guard.may_create(&topic.name)).collect();
        amend(|response: &mut CreateTopicsResponse, guard| {
            for topic in response.topics.iter_mut().filter(|topic| topic.error_code.is_ok()) {
                if !guard.allows(Operation::DescribeConfigs, Resource::Topic(&topic.name)) {
                    (topic.topic_config_error_code, topic.configs) = (TOPIC_DENIED, None);
                    (topic.num_partitions, topic.replication_factor) = (-1, -1);
                }
            }
            let refuse = |topic: CreatableTopic| CreatableTopicResult {
                name: topic.name,
                error_code: TOPIC_DENIED,
                error_message: None,
                ..Default::default()
            };
            response.topics.extend(denied.into_iter().map(refuse));
        })
    }

    async fn serve(self, call: Call) -> CreateTopicsResponse {
        let repeated = repeated(self.topics.iter().map(|topic| &topic.name));
        let items = self.topics.iter().zip(repeated).map(|(topic, repeated)| match repeated {
            _ if self.topics.len() > MAX_TOPICS_PER_REQUEST => Err(Failure::new(
                ErrorCode::POLICY_VIOLATION,
                format!("one request creates at most {MAX_TOPICS_PER_REQUEST} topics"),
            )),
            true => Err(Failure::invalid("the request names this topic more than once")),
            false => parse(topic),
        });
        let create = |image: &Image, new: &NewTopic| {
            proposals::create_topic(image, new.id, &new.name, &new.layout, &new.configs)
        };
        let mode = Mode::of(self.validate_only);
        let results =
            change_each(call.broker(), items.collect(), mode, timeout(self.timeout_ms), create, describe).await;
        let topics = self.topics.into_iter().zip(results).map(|(topic, result)| {
            let (error_code, error_message) = error_of(&result);
            let described = result.unwrap_or_default();
            let topic_id = if mode == Mode::Apply { described.topic_id } else { TopicId::nil() };
            CreatableTopicResult { name: topic.name, topic_id, error_code, error_message, ..described }
        });
        CreateTopicsResponse { topics: topics.collect(), ..Default::default() }
    }
}
