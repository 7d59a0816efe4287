//! Group coordinators on one compacted partition, and a client that commits, deletes and reads back offsets.

use std::collections::{BTreeMap, VecDeque};

use taffrail_broker::replica::{Acks, GroupMarker, Input, Outcome, TxnInput, Write};
use taffrail_group::{Caller, Coordinator, Loader, Marked, Now, Request, Response, Ticket};
use taffrail_metadata::{OFFSETS_TOPIC, PartitionId};
use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::offset_commit::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use taffrail_protocol::messages::offset_delete::{
    OffsetDeleteRequest, OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use taffrail_protocol::messages::offset_fetch::{OffsetFetchRequestGroup, OffsetFetchRequestTopics};
use tokio::sync::oneshot::{self, error::TryRecvError};

use crate::process::Step;
use crate::readers::read_batches;
use crate::world::{Event, Pid, World};
use crate::{Checked, Violation, require};

const GROUPS: usize = 6;
const TOPIC: &str = "a";

/// A coordinator, for one leader epoch.
pub struct Loaded {
    coordinator: Coordinator,
    leader_epoch: i32,
    appends: VecDeque<oneshot::Receiver<Vec<Outcome>>>,
    asked: BTreeMap<Ticket, Asked>,
    /// For the requests of transactions.
    replies: BTreeMap<Ticket, oneshot::Sender<Response>>,
}

#[derive(Clone, Copy)]
enum Asked {
    /// The group's change of this number.
    Change { group: usize, number: usize },
    /// The answer must reflect the group's change of this number, or a later one.
    Read { group: usize, at_least: Option<usize> },
}

#[derive(Default)]
struct Group {
    /// The offset that each change leaves: its own number for a commit, and -1 for a deletion.
    changes: Vec<i64>,
    /// For each leader epoch, the latest change that a client was told of under it.
    shown: BTreeMap<i32, usize>,
}

#[derive(Default)]
pub struct Commits {
    groups: [Group; GROUPS],
    /// The groups whose offset was read back after the faults.
    read_back: [bool; GROUPS],
    committed_again: bool,
}

impl Commits {
    pub fn is_done(&self) -> bool {
        self.committed_again && self.read_back == [true; GROUPS]
    }
}

pub fn commit(group_id: String, committed_offset: i64) -> OffsetCommitRequest {
    let partitions = vec![OffsetCommitRequestPartition { committed_offset, ..Default::default() }];
    let topics = vec![OffsetCommitRequestTopic { name: TOPIC.into(), partitions }];
    OffsetCommitRequest { group_id, topics, ..Default::default() }
}

fn delete(group_id: String) -> Request {
    let partitions = vec![OffsetDeleteRequestPartition::default()];
    OffsetDeleteRequest { group_id, topics: vec![OffsetDeleteRequestTopic { name: TOPIC.into(), partitions }] }.into()
}

pub fn read(group_id: String) -> OffsetFetchRequestGroup {
    let topics = Some(vec![OffsetFetchRequestTopics { name: TOPIC.into(), partition_indexes: vec![0] }]);
    OffsetFetchRequestGroup { group_id, topics, ..Default::default() }
}

fn caller() -> Caller<'static> {
    Caller { version: 8, client_id: "sim", host: [127, 0, 0, 1].into() }
}

/// The offset that was read, or else -1.
pub fn outcome_of(response: &Response) -> Result<i64, ErrorCode> {
    let (error, offset) = match response {
        Response::CommitOffsets(answer) => (answer.topics[0].partitions[0].error_code, -1),
        Response::FetchOffsets(answer) if answer.error_code != ErrorCode::NONE => (answer.error_code, -1),
        Response::FetchOffsets(answer) => {
            let found = &answer.topics[0].partitions[0];
            (found.error_code, found.committed_offset)
        }
        Response::Mark(Marked(error)) => (*error, -1),
        _ => (ErrorCode::UNKNOWN_SERVER_ERROR, -1),
    };
    if error == ErrorCode::NONE { Ok(offset) } else { Err(error) }
}

