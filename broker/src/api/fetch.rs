//! Fetch: finds each partition's records below the high watermark, and leaves them in their files for `sendfile`.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use taffrail_access::Resource;
use taffrail_log::{Aborted, FirstBatch, ReadError, Slice, Wait};
use taffrail_metadata::{BrokerId, Flow, Operation, PartitionId};
use taffrail_protocol::messages::fetch::{
    AbortedTransaction, EpochEndOffset, FetchRequest, FetchResponse, FetchableTopicResponse, LeaderIdAndEpoch,
    NodeEndpoint, PartitionData,
};
use taffrail_protocol::{ErrorCode, RecordSet, Request};
use tokio::time::Instant;

use super::fetch_session::{Subscription, Wanted};
use super::lookup::{Isolation, LeaderHints, TopicRef, check_epoch};
use super::offset_for_leader_epoch::end_of_epoch;
use super::{Api, Call, Client, Guard, Pending, Start, encode};
use crate::replica::{Hosted, Input, Position, Serving, View, Watcher};

pub(super) const API: Api = Api {
    key: FetchRequest::KEY,
    name: FetchRequest::NAME,
    versions: 4..=18,
    holds_back_writes: false,
    start: Start::Now(start),
};

const FIRST_RACK_VERSION: i16 = 11;
/// Keeps a response's length within an `i32`, whatever `fetch.max.bytes` says.
const MAX_RESPONSE_BYTES: usize = 1 << 30;
/// A client cannot renew its login while it waits for an answer.
const LOGIN_GRACE: Duration = Duration::from_secs(60);
const MAX_SECONDS_OF_QUOTA: u64 = 2;

/// What a connection keeps from one fetch to the next.
#[derive(Default)]
pub(super) struct Fetching {
    subscription: Subscription,
    watcher: Watcher,
    /// The first partition that the last response had no room for. It goes first in the next.
    starved: Option<PartitionId>,
}

/// What one partition has for this fetch.
#[derive(Default)]
struct Found {
    id: Option<PartitionId>,
    position: Option<Position>,
    error: ErrorCode,
    diverging: Option<(i32, i64)>,
    read_from: Option<BrokerId>,
    unread: Option<Unread>,
    slice: Option<Slice>,
    aborted: Vec<Aborted>,
    /// Other partitions went first, and then its batch did not fit.
    passed_over: bool,
}

struct Unread {
    view: Arc<View>,
    position: Position,
    from_offset: i64,
    max_bytes: usize,
    isolation: Isolation,
}

impl Unread {
    fn below_offset(&self) -> i64 {
        self.isolation.end_offset(self.position)
    }

    fn locate(
        &self,
        max_bytes: usize,
        first: FirstBatch,
        wait: Wait,
    ) -> Result<Option<(Slice, Vec<Aborted>)>, ReadError> {
        let (reader, from, below) = (&self.view.reader, self.from_offset, self.below_offset());
        let located = match self.isolation {
            Isolation::ReadCommitted => reader.committed_slice(from, below, max_bytes, first, wait)?,
            Isolation::ReadUncommitted => {
                reader.slice_for_consumer(from, below, max_bytes, first, wait)?.map(|slice| (slice, Vec::new()))
            }
        };
        Ok(located.filter(|_| self.view.continues(self.position)))
    }
}

impl Found {
    /// Whether the client should hear of it without waiting for `min_bytes`.
    fn is_urgent(&self) -> bool {
        let more_behind = |unread: &Unread| self.slice.as_ref().is_some_and(|s| s.next_offset < unread.below_offset());
        self.has_news() || self.unread.as_ref().is_some_and(more_behind)
    }

    fn has_news(&self) -> bool {
        self.error != ErrorCode::NONE || self.diverging.is_some() || self.read_from.is_some()
    }
}

fn start(client: &Arc<Client>, frame: Bytes) -> io::Result<Pending> {
    let (call, mut request) = Call::decode::<FetchRequest>(client, frame)?;
    let answer = async move {
        let allowance = call.allowance(Flow::Fetch);
        call.wait_out_debt(allowance.as_ref()).await;
        // Or one answer could put its client in debt for minutes.
        let most_bytes =
            allowance.as_ref().map_or(u64::MAX, |own| own.bytes_per_second.saturating_mul(MAX_SECONDS_OF_QUOTA));
        request.max_bytes = request.max_bytes.min(most_bytes.try_into().unwrap_or(i32::MAX));
        let (mut response, files) = fetch(&call, request).await?;
        let throttle = call.charge(allowance.as_ref(), files.iter().map(|slice| slice.len).sum());
        response.throttle_time_ms = throttle.as_millis() as i32;
        call.client.count_errors::<FetchRequest>(&response);
        Ok(encode::<FetchRequest>(call.header.correlation_id, call.version(), &response, files))
    };
    Ok(answer.boxed())
}

