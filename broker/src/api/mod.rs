//! Kafka's APIs, one file each.

mod acls;
mod add_offsets_to_txn;
mod add_partitions_to_txn;
mod admin;
mod alter_client_quotas;
mod alter_configs;
mod alter_partition_reassignments;
mod alter_user_scram_credentials;
mod api_versions;
mod consumer_group_describe;
mod consumer_group_heartbeat;
mod create_acls;
mod create_partitions;
mod create_topics;
mod delete_acls;
mod delete_groups;
mod delete_records;
mod delete_topics;
mod describe_acls;
mod describe_client_quotas;
mod describe_cluster;
mod describe_configs;
mod describe_groups;
mod describe_log_dirs;
mod describe_producers;
mod describe_topic_partitions;
mod describe_transactions;
mod describe_user_scram_credentials;
mod elect_leaders;
mod end_txn;
mod errors;
mod fetch;
mod fetch_session;
mod find_coordinator;
mod groups;
mod guard;
mod heartbeat;
mod incremental_alter_configs;
mod init_producer_id;
mod join_group;
mod leave_group;
mod list_config_resources;
mod list_groups;
mod list_offsets;
mod list_partition_reassignments;
mod list_transactions;
mod lookup;
mod metadata;
mod offset_commit;
mod offset_delete;
mod offset_fetch;
mod offset_for_leader_epoch;
mod produce;
mod sasl;
mod sync_group;
mod throttle;
mod transactions;
mod txn_offset_commit;
mod write_txn_markers;

use std::io;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use taffrail_access::{Principal, Rights};
use taffrail_log::Slice;
use taffrail_protocol::{ErrorCode, Part, Request, RequestHeader, decode_request, encode_response, messages as m};

use self::errors::HasErrors;
use self::guard::{Guard, Screened};
pub use self::sasl::MAX_LOGIN_REQUEST_BYTES;
use crate::auth::{Listener, Session, Turn};
use crate::broker::Broker;
use crate::metrics::Arrival;
use crate::net::{Account, Chunk};

/// Every API that this broker serves.
pub static APIS: &[Api] = &[
    produce::API,
    fetch::API,
    Api::of::<m::list_offsets::ListOffsetsRequest>(),
    Api::of::<m::metadata::MetadataRequest>(),
    Api::of::<m::api_versions::ApiVersionsRequest>(),
    sasl::HANDSHAKE,
    sasl::AUTHENTICATE,
    Api::of::<m::describe_user_scram_credentials::DescribeUserScramCredentialsRequest>(),
    Api::of::<m::alter_user_scram_credentials::AlterUserScramCredentialsRequest>(),
    Api::of::<m::describe_acls::DescribeAclsRequest>(),
    Api::of::<m::create_acls::CreateAclsRequest>(),
    Api::of::<m::delete_acls::DeleteAclsRequest>(),
    Api::of::<m::describe_client_quotas::DescribeClientQuotasRequest>(),
    Api::of::<m::alter_client_quotas::AlterClientQuotasRequest>(),
    Api::of::<m::create_topics::CreateTopicsRequest>(),
    Api::of::<m::delete_topics::DeleteTopicsRequest>(),
    Api::of::<m::delete_records::DeleteRecordsRequest>(),
    Api::of::<m::init_producer_id::InitProducerIdRequest>(),
    Api::of::<m::offset_for_leader_epoch::OffsetForLeaderEpochRequest>(),
    Api::of::<m::describe_configs::DescribeConfigsRequest>(),
    Api::of::<m::alter_configs::AlterConfigsRequest>(),
    Api::of::<m::describe_log_dirs::DescribeLogDirsRequest>(),
    Api::of::<m::create_partitions::CreatePartitionsRequest>(),
    Api::of::<m::elect_leaders::ElectLeadersRequest>(),
    Api::of::<m::incremental_alter_configs::IncrementalAlterConfigsRequest>(),
    Api::of::<m::alter_partition_reassignments::AlterPartitionReassignmentsRequest>(),
    Api::of::<m::list_partition_reassignments::ListPartitionReassignmentsRequest>(),
    Api::of::<m::describe_cluster::DescribeClusterRequest>(),
    Api::of::<m::describe_producers::DescribeProducersRequest>(),
    Api::of::<m::list_config_resources::ListConfigResourcesRequest>(),
    Api::of::<m::describe_topic_partitions::DescribeTopicPartitionsRequest>(),
    Api::of::<m::offset_commit::OffsetCommitRequest>(),
    Api::of::<m::offset_fetch::OffsetFetchRequest>(),
    Api::of::<m::find_coordinator::FindCoordinatorRequest>(),
    Api::of::<m::join_group::JoinGroupRequest>(),
    Api::of::<m::heartbeat::HeartbeatRequest>(),
    Api::of::<m::leave_group::LeaveGroupRequest>(),
    Api::of::<m::sync_group::SyncGroupRequest>(),
    Api::of::<m::describe_groups::DescribeGroupsRequest>(),
    Api::of::<m::list_groups::ListGroupsRequest>(),
    Api::of::<m::delete_groups::DeleteGroupsRequest>(),
    Api::of::<m::offset_delete::OffsetDeleteRequest>(),
    Api::of::<m::consumer_group_heartbeat::ConsumerGroupHeartbeatRequest>(),
    Api::of::<m::consumer_group_describe::ConsumerGroupDescribeRequest>(),
    Api::of::<m::add_offsets_to_txn::AddOffsetsToTxnRequest>(),
    Api::of::<m::add_partitions_to_txn::AddPartitionsToTxnRequest>(),
    Api::of::<m::describe_transactions::DescribeTransactionsRequest>(),
    Api::of::<m::end_txn::EndTxnRequest>(),
    Api::of::<m::list_transactions::ListTransactionsRequest>(),
    Api::of::<m::txn_offset_commit::TxnOffsetCommitRequest>(),
    Api::of::<m::write_txn_markers::WriteTxnMarkersRequest>(),
];

