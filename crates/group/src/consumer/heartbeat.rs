//! ConsumerGroupHeartbeat: the one request by which a member joins, follows its target and leaves.

use std::sync::Arc;

use taffrail_metadata::uuid_text;
use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::consumer_group_heartbeat::{
    Assignment, ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, TopicPartitions,
};

use super::member::Report;
use super::member::{AWAY, JOINING, LEAVING};
use super::{Admission, ConsumerGroup, Current, Member, Profile, Subscription};
use crate::assignor::Assignor;
use crate::call::{Refusal, refusal};
use crate::context::{Caller, Client, Context, Id};
use crate::limits::{MAX_ID_BYTES, MAX_MEMBER_BYTES};
use crate::protocols::check_instance;
use crate::settings::Settings;
use crate::topics::{Partitions, by_topic, partitions_of};

type Request = ConsumerGroupHeartbeatRequest;

/// The interval while a group rebalances. librdkafka also takes it as the request's timeout, so it cannot be tiny.
const QUICK_INTERVAL_MS: usize = 500;

/// The checks that need no group.
pub(crate) fn check_heartbeat(request: &Request, version: i16, settings: &Settings) -> Result<(), Refusal> {
    let invalid = |why: &str| Err(refusal(ErrorCode::INVALID_REQUEST, why));
    let is_joining = request.member_epoch == JOINING;
    if request.group_id.trim().is_empty() {
        return invalid("the group id is empty");
    }
    if request.member_epoch < AWAY {
        return invalid("the member epoch is below -2");
    }
    // Since version 1, members make their own ids (KIP-1082).
    if request.member_id.trim().is_empty() && (version >= 1 || !is_joining) {
        return invalid("the member id is empty");
    }
    if request.instance_id.as_ref().map_or(request.member_epoch == AWAY, |id| id.trim().is_empty()) {
        return invalid("the instance id is empty");
    }
    if [&request.member_id]
        .into_iter()
        .chain(&request.instance_id)
        .chain(&request.rack_id)
        .any(|id| id.len() > MAX_ID_BYTES)
    {
        return invalid(&format!("a member id, instance id or rack has at most {MAX_ID_BYTES} bytes"));
    }
    if is_joining && request.rebalance_timeout_ms < 0 {
        return invalid("a member that joins must give its rebalance timeout");
    }
    if is_joining && request.topic_partitions.as_ref().is_some_and(|owned| !owned.is_empty()) {
        return invalid("a member that joins cannot own partitions");
    }
    if is_joining && request.subscribed_topic_names.is_none() && request.subscribed_topic_regex.is_none() {
        return invalid("a member that joins must give topic names or a regular expression");
    }
    if let Some(name) = &request.server_assignor
        && !settings.assignors.iter().any(|assignor| assignor.name() == name)
    {
        let offered: Vec<_> = settings.assignors.iter().map(|assignor| assignor.name()).collect();
        let why = format!("there is no assignor {name:?}; group.consumer.assignors has {}", offered.join(", "));
        return Err(refusal(ErrorCode::UNSUPPORTED_ASSIGNOR, why));
    }
    Ok(())
}

impl ConsumerGroup {
    pub fn heartbeat(
        &mut self,
        request: &Request,
        caller: Caller<'_>,
        cx: &mut Context,
    ) -> Result<ConsumerGroupHeartbeatResponse, Refusal> {
        if request.member_epoch < JOINING {
            return self.leave(request, cx);
        }
        let admission = self.check_admission(request, caller, cx)?;
        Ok(self.apply_heartbeat(admission, request, cx))
    }

    /// Changes nothing.
    pub fn check_admission(
        &self,
        request: &Request,
        caller: Caller<'_>,
        cx: &mut Context,
    ) -> Result<Admission, Refusal> {
        let admission = if request.member_epoch == JOINING {
            let id: Id = match request.member_id.as_str() {
                "" => uuid_text(cx.new_uuid()).into(),
                given => given.into(),
            };
            let holder = request.instance_id.as_ref().and_then(|instance_id| self.instances.get(instance_id));
            let replaces = holder.filter(|holder| **holder != id).cloned();
            if let Some(old) = replaces.as_ref().and_then(|old_id| self.members.get(old_id))
                && old.current.epoch != AWAY
                && old.profile.classic.is_none()
            {
                return Err(refusal(ErrorCode::UNRELEASED_INSTANCE_ID, "a running member has this instance id"));
            }
            Admission { id, profile: updated(&Profile::default(), request, caller), replaces }
        } else {
            let (id, member) = self.identify_consumer(request)?;
            check_epoch(&member.current, request)?;
            Admission { id: id.clone(), profile: updated(&member.profile, request, caller), replaces: None }
        };
        let subscribes = request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some();
        if subscribes && admission.profile.subscription.size_bytes() > MAX_MEMBER_BYTES {
            let why = format!("a subscription takes at most {MAX_MEMBER_BYTES} bytes");
            return Err(refusal(ErrorCode::INVALID_REQUEST, why));
        }
        self.check_room(&admission, &cx.settings)?;
        Ok(admission)
    }