async fn fetch(call: &Call, mut request: FetchRequest) -> io::Result<(FetchResponse, Vec<Slice>)> {
    let (broker, mut state) = (call.broker(), call.client.fetching.lock().await);
    if let Err(error_code) = state.subscription.update(&mut request, call.version(), broker) {
        return Ok((FetchResponse { error_code, ..Default::default() }, Vec::new()));
    }
    let deadline = Instant::now() + Duration::from_millis(request.max_wait_ms.max(0) as u64);
    loop {
        // Fetches can be parked and queued for hours, so the rights that they arrived with will not do.
        if let Some(reason) = call.client.session.lock().lapse(LOGIN_GRACE, |user| call.client.user_made_at(user)) {
            return Err(io::Error::other(reason));
        }
        let (hosted, guard) = (broker.hosted(), call.client.guard());
        let inspect = |wanted| inspect(call, guard.as_ref(), &request, &hosted, wanted, &state.watcher);
        let mut found: Vec<Found> = state.subscription.wanted.iter().map(inspect).collect();
        let budget = (request.max_bytes.max(0) as usize).min(hosted.fetch_max_bytes).min(MAX_RESPONSE_BYTES);
        let first = found.iter().position(|found| found.id.is_some() && found.id == state.starved).unwrap_or(0);
        if locate_all(&mut found, first, budget, Wait::Never).is_err() {
            let cold = move || locate_all(&mut found, first, budget, Wait::Block).map(|()| found);
            found = tokio::task::spawn_blocking(cold).await?.map_err(io::Error::other)?;
        }
        let bytes: usize = found.iter().filter_map(|found| found.slice.as_ref()).map(|slice| slice.len).sum();
        let starved = rotated(first, found.len()).map(|i| &found[i]).find(|found| found.passed_over);
        let enough = bytes >= request.min_bytes.max(0) as usize || starved.is_some();
        if enough || found.is_empty() || found.iter().any(Found::is_urgent) || Instant::now() >= deadline {
            state.starved = starved.and_then(|found| found.id);
            return Ok(respond(call, &mut state.subscription, found));
        }
        drop((found, hosted));
        let _ = tokio::time::timeout_at(deadline, state.watcher.notified()).await;
    }
}

fn rotated(first: usize, count: usize) -> impl Iterator<Item = usize> {
    (first..count).chain(0..first)
}

fn inspect(
    call: &Call,
    guard: Option<&Guard>,
    request: &FetchRequest,
    hosted: &Hosted,
    wanted: &Wanted,
    watcher: &Watcher,
) -> Found {
    let mut found = Found::default();
    let asked = &wanted.request;
    let mut check = || {
        if request.replica_id >= 0 || request.replica_state.replica_id >= 0 {
            return Err(ErrorCode::TOPIC_AUTHORIZATION_FAILED);
        }
        let topic = wanted.topic.find(&hosted.image);
        // By name, whether or not it exists.
        let name = match &wanted.topic {
            TopicRef::Name(name) => name,
            TopicRef::Id(_) => &topic?.name[..],
        };
        guard.map_or(Ok(()), |guard| guard.check(Operation::Read, Resource::Topic(name)))?;
        let id = PartitionId { topic: topic?.id, index: asked.partition };
        let partition = hosted.image.partition(id).ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?;
        found.id = Some(id);
        let view = hosted.view(id).ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)?;
        let position = view.watch(watcher);
        check_epoch(asked.current_leader_epoch, position.leader_epoch)?;
        let nearby = hosted.followers_serve && call.version() >= FIRST_RACK_VERSION && !request.rack_id.is_empty();
        let may_serve = position.leads() || (nearby && position.serving == Serving::Follower);
        if !may_serve {
            return Err(ErrorCode::NOT_LEADER_OR_FOLLOWER);
        }
        found.position = Some(position);
        if asked.last_fetched_epoch >= 0 && position.leads() {
            let (epoch, end_offset) = end_of_epoch(view, position, asked.last_fetched_epoch);
            if end_offset >= 0 && (epoch < asked.last_fetched_epoch || end_offset < asked.fetch_offset) {
                found.diverging = Some((epoch, end_offset));
                return Ok(());
            }
        }
        if !position.leads() && asked.fetch_offset > position.end_offset {
            // Only the leader can say that an offset does not exist, which makes a consumer reset.
            return Err(ErrorCode::NOT_LEADER_OR_FOLLOWER);
        }
        if !(position.start_offset..=position.end_offset).contains(&asked.fetch_offset) {
            return Err(ErrorCode::OFFSET_OUT_OF_RANGE);
        }
        let in_rack = |id: BrokerId| {
            let own = hosted.image.brokers.get(&id).map(|broker| &broker.registration);
            own.is_some_and(|own| {
                own.rack.as_ref() == Some(&request.rack_id) && own.listeners.contains_key(&call.client.listener.name)
            })
        };
        if nearby && position.leads() && !in_rack(call.broker().me.id) {
            found.read_from = partition.isr.iter().copied().find(|id| in_rack(*id) && hosted.image.is_active(*id));
        }
        let isolation = Isolation::of(request.isolation_level);
        if found.read_from.is_none() && asked.fetch_offset < isolation.end_offset(position) {
            found.unread = Some(Unread {
                view: view.clone(),
                position,
                from_offset: asked.fetch_offset,
                isolation,
                max_bytes: asked.partition_max_bytes.max(0) as usize,
            });
        }
        Ok(())
    };
    found.error = check().err().unwrap_or_default();
    found
}

