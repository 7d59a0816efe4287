use std::time::Duration;

use taffrail_metadata::config::Configs;
use taffrail_metadata::proposals::{self, Layout, Proposed};
use taffrail_metadata::{Image, OFFSETS_TOPIC, TopicId};
use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::find_coordinator::{Coordinator, FindCoordinatorRequest, FindCoordinatorResponse};

use super::admin::{Failure, Mode, change_each};
use super::create_topics::new_topic_id;
use super::lookup::{Node, node};
use super::{Call, Serve};
use crate::broker::Broker;
use crate::group;

const GROUP_KEY: i8 = 0;
const TRANSACTION_KEY: i8 = 1;
const FIRST_VERSION_WITH_SEVERAL_KEYS: i16 = 4;
/// Short, because the connection's later answers wait behind this one. The client asks again.
const CREATE_TIMEOUT: Duration = Duration::from_secs(1);

fn propose_offsets_topic(image: &Image, id: &TopicId) -> Proposed {
    if image.topic_named(OFFSETS_TOPIC).is_some() {
        return Ok(Vec::new());
    }
    let factor = image.setting(None, "offsets.topic.replication.factor");
    let layout = Layout::Counts {
        partitions: image.setting(None, "offsets.topic.num.partitions"),
        replication_factor: factor.or(Some(image.automatic_replication_factor() as i16)),
    };
    let configs = Configs::from([
        ("cleanup.policy".to_owned(), "compact".to_owned()),
        ("segment.bytes".to_owned(), image.number("offsets.topic.segment.bytes").to_string()),
    ]);
    proposals::create_topic(image, *id, OFFSETS_TOPIC, &layout, &configs)
}

async fn ensure_offsets_topic(broker: &Broker) -> Result<(), Failure> {
    if broker.hosted().image.topic_named(OFFSETS_TOPIC).is_some() {
        return Ok(());
    }
    let id = vec![Ok(new_topic_id())];
    let results = change_each(broker, id, Mode::Apply, CREATE_TIMEOUT, propose_offsets_topic, |_, _| ()).await;
    results.into_iter().collect::<Result<(), Failure>>().map_err(|failure| {
        let message = format!("cannot create {OFFSETS_TOPIC}: {}", failure.message);
        // Clients retry this error in silence.
        tracing::warn!("{message}");
        Failure::new(ErrorCode::COORDINATOR_NOT_AVAILABLE, message)
    })
}

fn locate(image: &Image, listener: &str, group_id: &str) -> Result<Node, Failure> {
    let leader = group::partition_of(image, group_id).and_then(|id| image.partition(id)?.leader);
    let found = leader.and_then(|leader| node(image, listener, leader));
    found.ok_or_else(|| Failure::new(ErrorCode::COORDINATOR_NOT_AVAILABLE, "the group's partition has no leader"))
}

impl Serve for FindCoordinatorRequest {
    async fn serve(self, call: Call) -> FindCoordinatorResponse {
        let ready = match self.key_type {
            GROUP_KEY => ensure_offsets_topic(call.broker()).await,
            TRANSACTION_KEY => Err(Failure::new(ErrorCode::UNSUPPORTED_VERSION, "transactions are not supported")),
            other => Err(Failure::invalid(format!("there are no coordinators for keys of type {other}"))),
        };
        let image = &call.broker().hosted().image;
        let find = |key: String| match ready.clone().and_then(|()| locate(image, &call.client.listener, &key)) {
            Ok(Node { id, host, port, .. }) => {
                Coordinator { key, node_id: id, host, port, error_code: ErrorCode::NONE, error_message: None }
            }
            Err(Failure { code, message }) => {
                let (host, error_message) = (String::new(), Some(message));
                Coordinator { key, node_id: -1, host, port: -1, error_code: code, error_message }
            }
        };
        if call.version() >= FIRST_VERSION_WITH_SEVERAL_KEYS {
            let coordinators = self.coordinator_keys.into_iter().map(find).collect();
            return FindCoordinatorResponse { coordinators, ..Default::default() };
        }
        let Coordinator { node_id, host, port, error_code, error_message, .. } = find(self.key);
        FindCoordinatorResponse { node_id, host, port, error_code, error_message, ..Default::default() }
    }
}
