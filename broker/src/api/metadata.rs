use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use taffrail_access::Resource;
use taffrail_metadata::config::Configs;
use taffrail_metadata::proposals::{self, Layout};
use taffrail_metadata::{Image, Operation, Topic, check_topic_name, is_internal_topic};
use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::metadata::{
    MetadataRequest, MetadataResponse, MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use uuid::Uuid;

use super::admin::{Mode, change_each};
use super::create_topics::new_topic_id;
use super::guard::{TOPIC_DENIED, amend};
use super::lookup::{CLUSTER_OPERATIONS, TOPIC_OPERATIONS, TopicRef, admin_broker, node, offline_replicas};
use super::{Call, Guard, Screened, Serve};
use crate::broker::Broker;

/// Short, because the connection's later answers wait behind this one. The client asks again.
const AUTO_CREATE_TIMEOUT: Duration = Duration::from_millis(500);
/// How long after a peer's session has dropped an answer waits for that peer's fence.
const FENCE_PATIENCE: Duration = Duration::from_millis(400);
/// How long a killed broker stays listed, as the leader of nothing. When a broker leaves the list in the same answer
/// that moves its partitions, librdkafka forgets their new leaders too, until it asks again a second later.
const STILL_LISTED: Duration = Duration::from_secs(3);
const MAX_AUTO_CREATED_PER_REQUEST: usize = 1_000;
const FIRST_LISTENER_NOT_FOUND_VERSION: i16 = 6;

fn describe(call: &Call, image: &Image, topic: &Topic) -> MetadataResponseTopic {
    let listener = &call.client.listener.name;
    let reachable = |id| image.brokers.get(&id).is_some_and(|b| b.registration.listeners.contains_key(listener));
    let partitions = topic.partitions_by_id().map(|(id, partition)| {
        let (error_code, leader_id) = match partition.leader {
            Some(leader) if reachable(leader) => (ErrorCode::NONE, leader),
            Some(_) if call.version() >= FIRST_LISTENER_NOT_FOUND_VERSION => (ErrorCode::LISTENER_NOT_FOUND, -1),
            _ => (ErrorCode::LEADER_NOT_AVAILABLE, -1),
        };
        MetadataResponsePartition {
            error_code,
            partition_index: id.index,
            leader_id,
            leader_epoch: partition.leader_epoch,
            replica_nodes: partition.replicas.to_vec(),
            isr_nodes: partition.isr.to_vec(),
            offline_replicas: offline_replicas(image, partition),
        }
    });
    MetadataResponseTopic {
        name: Some(topic.name.clone()),
        topic_id: topic.id,
        is_internal: is_internal_topic(&topic.name),
        partitions: partitions.collect(),
        ..Default::default()
    }
}

/// Creates the topics that are missing, and says why for those that it could not.
async fn auto_create(call: &Call, asked: &[TopicRef]) -> BTreeMap<TopicRef, ErrorCode> {
    let image = call.broker().hosted().image.clone();
    let creatable = |topic: &&TopicRef| {
        matches!(topic, TopicRef::Name(name)
            if image.topic_named(name).is_none() && check_topic_name(name).is_ok() && !is_internal_topic(name))
    };
    let mut missing: Vec<TopicRef> =
        asked.iter().filter(creatable).take(MAX_AUTO_CREATED_PER_REQUEST).cloned().collect();
    if missing.is_empty() || !image.flag("auto.create.topics.enable") {
        return BTreeMap::new();
    }
    let is_denied = |topic: &mut TopicRef| match (&call.guard, &*topic) {
        (Some(guard), TopicRef::Name(name)) => {
            !guard.allows(Operation::Describe, Resource::Topic(name)) || !guard.may_create(name)
        }
        _ => false,
    };
    let denied: Vec<_> = missing.extract_if(.., is_denied).map(|topic| (topic, TOPIC_DENIED)).collect();
    let create = |image: &Image, (topic, id): &(TopicRef, Uuid)| match topic {
        TopicRef::Name(name) => {
            let layout = Layout::Counts { partitions: None, replication_factor: None };
            proposals::create_topic(image, *id, name, &layout, &Configs::new())
        }
        TopicRef::Id(_) => Ok(Vec::new()),
    };
    let items = missing.iter().map(|topic| Ok((topic.clone(), new_topic_id()))).collect();
    let results = change_each(call.broker(), items, Mode::Apply, AUTO_CREATE_TIMEOUT, create, |_, _| ()).await;
    let code = |result: Result<(), super::admin::Failure>| match result.map_err(|failure| failure.code) {
        Err(ErrorCode::TOPIC_ALREADY_EXISTS | ErrorCode::REQUEST_TIMED_OUT | ErrorCode::THROTTLING_QUOTA_EXCEEDED)
        | Ok(()) => ErrorCode::LEADER_NOT_AVAILABLE,
        Err(code) => code,
    };
    missing.into_iter().zip(results.into_iter().map(code)).chain(denied).collect()
}

/// A client that has just lost a broker asks at once. Told that the dead one still leads, it would believe that.
async fn await_fences(broker: &Broker) {
    let mut hosted = broker.engine.subscribe();
    loop {
        let image = hosted.borrow_and_update().image.clone();
        if !broker.peers.dropped_within(FENCE_PATIENCE).into_iter().any(|peer| image.is_active(peer)) {
            return;
        }
        if matches!(tokio::time::timeout(FENCE_PATIENCE / 20, hosted.changed()).await, Ok(Err(_))) {
            return;
        }
    }
}

fn missing(topic: &TopicRef, error_code: ErrorCode) -> MetadataResponseTopic {
    match topic {
        TopicRef::Name(name) => MetadataResponseTopic {
            error_code: check_topic_name(name).map_or(ErrorCode::INVALID_TOPIC_EXCEPTION, |()| error_code),
            name: Some(name.to_string()),
            ..Default::default()
        },
        TopicRef::Id(id) => MetadataResponseTopic { error_code, name: None, topic_id: *id, ..Default::default() },
    }
}

impl Serve for MetadataRequest {
    fn screen(&mut self, _: &Guard, call: &Call) -> Screened<MetadataResponse> {
        let asked = self.topics.iter().flatten();
        let ids: BTreeSet<Uuid> = asked.clone().map(|topic| topic.topic_id).filter(|id| !id.is_nil()).collect();
        let asks_for_all = self.topics.is_none() || (call.version() == 0 && asked.count() == 0);
        amend(move |response: &mut MetadataResponse, guard| {
            guard.narrow(&mut response.cluster_authorized_operations, Resource::Cluster);
            response.topics.retain_mut(|topic| {
                let Some(name) = &topic.name else { return true };
                if asks_for_all && !guard.allows(Operation::Describe, Resource::Topic(name)) {
                    return false;
                }
                guard.narrow(&mut topic.topic_authorized_operations, Resource::Topic(name));
                if guard.denies_topic(Operation::Describe, name) {
                    // It is told nothing but what it asked by.
                    let (name, topic_id) = if ids.contains(&topic.topic_id) {
                        (None, topic.topic_id)
                    } else {
                        (topic.name.take(), Uuid::nil())
                    };
                    *topic = MetadataResponseTopic { error_code: TOPIC_DENIED, name, topic_id, ..Default::default() };
                }
                true
            });
        })
    }

    async fn serve(self, call: Call) -> MetadataResponse {
        // Version 0 has no null, and asks for all topics with an empty list.
        let asked: Option<Vec<TopicRef>> = self.topics.filter(|t| call.version() > 0 || !t.is_empty()).map(|topics| {
            let mut seen = BTreeSet::new();
            let refs = topics.into_iter().map(|topic| match topic.topic_id.is_nil() {
                true => TopicRef::Name(topic.name.unwrap_or_default().into()),
                false => TopicRef::Id(topic.topic_id),
            });
            refs.filter(|topic| seen.insert(topic.clone())).collect()
        });
        let not_created = match &asked {
            Some(asked) if self.allow_auto_topic_creation => auto_create(&call, asked).await,
            _ => BTreeMap::new(),
        };
        await_fences(call.broker()).await;
        let (image, listener) = (&call.broker().hosted().image, &call.client.listener.name);
        let answer = |topic: &TopicRef| match topic.find(image) {
            Ok(found) => describe(&call, image, found),
            Err(code) => missing(topic, not_created.get(topic).copied().unwrap_or(code)),
        };
        let mut topics: Vec<MetadataResponseTopic> = match asked {
            Some(asked) => asked.iter().map(answer).collect(),
            None => image.topic_ids.values().map(|id| answer(&TopicRef::Id(*id))).collect(),
        };
        if self.include_topic_authorized_operations {
            topics.iter_mut().for_each(|topic| topic.topic_authorized_operations = TOPIC_OPERATIONS);
        }
        let unfenced = image.unfenced_brokers().map(|(id, _)| id);
        let listed: BTreeSet<_> = unfenced.chain(call.broker().peers.dropped_within(STILL_LISTED)).collect();
        let brokers = listed.into_iter().filter_map(|id| node(image, listener, id));
        MetadataResponse {
            brokers: brokers
                .map(|node| MetadataResponseBroker {
                    node_id: node.id,
                    host: node.host,
                    port: node.port,
                    rack: node.rack,
                })
                .collect(),
            cluster_id: Some(image.cluster_id_text()),
            controller_id: admin_broker(image, listener),
            topics,
            cluster_authorized_operations: match self.include_cluster_authorized_operations {
                true => CLUSTER_OPERATIONS,
                false => i32::MIN,
            },
            ..Default::default()
        }
    }
}