    pub fn apply_heartbeat(
        &mut self,
        admission: Admission,
        request: &Request,
        cx: &mut Context,
    ) -> ConsumerGroupHeartbeatResponse {
        let id = admission.id.clone();
        self.admit(admission, cx);
        if cx.now.monotonic_ms >= self.next_assignment_ms {
            self.update_targets(cx);
        }
        let owned = owned(request);
        let waits = self.members.get_mut(&id).is_some_and(|member| match &owned {
            Some(owned) => {
                member.confirmed = *owned == member.current.assigned;
                member.last_report = Some(Report::new(owned.clone()));
                false
            }
            None => member.must_hear_of_grant_first(),
        });
        if !waits {
            self.reconcile(&id, request.member_epoch, owned.as_ref(), cx);
        }
        self.renew_session(&id, cx);

        let mut heartbeat_interval_ms = cx.heartbeat_interval_ms(&self.id);
        // A millisecond for each member keeps a large group to 1,000 heartbeats a second.
        let quick_ms = heartbeat_interval_ms.min(QUICK_INTERVAL_MS.max(self.members.len()) as i32);
        let Some(Member { current, confirmed, .. }) = self.members.get(&id) else {
            return Refusal::from(ErrorCode::UNKNOWN_MEMBER_ID).into();
        };
        if cx.now.monotonic_ms < self.unsettled_until_ms || !current.has_reached(self.epoch) {
            heartbeat_interval_ms = quick_ms;
        }
        // A client sends every field after an error, and expects everything back.
        let is_full = request.member_epoch == JOINING || request.rebalance_timeout_ms >= 0 && owned.is_some();
        let topics = by_topic(&current.assigned).map(|(topic_id, partitions)| TopicPartitions { topic_id, partitions });
        ConsumerGroupHeartbeatResponse {
            member_id: Some(id.to_string()),
            member_epoch: current.epoch,
            heartbeat_interval_ms,
            assignment: (is_full || !*confirmed).then(|| Assignment { topic_partitions: topics.collect() }),
            ..Default::default()
        }
    }

    fn leave(&mut self, request: &Request, cx: &mut Context) -> Result<ConsumerGroupHeartbeatResponse, Refusal> {
        let (id, member) = self.identify_consumer(request)?;
        let id = id.clone();
        if request.member_epoch == LEAVING {
            self.remove(&id, cx);
            self.raise_epoch(cx);
        } else {
            let assigned = member.current.assigned.clone();
            let away = Current { epoch: AWAY, previous_epoch: AWAY, assigned, ..Current::default() };
            self.set_current(&id, away, cx);
        }
        let (member_id, member_epoch) = (Some(id.to_string()), request.member_epoch);
        Ok(ConsumerGroupHeartbeatResponse { member_id, member_epoch, ..Default::default() })
    }

    fn identify_consumer(&self, request: &Request) -> Result<(&Id, &Member), ErrorCode> {
        check_instance(&self.instances, &request.member_id, request.instance_id.as_deref())?;
        let found = self.members.get_key_value(request.member_id.as_str());
        found.filter(|(_, member)| member.profile.classic.is_none()).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)
    }
}

/// A member that missed our last response is let through, unless it claims what is no longer its own.
fn check_epoch(current: &Current, request: &Request) -> Result<(), Refusal> {
    let holds = |partition| current.assigned.contains(partition) || current.revoking.contains(partition);
    let epoch = request.member_epoch;
    if epoch == current.epoch {
        return Ok(());
    }
    let owned = owned(request).unwrap_or_default();
    if epoch == current.previous_epoch && owned.iter().all(holds) {
        return Ok(());
    }
    let why = format!("the member's epoch is {}, not {epoch}: it must give up its partitions and join", current.epoch);
    Err(refusal(ErrorCode::FENCED_MEMBER_EPOCH, why))
}

fn owned(request: &Request) -> Option<Partitions> {
    let Some(topics) = &request.topic_partitions else {
        return (request.member_epoch == JOINING).then(Partitions::new);
    };
    Some(topics.iter().flat_map(|topic| partitions_of(topic.topic_id, &topic.partitions)).collect())
}

/// A request leaves out what has not changed.
fn updated(old: &Profile, request: &Request, caller: Caller<'_>) -> Profile {
    let given =
        |new: &Option<String>, old: &Option<String>| new.as_ref().or(old.as_ref()).filter(|s| !s.is_empty()).cloned();
    let subscription = match (&request.subscribed_topic_names, &request.subscribed_topic_regex) {
        (None, None) => old.subscription.clone(),
        (names, regex) => Arc::new(Subscription {
            names: names.as_ref().map_or_else(|| old.subscription.names.clone(), |new| new.iter().cloned().collect()),
            regex: given(regex, &old.subscription.regex),
        }),
    };
    Profile {
        instance_id: given(&request.instance_id, &old.instance_id),
        rack_id: given(&request.rack_id, &old.rack_id),
        client: Client::of(caller),
        subscription,
        rebalance_timeout_ms: match request.rebalance_timeout_ms {
            ..0 => old.rebalance_timeout_ms,
            given => given,
        },
        assignor: request.server_assignor.as_deref().and_then(Assignor::named).or(old.assignor),
        classic: None,
    }
}