/// An answer to come: the bytes to send, if any, or the reason to close the connection.
pub type Pending = BoxFuture<'static, io::Result<Vec<Chunk>>>;

pub struct Started {
    pub answer: Pending,
    /// The memory that it holds until it is answered. The connection reads no further while its requests hold much.
    pub held_bytes: usize,
    /// What it counts for on its connection besides.
    pub weight_bytes: usize,
    pub next: Next,
}

/// What becomes of the connection's next request.
pub enum Next {
    Overlaps,
    WaitsForTheAnswer,
    /// The client is over its quota.
    WaitsFor(Duration),
    /// None is read. The connection ends after this answer, for this reason.
    Close(io::Error),
}

/// The handler of one API.
///
/// The future first runs when all earlier requests of the connection are answered, so it sees what they did. Work
/// that should overlap with theirs goes before the future, where it runs as the request arrives.
trait Serve: Request<Response: HasErrors> {
    const SERVED: RangeInclusive<i16> = Self::VERSIONS;
    /// Whether a later Produce on the connection must wait for the answer, because its outcome depends on it.
    const HOLDS_BACK_WRITES: bool = false;

    /// Holds the request to its client's rights, as it arrives. There is no default, so no API can forget to.
    fn screen(&mut self, guard: &Guard, call: &Call) -> Screened<Self::Response>;

    fn serve(self, call: Call) -> impl Future<Output = Self::Response> + Send + 'static;
}

pub struct Api {
    pub key: i16,
    pub name: &'static str,
    pub versions: RangeInclusive<i16>,
    holds_back_writes: bool,
    start: Start,
}

enum Start {
    /// Fetch, like Produce, checks its client's rights as it goes.
    Now(fn(&Arc<Client>, Bytes) -> io::Result<Pending>),
    /// It may have to wait for memory, and the next request must wait with it.
    Produce,
    SaslHandshake,
    SaslAuthenticate,
}

impl Api {
    const fn of<R: Serve>() -> Self {
        Self {
            key: R::KEY,
            name: R::NAME,
            versions: R::SERVED,
            holds_back_writes: R::HOLDS_BACK_WRITES,
            start: Start::Now(start_served::<R>),
        }
    }
}

/// What lasts as long as a connection.
pub struct Client {
    pub broker: Arc<Broker>,
    pub listener: Arc<Listener>,
    pub address: SocketAddr,
    pub account: Account,
    pub session: parking_lot::Mutex<Session>,
    fetching: tokio::sync::Mutex<fetch::Fetching>,
    has_produced: AtomicBool,
}

impl Client {
    pub fn new(broker: Arc<Broker>, listener: Arc<Listener>, address: SocketAddr, principal: Principal) -> Self {
        let (account, session) = (Account::new(broker.memory.clone()), Session::new(&listener, principal).into());
        Self { broker, listener, address, account, session, fetching: Default::default(), has_produced: false.into() }
    }

    /// Its rights as of now, if the broker has an authorizer.
    fn guard(&self) -> Option<Guard> {
        let (policy, principal) = (self.broker.settings.policy.clone()?, self.session.lock().principal().clone());
        Some(Guard(Rights {
            principal,
            host: self.address.ip(),
            access: self.broker.hosted().image.access.clone(),
            policy,
        }))
    }

