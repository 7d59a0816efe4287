//! All groups of one partition.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use taffrail_metadata::Image;
use taffrail_protocol::ErrorCode;
use taffrail_protocol::batch::{Batch, Marker};
use taffrail_protocol::messages::delete_groups::DeletableGroupResult;
use taffrail_protocol::messages::list_groups::{ListGroupsRequest, ListGroupsResponse};
use taffrail_protocol::messages::{consumer_group_describe, describe_groups};

use crate::call::{Refusal, join_error, refusal};
use crate::context::{Caller, Context, Id, Now, Ticket};
use crate::group::{Group, GroupSummary, MEMBER_EPOCH_COMMIT_VERSION, Membership};
use crate::limits::MAX_ID_BYTES;
use crate::offsets::Unstable;
use crate::settings::Settings;
use crate::timers::Timers;
use crate::topics::TopicChanges;
use crate::{Marked, Request, Response};

/// From this version on, DescribeGroups gives an error for a group that it does not find (KIP-1043).
const DESCRIBE_NOT_FOUND_VERSION: i16 = 6;
/// Enough for the commits that were on their way from their verification while a marker came.
const REMEMBERED_MARKERS: usize = 1024;

/// After each call that changes it, the driver takes its batches and responses, and asks when to wake it.
pub struct Coordinator {
    groups: BTreeMap<Id, Group>,
    /// Each group's earliest deadline.
    wakes: Timers<Id>,
    last_expiry_ms: u64,
    /// For each producer id, the groups in which its open transaction may have offsets.
    in_transaction: BTreeMap<i64, BTreeSet<Id>>,
    /// The producer ids and epochs of the last markers. The log would refuse an older epoch, and that costs a reload.
    marked: VecDeque<(i64, i16)>,
    cx: Context,
}

impl Coordinator {
    pub(crate) fn new(groups: BTreeMap<Id, Group>, cx: Context) -> Self {
        let mut in_transaction = BTreeMap::<_, BTreeSet<_>>::new();
        for (id, group) in &groups {
            for (_, producer_id, _) in group.offsets.pending.iter() {
                in_transaction.entry(producer_id).or_default().insert(id.clone());
            }
        }
        let (wakes, last_expiry_ms) = (Timers::default(), cx.now.monotonic_ms);
        let mut coordinator = Self { groups, wakes, last_expiry_ms, in_transaction, marked: VecDeque::new(), cx };
        coordinator.for_each_group(|group, cx| group.offsets.drop_deleted_topics(&group.id, cx));
        coordinator
    }

    pub fn handle(&mut self, ticket: Ticket, request: Request, caller: Caller<'_>, now: Now) {
        self.cx.now = now;
        if let Err(Refusal { code, message }) = self.route(ticket, &request, caller) {
            let mut response = request.refuse(code);
            match (&mut response, &request) {
                (Response::Join(response), Request::Join(request)) => *response = join_error(code, &request.member_id),
                (Response::ConsumerHeartbeat(response), _) => response.error_message = message,
                (Response::DescribeConsumerGroup(response), _) => response.error_message = message,
                _ => {}
            }
            self.cx.respond(ticket, response);
        } else if let Request::CommitInTransaction(commit) = &request
            && let Some(group) = self.groups.get(request.group_id())
        {
            self.in_transaction.entry(commit.producer_id).or_default().insert(group.id.clone());
        }
        self.cx.journal.end_step();
    }

    /// Images must come in order, from the one that the coordinator was loaded with.
    pub fn set_image(&mut self, image: Arc<Image>, now: Now) {
        self.cx.now = now;
        self.cx.settings = Settings::of(&image);
        let old = std::mem::replace(&mut self.cx.image, image);
        if !self.groups.is_empty() {
            let changes = TopicChanges::between(&old, &self.cx.image);
            if !changes.is_empty() {
                self.for_each_group(|group, cx| group.follow_topics(&changes, cx));
            }
        }
    }