/// Shares out `budget`, beginning at `first`. The first batch comes whole, however large. Fails only by `WouldBlock`.
fn locate_all(found: &mut [Found], first: usize, budget: usize, wait: Wait) -> Result<(), ReadError> {
    let mut used = 0;
    for index in rotated(first, found.len()) {
        let found = &mut found[index];
        let Some(unread) = &found.unread else { continue };
        let max_bytes = unread.max_bytes.min(budget.saturating_sub(used));
        let first_batch = if used == 0 { FirstBatch::Always } else { FirstBatch::IfItFits };
        (found.slice, found.passed_over) = (None, used > 0);
        if used > 0 && max_bytes == 0 {
            continue;
        }
        match unread.locate(max_bytes, first_batch, wait) {
            Ok(Some((slice, aborted))) => (found.slice, found.aborted) = (Some(slice), aborted),
            Ok(None) => {}
            Err(ReadError::WouldBlock) => return Err(ReadError::WouldBlock),
            Err(ReadError::OutOfRange { .. }) => found.error = ErrorCode::OFFSET_OUT_OF_RANGE,
            Err(ReadError::Deleted) => found.error = ErrorCode::NOT_LEADER_OR_FOLLOWER,
            Err(error) => {
                tracing::error!(partition = ?found.id, offset = unread.from_offset, %error, "cannot read");
                found.error = ErrorCode::KAFKA_STORAGE_ERROR;
            }
        }
        found.passed_over &= found.slice.is_none() && found.error == ErrorCode::NONE;
        used += found.slice.as_ref().map_or(0, |slice| slice.len);
    }
    Ok(())
}

fn respond(call: &Call, subscription: &mut Subscription, found: Vec<Found>) -> (FetchResponse, Vec<Slice>) {
    let mut response = FetchResponse { session_id: subscription.session_id(), ..Default::default() };
    let (mut files, mut hints, mut last_topic) = (Vec::new(), LeaderHints::new(call.broker()), None);
    for (wanted, mut found) in subscription.wanted.iter_mut().zip(found) {
        // A deletion wakes this fetch before the engine publishes the image that explains it.
        if found.error != ErrorCode::NONE
            && let Some(partition) = found.id
        {
            if found.error == ErrorCode::KAFKA_STORAGE_ERROR {
                call.broker().engine.send(Input::Suspect { partition, offset: wanted.request.fetch_offset });
            }
            found.error = wanted.topic.find(hints.image()).err().unwrap_or(found.error);
        }
        let marks @ [high_watermark, last_stable_offset, log_start_offset] =
            found.position.map_or([-1; 3], |at| [at.high_watermark, at.last_stable_offset, at.start_offset]);
        let unchanged = wanted.told.replace(marks) == Some(marks);
        if found.error != ErrorCode::NONE {
            wanted.told = None;
        } else if unchanged && !found.has_news() && found.slice.is_none() {
            continue;
        }
        let mut data = PartitionData {
            partition_index: wanted.request.partition,
            error_code: found.error,
            high_watermark,
            last_stable_offset,
            log_start_offset,
            preferred_read_replica: found.read_from.unwrap_or(-1),
            ..Default::default()
        };
        if let Some((epoch, end_offset)) = found.diverging {
            data.diverging_epoch = EpochEndOffset { epoch, end_offset };
        }
        if let Some((leader_id, leader_epoch)) = found.id.and_then(|id| hints.hint(id, found.error)) {
            data.current_leader = LeaderIdAndEpoch { leader_id, leader_epoch };
        }
        if let Some(slice) = found.slice {
            data.records = Some(RecordSet::External { len: slice.len, token: files.len() });
            found.unread.iter().for_each(|unread| unread.view.tally.count_fetch(slice.len));
            files.push(slice);
            // Clients take them in the order in which they began.
            found.aborted.sort_unstable_by_key(|aborted| aborted.first_offset);
            let named =
                |one: &Aborted| AbortedTransaction { producer_id: one.producer_id, first_offset: one.first_offset };
            data.aborted_transactions = Some(found.aborted.iter().map(named).collect());
        }
        match response.responses.last_mut().filter(|_| last_topic == Some(&wanted.topic)) {
            Some(topic) => topic.partitions.push(data),
            None => response.responses.push(topic_response(&wanted.topic, data)),
        }
        last_topic = Some(&wanted.topic);
    }
    subscription.finish();
    let nodes = hints.nodes(&call.client.listener.name);
    response.node_endpoints = nodes
        .map(|node| NodeEndpoint { node_id: node.id, host: node.host, port: node.port, rack: node.rack })
        .collect();
    (response, files)
}

fn topic_response(topic: &TopicRef, first: PartitionData) -> FetchableTopicResponse {
    let partitions = vec![first];
    match topic {
        TopicRef::Name(name) => FetchableTopicResponse { topic: name.to_string(), partitions, ..Default::default() },
        TopicRef::Id(id) => FetchableTopicResponse { topic_id: *id, partitions, ..Default::default() },
    }
}