    fn count_errors<R: Request<Response: HasErrors>>(&self, response: &R::Response) {
        response.errors().into_iter().for_each(|error| self.broker.metrics.events.count_error(R::NAME, error));
    }

    fn user_made_at(&self, name: &str) -> Option<u64> {
        self.broker.metadata.image().access.made_at.get(name).copied()
    }
}

/// One request's surroundings.
struct Call {
    client: Arc<Client>,
    header: RequestHeader,
    /// `None` without an authorizer.
    guard: Option<Guard>,
}

impl Call {
    fn decode<R: Request>(client: &Arc<Client>, frame: Bytes) -> io::Result<(Self, R)> {
        let (header, request) = decode_request(frame).map_err(|error| bad_request(format!("{}: {error}", R::NAME)))?;
        let guard = client.guard();
        Ok((Self { client: client.clone(), header, guard }, request))
    }

    fn broker(&self) -> &Arc<Broker> {
        &self.client.broker
    }

    fn version(&self) -> i16 {
        self.header.api_version
    }
}

/// `files` holds the response's external records, by token.
fn encode<R: Request>(correlation_id: i32, version: i16, response: &R::Response, files: Vec<Slice>) -> Vec<Chunk> {
    let mut files: Vec<Option<Slice>> = files.into_iter().map(Some).collect();
    let chunk = |part| match part {
        Part::Bytes(bytes) => Some(Chunk::Bytes(bytes)),
        Part::External { token, .. } => files.get_mut(token)?.take().map(Chunk::File),
    };
    encode_response::<R>(correlation_id, version, response).into_parts().into_iter().filter_map(chunk).collect()
}

fn bad_request(message: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message)
}

fn start_served<R: Serve>(client: &Arc<Client>, frame: Bytes) -> io::Result<Pending> {
    // What a handler keeps of a request must not pin the whole receive buffer.
    let (call, mut request) = Call::decode::<R>(client, Bytes::copy_from_slice(&frame))?;
    let (correlation_id, version) = (call.header.correlation_id, call.version());
    let client = client.clone();
    let answer = move |response| {
        client.count_errors::<R>(&response);
        Ok(encode::<R>(correlation_id, version, &response, Vec::new()))
    };
    let mut amendment = None;
    if let Some(guard) = &call.guard {
        match request.screen(guard, &call) {
            Screened::Pass => {}
            Screened::Refuse(response) => return Ok(std::future::ready(answer(response)).boxed()),
            Screened::Amend(amend) => amendment = Some((amend, guard.clone())),
        }
    }
    let finish = move |mut response| {
        if let Some((amend, guard)) = amendment {
            amend(&mut response, &guard);
        }
        answer(response)
    };
    Ok(request.serve(call).map(finish).boxed())
}

/// Sets `arrival` for a request that counts as one.
pub async fn start(client: &Arc<Client>, frame: Bytes, arrival: &mut Option<Arrival>) -> io::Result<Started> {
    let turn = client.session.lock().turn(|user| client.user_made_at(user));
    if turn == Turn::RawToken {
        return sasl::raw_token(client, frame).await;
    }
    let (key, version, correlation_id) = RequestHeader::peek(&frame).map_err(|error| bad_request(error.to_string()))?;
    let Some((position, api)) = APIS.iter().enumerate().find(|(_, api)| api.key == key) else {
        return Err(bad_request(format!("the API with key {key} is not served")));
    };
    *arrival = Some(client.broker.metrics.events.count_request(position));
    if let Turn::Login(reason) = turn
        && ![sasl::HANDSHAKE.key, sasl::AUTHENTICATE.key].contains(&key)
        && (key != m::api_versions::ApiVersionsRequest::KEY || !client.session.lock().is_stranger())
    {
        return Err(bad_request(format!("it sent {}, but {reason}", api.name)));
    }
    let (held_bytes, next) =
        (frame.len(), if api.holds_back_writes { Next::WaitsForTheAnswer } else { Next::Overlaps });
    if !api.versions.contains(&version) {
        return match key {
            m::api_versions::ApiVersionsRequest::KEY => {
                client.broker.metrics.events.count_error(api.name, ErrorCode::UNSUPPORTED_VERSION);
                Ok(Started { answer: api_versions::refuse(correlation_id), held_bytes, weight_bytes: 0, next })
            }
            _ => Err(bad_request(format!("version {version} of {} is not served", api.name))),
        };
    }
    match api.start {
        Start::Now(start) => Ok(Started { answer: start(client, frame)?, held_bytes, weight_bytes: 0, next }),
        Start::Produce => produce::start(client, frame).await,
        Start::SaslHandshake => sasl::shake_hands(client, frame),
        Start::SaslAuthenticate => sasl::authenticate(client, frame).await,
    }
}