    /// When to call [`Self::wake`]. Without groups, never.
    pub fn next_wake_ms(&self) -> Option<u64> {
        self.wakes.next_ms().into_iter().chain(self.next_expiry_ms()).min()
    }

    pub fn wake(&mut self, now: Now) {
        self.cx.now = now;
        while let Some(id) = self.wakes.pop_due(now.monotonic_ms) {
            if let Some(group) = self.groups.get_mut(&id) {
                group.wake(&mut self.cx);
                settle(group, &mut self.wakes, &mut self.cx);
                self.cx.journal.end_step();
            }
        }
        if self.next_expiry_ms().is_some_and(|due_ms| due_ms <= now.monotonic_ms) {
            self.last_expiry_ms = now.monotonic_ms;
            self.for_each_group(|group, cx| {
                group.expire_offsets(cx);
                if group.is_unused() {
                    group.erase(cx);
                }
            });
            self.groups.retain(|_, group| !group.is_unused());
        }
    }

    /// Whether [`Self::take_batch`] would give one.
    pub fn has_batch(&self) -> bool {
        self.cx.journal.has_batch()
    }

    /// The next batch to append. Few are given out at a time: the rest of the work gathers until one is committed.
    pub fn take_batch(&mut self) -> Option<Batch> {
        self.cx.journal.take_batch()
    }

    /// The oldest batch that was taken and not yet reported is committed.
    pub fn batch_committed(&mut self) {
        self.cx.journal.batch_committed();
    }

    pub fn take_response(&mut self) -> Option<(Ticket, Response)> {
        self.cx.journal.take_response()
    }

    /// From memory, which may be a few commits ahead of the log.
    pub fn summaries(&self) -> Vec<GroupSummary> {
        self.groups.values().map(Group::summary).collect()
    }

    /// Ends the coordinator, and answers every request that is still open. `error` should be one on which clients
    /// look for the coordinator and try again, since what they asked for may or may not have been stored.
    pub fn abandon(mut self, error: ErrorCode) -> Vec<(Ticket, Response)> {
        let mut responses: Vec<_> = std::iter::from_fn(|| self.take_response()).collect();
        for group in self.groups.values_mut() {
            if let Membership::Classic(group) = &mut group.membership {
                group.turn_away_waiting(error, &mut self.cx);
            }
        }
        responses.extend(self.cx.journal.into_held().map(|(ticket, response)| (ticket, response.failed(error))));
        responses
    }

    fn route(&mut self, ticket: Ticket, request: &Request, caller: Caller<'_>) -> Result<(), Refusal> {
        if self.cx.journal.is_backlogged() {
            // This answer tells nothing of our state, so it need not wait.
            self.cx.journal.release(ticket, request.refuse(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS));
            return Ok(());
        }
        check_group_id(request)?;
        let group_id = request.group_id();
        let response = match request {
            Request::List(request) => self.list(request).into(),
            Request::Describe(_) => self.describe(group_id, caller.version).into(),
            Request::DescribeConsumerGroup(_) => self.describe_consumer_group(group_id)?.into(),
            Request::Delete(_) => self.delete(group_id)?.into(),
            Request::Mark(marker) => self.mark(marker).into(),
            Request::CommitInTransaction(commit)
                if self.marked.iter().any(|&(id, epoch)| id == commit.producer_id && epoch > commit.producer_epoch) =>
            {
                return Err(ErrorCode::INVALID_PRODUCER_EPOCH.into());
            }
            _ => {
                let Some(group) = self.groups.get_mut(group_id) else {
                    return self.serve_unknown_group(ticket, request, caller);
                };
                let outcome = serve(group, ticket, request, caller, &mut self.cx);
                settle(group, &mut self.wakes, &mut self.cx);
                return outcome;
            }
        };
        self.cx.journal.hold(ticket, response);
        Ok(())
    }