impl World {
    pub fn offsets_partition(&self) -> Option<PartitionId> {
        Some(PartitionId { topic: *self.image().topic_ids.get(OFFSETS_TOPIC)?, index: 0 })
    }

    pub fn use_groups(&mut self) -> Checked {
        self.after(1..=200, Event::Groups);
        let Some(partition) = self.offsets_partition() else { return Ok(()) };
        let asked = self.find_leader(partition);
        for pid in self.processes.keys().copied().collect::<Vec<_>>() {
            if self.is_paused(pid) {
                continue;
            }
            let Some(mut loaded) = self.coordinator_of(pid, partition)? else { continue };
            if asked == Some(pid) {
                self.ask(&mut loaded);
            }
            if self.drive(pid, partition, &mut loaded)?
                && let Some(running) = self.running(pid)
            {
                running.coordinator = Some(loaded);
            }
        }
        Ok(())
    }

    fn group_clock(&self) -> Now {
        Now { monotonic_ms: self.now_ms, wall_ms: self.clock(0).wall_ms }
    }

    /// Takes the process's coordinator, or loads one once all of its log is committed (rule 21).
    fn coordinator_of(&mut self, pid: Pid, partition: PartitionId) -> Checked<Option<Loaded>> {
        let (seed, now) = (self.rng.u64(..), self.group_clock());
        let Some(running) = self.running(pid) else { return Ok(None) };
        let (loaded, Some(hosted)) = (running.coordinator.take(), running.hosted.clone()) else { return Ok(None) };
        let Some((view, position)) = hosted.view(partition).map(|view| (view, view.position())) else {
            return Ok(None);
        };
        if let Some(loaded) = loaded {
            return Ok(Some(loaded).filter(|loaded| position.leads() && loaded.leader_epoch == position.leader_epoch));
        }
        if !position.is_current() || position.high_watermark != position.end_offset || running.has_unflushed_input() {
            return Ok(None);
        }
        let (batches, None) = read_batches(view, position.start_offset, position.high_watermark) else {
            return Ok(None);
        };
        let mut loader = Loader::default();
        let replayed = batches.iter().try_for_each(|batch| loader.replay(batch));
        let coordinator = replayed.and_then(|()| loader.finish(hosted.image.clone(), seed, now));
        let coordinator = coordinator.map_err(|error| Violation(format!("cannot load the groups: {error}")))?;
        self.count("coordinators loaded");
        let (appends, asked, replies) = Default::default();
        Ok(Some(Loaded { coordinator, leader_epoch: position.leader_epoch, appends, asked, replies }))
    }

    fn ask(&mut self, loaded: &mut Loaded) {
        // Some groups are busy and some quiet, so that compaction and tombstones have both to deal with.
        let busy = self.rng.usize(1..=GROUPS);
        let (index, kind, ticket, now) = (self.rng.usize(..busy), self.rng.u8(..8), self.new_id(), self.group_clock());
        let unread = self.commits.read_back.iter().position(|done| !done).filter(|_| self.healed_ms.is_some());
        let index = unread.unwrap_or(index);
        let (id, group) = (format!("group-{index}"), &mut self.commits.groups[index]);
        let number = group.changes.len();
        let (request, asked) = if unread.is_some() || kind < 3 {
            let at_least = group.shown.range(..=loaded.leader_epoch).map(|(_, number)| *number).max();
            (read(id).into(), Asked::Read { group: index, at_least })
        } else {
            group.changes.push(if kind == 3 { -1 } else { number as i64 });
            (
                if kind == 3 { delete(id) } else { commit(id, number as i64).into() },
                Asked::Change { group: index, number },
            )
        };
        loaded.asked.insert(ticket, asked);
        loaded.coordinator.handle(ticket, request, caller(), now);
    }

