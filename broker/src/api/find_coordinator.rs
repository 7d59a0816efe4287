use std::time::Duration;

use taffrail_access::Resource;
use taffrail_metadata::config::Configs;
use taffrail_metadata::proposals::{self, Layout, Proposed};
use taffrail_metadata::{Image, OFFSETS_TOPIC, Operation, TRANSACTIONS_TOPIC, TopicId};
use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::find_coordinator::{Coordinator, FindCoordinatorRequest, FindCoordinatorResponse};

use super::admin::{Failure, Mode, change_each};
use super::create_topics::new_topic_id;
use super::lookup::{Node, node};
use super::{Call, Guard, Screened, Serve};
use crate::broker::Broker;
use crate::group;

const GROUP_KEY: i8 = 0;
const TRANSACTION_KEY: i8 = 1;
const FIRST_VERSION_WITH_SEVERAL_KEYS: i16 = 4;
/// Short, because the connection's later answers wait behind this one. The client asks again.
const CREATE_TIMEOUT: Duration = Duration::from_secs(1);

fn propose_topic(image: &Image, &(id, name): &(TopicId, &'static str)) -> Proposed {
    if image.topic_named(name).is_some() {
        return Ok(Vec::new());
    }
    let prefix = if name == OFFSETS_TOPIC { "offsets.topic" } else { "transaction.state.log" };
    let factor = image.setting(None, &format!("{prefix}.replication.factor"));
    let layout = Layout::Counts {
        partitions: image.setting(None, &format!("{prefix}.num.partitions")),
        replication_factor: factor.or(Some(image.automatic_replication_factor() as i16)),
    };
    let mut configs = Configs::from([
        ("cleanup.policy".to_owned(), "compact".to_owned()),
        ("segment.bytes".to_owned(), image.number(&format!("{prefix}.segment.bytes")).to_string()),
    ]);
    if name == TRANSACTIONS_TOPIC {
        // An unclean election or a power cut could take back a decision that some partitions have acted on.
        configs.insert("durability".into(), "Disk".into());
        configs.insert("unclean.leader.election.enable".into(), "false".into());
        configs.extend(
            image.setting(None, "transaction.state.log.min.isr").map(|min| ("min.insync.replicas".into(), min)),
        );
    }
    proposals::create_topic(image, id, name, &layout, &configs)
}

/// For one of the two internal topics.
pub(super) async fn ensure_topic(broker: &Broker, name: &'static str) -> Result<(), Failure> {
    if broker.hosted().image.topic_named(name).is_some() {
        return Ok(());
    }
    let wanted = vec![Ok((new_topic_id(), name))];
    let results = change_each(broker, wanted, Mode::Apply, CREATE_TIMEOUT, propose_topic, |_, _| ()).await;
    results.into_iter().collect::<Result<(), Failure>>().map_err(|failure| {
        let message = format!("cannot create {name}: {}", failure.message);
        // Clients retry this error in silence.
        tracing::warn!("{message}");
        Failure::new(ErrorCode::COORDINATOR_NOT_AVAILABLE, message)
    })
}

fn locate(image: &Image, listener: &str, key_type: i8, key: &str) -> Result<Node, Failure> {
    let partition =
        if key_type == GROUP_KEY { group::partition_of(image, key) } else { taffrail_txn::partition_of(image, key) };
    let found = partition.and_then(|id| node(image, listener, image.partition(id)?.leader?));
    found.ok_or_else(|| Failure::new(ErrorCode::COORDINATOR_NOT_AVAILABLE, "the coordinator's partition has no leader"))
}

impl Serve for FindCoordinatorRequest {
    /// Each key is checked as it is looked up.
    fn screen(&mut self, _: &Guard, _: &Call) -> Screened<FindCoordinatorResponse> {
        Screened::Pass
    }

    async fn serve(self, call: Call) -> FindCoordinatorResponse {
        let check = |key: &str| {
            let resource =
                if self.key_type == GROUP_KEY { Resource::Group(key) } else { Resource::TransactionalId(key) };
            call.check(Operation::Describe, resource).map_err(Failure::denied)
        };
        let has_several_keys = call.version() >= FIRST_VERSION_WITH_SEVERAL_KEYS;
        let keys = if has_several_keys { &self.coordinator_keys[..] } else { std::slice::from_ref(&self.key) };
        let ready = match self.key_type {
            // Nothing is created for a client that will be refused.
            _ if keys.iter().all(|key| check(key).is_err()) => Ok(()),
            GROUP_KEY => ensure_topic(call.broker(), OFFSETS_TOPIC).await,
            TRANSACTION_KEY => ensure_topic(call.broker(), TRANSACTIONS_TOPIC).await,
            other => Err(Failure::invalid(format!("there are no coordinators for keys of type {other}"))),
        };
        let image = &call.broker().hosted().image;
        let look_up = |key: &str| {
            check(key)?;
            ready.clone().and_then(|()| locate(image, &call.client.listener.name, self.key_type, key))
        };
        let find = |key: String| match look_up(&key) {
            Ok(Node { id, host, port, .. }) => {
                Coordinator { key, node_id: id, host, port, error_code: ErrorCode::NONE, error_message: None }
            }
            Err(Failure { code, message }) => {
                let (host, error_message) = (String::new(), Some(message));
                Coordinator { key, node_id: -1, host, port: -1, error_code: code, error_message }
            }
        };
        if has_several_keys {
            let coordinators = self.coordinator_keys.into_iter().map(find).collect();
            return FindCoordinatorResponse { coordinators, ..Default::default() };
        }
        let Coordinator { node_id, host, port, error_code, error_message, .. } = find(self.key);
        FindCoordinatorResponse { node_id, host, port, error_code, error_message, ..Default::default() }
    }
}