    /// An empty group answers, and is kept if the request left anything in it.
    fn serve_unknown_group(&mut self, ticket: Ticket, request: &Request, caller: Caller<'_>) -> Result<(), Refusal> {
        let creates = match request {
            Request::Join(request) => request.member_id.is_empty(),
            Request::ConsumerHeartbeat(request) => request.member_epoch == 0,
            Request::CommitOffsets(request) if request.generation_id_or_member_epoch < 0 => true,
            Request::CommitInTransaction(request) if request.offsets.generation_id_or_member_epoch < 0 => true,
            Request::CommitInTransaction(_) => return Err(ErrorCode::ILLEGAL_GENERATION.into()),
            Request::CommitOffsets(_) if caller.version < MEMBER_EPOCH_COMMIT_VERSION => {
                return Err(ErrorCode::ILLEGAL_GENERATION.into());
            }
            Request::CommitOffsets(_) | Request::DeleteOffsets(_) => return Err(ErrorCode::GROUP_ID_NOT_FOUND.into()),
            _ => false,
        };
        let max_groups = self.cx.settings.max_groups;
        if creates && self.groups.len() >= max_groups {
            let why = format!("no room for another group: group.max.groups.per.partition is {max_groups}");
            tracing::warn!(group = ?request.group_id(), "{why}");
            return Err(refusal(ErrorCode::POLICY_VIOLATION, why));
        }
        let mut group = Group::new(request.group_id().into());
        let outcome = serve(&mut group, ticket, request, caller, &mut self.cx);
        if !group.is_unused() {
            if self.groups.is_empty() {
                self.last_expiry_ms = self.cx.now.monotonic_ms;
            }
            settle(&mut group, &mut self.wakes, &mut self.cx);
            self.groups.insert(group.id.clone(), group);
        }
        outcome
    }

    fn mark(&mut self, marker: &Marker) -> Marked {
        for id in self.in_transaction.remove(&marker.producer_id).unwrap_or_default() {
            if let Some(group) = self.groups.get_mut(&id) {
                group.offsets.end_transaction(marker.producer_id, marker.verdict);
            }
        }
        if self.marked.len() == REMEMBERED_MARKERS {
            self.marked.pop_front();
        }
        self.marked.push_back((marker.producer_id, marker.producer_epoch));
        self.cx.journal.push_marker(marker.to_batch(self.cx.now.wall_ms));
        Marked(ErrorCode::NONE)
    }

    fn list(&self, request: &ListGroupsRequest) -> ListGroupsResponse {
        let filter = |wanted: &[String]| {
            let wanted: BTreeSet<_> = wanted.iter().map(|name| name.trim().to_ascii_lowercase()).collect();
            move |name: &str| wanted.is_empty() || wanted.contains(&name.to_ascii_lowercase())
        };
        let (has_state, has_type) = (filter(&request.states_filter), filter(&request.types_filter));
        let all = self.groups.values().map(Group::listed);
        let groups = all.filter(|group| has_state(&group.group_state) && has_type(&group.group_type)).collect();
        ListGroupsResponse { groups, ..Default::default() }
    }

    fn describe(&self, group_id: &str, version: i16) -> describe_groups::DescribedGroup {
        let why = match self.groups.get(group_id).map(|group| &group.membership) {
            Some(Membership::Classic(group)) => return group.describe(),
            Some(Membership::Consumer(_)) => format!("Group {group_id} is not a classic group."),
            None => format!("Group {group_id} not found."),
        };
        let error_code =
            if version < DESCRIBE_NOT_FOUND_VERSION { ErrorCode::NONE } else { ErrorCode::GROUP_ID_NOT_FOUND };
        let (group_id, group_state) = (group_id.to_owned(), "Dead".to_owned());
        describe_groups::DescribedGroup {
            error_code,
            error_message: Some(why),
            group_id,
            group_state,
            ..Default::default()
        }
    }

    fn describe_consumer_group(&self, group_id: &str) -> Result<consumer_group_describe::DescribedGroup, Refusal> {
        let why = match self.groups.get(group_id).map(|group| &group.membership) {
            Some(Membership::Consumer(group)) => return Ok(group.describe(&self.cx)),
            Some(Membership::Classic(_)) => format!("Group {group_id} is not a consumer group."),
            None => format!("Group {group_id} not found."),
        };
        Err(refusal(ErrorCode::GROUP_ID_NOT_FOUND, why))
    }