    /// The answer never comes if the process has no coordinator, or none of `leader_epoch`.
    pub fn ask_groups(&mut self, pid: Pid, leader_epoch: Option<i32>, request: Request) -> oneshot::Receiver<Response> {
        let (ticket, now, (reply, response)) = (self.new_id(), self.group_clock(), oneshot::channel());
        if let Some(loaded) = self.running(pid).and_then(|running| running.coordinator.as_mut())
            && leader_epoch.is_none_or(|epoch| epoch == loaded.leader_epoch)
        {
            loaded.replies.insert(ticket, reply);
            loaded.coordinator.handle(ticket, request, caller(), now);
        }
        response
    }

    pub fn mark_groups(&mut self, pid: Pid, order: GroupMarker) {
        let (response, inbox) =
            (self.ask_groups(pid, Some(order.leader_epoch), order.marker.into()), self.inbox.clone());
        tokio::spawn(async move {
            let outcome =
                response.await.map_or(Err(ErrorCode::COORDINATOR_NOT_AVAILABLE), |response| outcome_of(&response));
            let marked = TxnInput::GroupsMarked(order, outcome.err().unwrap_or_default());
            drop(inbox.send(Event::Step(pid, Step::Input(Input::Transaction(marked)))));
        });
    }

    /// Returns whether the coordinator is still good.
    fn drive(&mut self, pid: Pid, partition: PartitionId, loaded: &mut Loaded) -> Checked<bool> {
        while let Some(oldest) = loaded.appends.front_mut() {
            match oldest.try_recv() {
                Err(TryRecvError::Empty) => break,
                Ok(outcomes) if outcomes[0].error == ErrorCode::NONE => loaded.coordinator.batch_committed(),
                _ => return Ok(false),
            }
            loaded.appends.pop_front();
        }
        while let Some((ticket, response)) = loaded.coordinator.take_response() {
            if let Some(asked) = loaded.asked.remove(&ticket) {
                self.check_answer(partition, loaded.leader_epoch, asked, &response)?;
            } else if let Some(reply) = loaded.replies.remove(&ticket) {
                drop(reply.send(response));
            }
        }
        // One at a time, so that no write of a dropped coordinator can follow one that was refused.
        if loaded.appends.is_empty()
            && let Some(batch) = loaded.coordinator.take_batch()
        {
            let (reply, outcomes) = oneshot::channel();
            let writes = vec![Write { partition, batch, leader_epoch: Some(loaded.leader_epoch) }];
            self.feed(pid, Input::Write { writes, acks: Acks::All, timeout_ms: u64::MAX, reply });
            loaded.appends.push_back(outcomes);
        }
        Ok(true)
    }

    fn check_answer(&mut self, partition: PartitionId, epoch: i32, asked: Asked, response: &Response) -> Checked {
        let (group, number) = match (asked, response) {
            (Asked::Change { group, number }, Response::CommitOffsets(answer))
                if answer.topics[0].partitions[0].error_code == ErrorCode::NONE =>
            {
                self.commits.committed_again |= self.healed_ms.is_some();
                self.count("offset commits acknowledged");
                (group, number)
            }
            (Asked::Change { group, number }, Response::DeleteOffsets(answer))
                if answer.error_code == ErrorCode::NONE =>
            {
                (group, number)
            }
            (Asked::Read { group, at_least }, Response::FetchOffsets(answer))
                if answer.error_code == ErrorCode::NONE =>
            {
                let offset = answer.topics[0].partitions[0].committed_offset;
                let changes = &self.commits.groups[group].changes;
                let possible = at_least.is_none_or(|first| changes[first..].contains(&offset));
                let binding = self.ledger.history(partition).forfeit.is_none();
                require!(possible || !binding, "LOST: group {group} is at {offset}, after its change {at_least:?}");
                self.commits.read_back[group] |= self.healed_ms.is_some();
                let Ok(number) = usize::try_from(offset) else { return Ok(()) };
                (group, number)
            }
            _ => return Ok(()),
        };
        let shown = self.commits.groups[group].shown.entry(epoch).or_default();
        *shown = number.max(*shown);
        Ok(())
    }
}