    fn delete(&mut self, group_id: &str) -> Result<DeletableGroupResult, ErrorCode> {
        let group = self.groups.get_mut(group_id).ok_or(ErrorCode::GROUP_ID_NOT_FOUND)?;
        if group.has_members() {
            return Err(ErrorCode::NON_EMPTY_GROUP);
        }
        group.erase(&mut self.cx);
        self.wakes.cancel(group.id.clone());
        self.groups.remove(group_id);
        Ok(DeletableGroupResult { group_id: group_id.to_owned(), error_code: ErrorCode::NONE })
    }

    fn next_expiry_ms(&self) -> Option<u64> {
        let interval_ms = self.cx.settings.retention_check_interval_ms;
        (!self.groups.is_empty()).then(|| self.last_expiry_ms.saturating_add(interval_ms))
    }

    fn for_each_group(&mut self, mut change: impl FnMut(&mut Group, &mut Context)) {
        for group in self.groups.values_mut() {
            change(group, &mut self.cx);
            settle(group, &mut self.wakes, &mut self.cx);
            self.cx.journal.end_step();
        }
    }
}

/// Responds now or later, unless it returns an error.
fn serve(
    group: &mut Group,
    ticket: Ticket,
    request: &Request,
    caller: Caller<'_>,
    cx: &mut Context,
) -> Result<(), Refusal> {
    let response: Response = match request {
        Request::Join(request) => return Ok(group.join(ticket, request, caller, cx)?),
        Request::Sync(request) => return Ok(group.sync(ticket, request, cx)?),
        Request::Heartbeat(request) => group.heartbeat(request, cx)?.into(),
        Request::Leave(request) => group.leave(request, caller.version, cx).into(),
        Request::ConsumerHeartbeat(request) => group.consumer_heartbeat(request, caller, cx)?.into(),
        Request::CommitOffsets(request) => group.commit_offsets(request, caller.version, cx)?.into(),
        Request::CommitInTransaction(request) => group.commit_in_transaction(request, cx)?.into(),
        Request::FetchOffsets(request) => group.fetch_offsets(request, Unstable::Ignore)?.into(),
        Request::FetchStableOffsets(request) => group.fetch_offsets(&request.0, Unstable::Refuse)?.into(),
        Request::DeleteOffsets(request) => group.delete_offsets(request, cx)?.into(),
        Request::List(_)
        | Request::Describe(_)
        | Request::DescribeConsumerGroup(_)
        | Request::Delete(_)
        | Request::Mark(_) => {
            return Err(ErrorCode::INVALID_REQUEST.into());
        }
    };
    cx.respond(ticket, response);
    Ok(())
}

/// Follows every change of a group.
fn settle(group: &mut Group, wakes: &mut Timers<Id>, cx: &mut Context) {
    group.downgrade_if_due(cx);
    match group.next_wake_ms() {
        Some(wake_ms) => wakes.set(group.id.clone(), wake_ms),
        None => wakes.cancel(group.id.clone()),
    }
}

fn check_group_id(request: &Request) -> Result<(), Refusal> {
    // Old clients keep offsets under the empty id, but nobody can join it.
    let needs_name = matches!(
        request,
        Request::Join(_)
            | Request::Sync(_)
            | Request::Heartbeat(_)
            | Request::Leave(_)
            | Request::DeleteOffsets(_)
            | Request::DescribeConsumerGroup(_)
    );
    match request.group_id().len() {
        0 if needs_name => Err(refusal(ErrorCode::INVALID_GROUP_ID, "the group id is empty")),
        0..=MAX_ID_BYTES => Ok(()),
        _ => Err(refusal(ErrorCode::INVALID_GROUP_ID, format!("a group id has at most {MAX_ID_BYTES} bytes"))),
    }
}
