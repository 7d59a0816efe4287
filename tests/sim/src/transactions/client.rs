//! A client that writes to its partitions and commits an offset, in one transaction after another.

use std::collections::{BTreeMap, VecDeque};

use taffrail_broker::replica::{Acks, Claim, Input, Outcome, TxnInput, Write};
use taffrail_group::{CommitInTransaction, FetchStableOffsets};
use taffrail_metadata::PartitionId;
use taffrail_protocol::ErrorCode;
use taffrail_protocol::batch::{BatchBuilder, Compression, Verdict};
use taffrail_txn::{Action, Answer, Producer, Protocol, Request};
use tokio::sync::oneshot::{self, error::TryRecvError};

use super::outcomes::{Attempt, label};
use crate::process::Step;
use crate::world::{Event, World};
use crate::{Checked, groups, require};

const REQUEST_TIMEOUT_MS: u64 = 1_500;

pub(super) struct Client {
    pub partitions: Vec<PartitionId>,
    pub is_done: bool,
    /// Its group's offset, read after everything else.
    pub last_offset: Option<i64>,
    /// Both its transactional id and its group.
    name: String,
    protocol: Protocol,
    producer: Option<Producer>,
    sequences: BTreeMap<PartitionId, i32>,
    /// The offset of its last write to each partition.
    last_written: BTreeMap<PartitionId, i64>,
    attempt: usize,
    steps: VecDeque<Op>,
    /// The answer to the first of `steps`, and until when it is waited for.
    pending: Option<(Pending, u64)>,
    has_recovered: bool,
}

#[derive(Clone, Copy, Debug)]
enum Op {
    Init,
    Add(PartitionId),
    Write(PartitionId, usize),
    Enlist,
    CommitOffset,
    End(Verdict),
    /// The client dies, and leaves its transaction to a successor or to the timeout.
    Vanish,
    ReadOffset,
}

enum Pending {
    Coordinator(oneshot::Receiver<taffrail_txn::Response>),
    Leader(oneshot::Receiver<Vec<Outcome>>),
    Group(oneshot::Receiver<taffrail_group::Response>),
}

enum Reply {
    Producer(Producer),
    /// Of a write, or a group's.
    Offset(i64),
}

impl Client {
    pub fn new(index: usize, partitions: Vec<PartitionId>) -> Self {
        Self {
            partitions,
            is_done: false,
            last_offset: None,
            name: format!("client-{index}"),
            protocol: Protocol::V2,
            producer: None,
            sequences: BTreeMap::new(),
            last_written: BTreeMap::new(),
            attempt: 0,
            steps: [Op::Init].into(),
            pending: None,
            has_recovered: false,
        }
    }

    pub fn describe(&self) -> String {
        format!("{:?} as {:?}, under {:?}", self.steps.front(), self.producer, self.protocol)
    }
}

impl Pending {
    fn poll(&mut self) -> Result<Result<Reply, ErrorCode>, TryRecvError> {
        let of = |error, offset| if error == ErrorCode::NONE { Ok(Reply::Offset(offset)) } else { Err(error) };
        Ok(match self {
            Self::Coordinator(answer) => answer.try_recv()?.map(|answer| match answer {
                Answer::Producer(producer) => Reply::Producer(producer),
                _ => Reply::Offset(-1),
            }),
            Self::Leader(outcomes) => {
                outcomes.try_recv().map(|outcomes| of(outcomes[0].error, outcomes[0].base_offset))?
            }
            Self::Group(response) => groups::outcome_of(&response.try_recv()?).map(Reply::Offset),
        })
    }
}

impl World {
    fn client(&mut self, index: usize) -> &mut Client {
        &mut self.transactions.clients[index]
    }

    pub fn transact(&mut self, index: usize) -> Checked {
        let now_ms = self.now_ms;
        if let Some((mut pending, deadline_ms)) = self.client(index).pending.take() {
            match pending.poll() {
                Err(TryRecvError::Empty) if now_ms < deadline_ms => {
                    self.client(index).pending = Some((pending, deadline_ms))
                }
                Ok(reply) if !(self.is_stormy() && self.one_in(60)) => self.take_reply(index, reply)?,
                _ => self.give_up_waiting(index),
            }
        }
        self.client(index).is_done |= self.healed_ms.is_some() && !self.binds(index);
        if self.client(index).steps.is_empty() {
            self.plan_transaction(index);
        }
        if matches!(self.client(index).steps[0], Op::Vanish) {
            let client = self.client(index);
            client.steps = [if client.has_recovered { Op::ReadOffset } else { Op::Init }].into();
            client.producer = None;
        }
        if !self.client(index).is_done {
            if self.client(index).pending.is_none() {
                self.client(index).pending =
                    self.send_step(index).map(|pending| (pending, now_ms + REQUEST_TIMEOUT_MS));
            }
            self.after(1..=self.profile.produce_interval_ms / 3, Event::Transact(index));
        }
        Ok(())
    }

    /// The last one, after a commit in calm weather, is always left to the timeout.
    fn plan_transaction(&mut self, index: usize) {
        let (partitions, has_recovered) = (self.client(index).partitions.clone(), self.client(index).has_recovered);
        let writes: Vec<_> = (0..self.rng.usize(1..=3)).filter_map(|_| self.rng.choice(&partitions).copied()).collect();
        let offsets = self.offsets_partition().filter(|_| self.rng.bool());
        let mut steps: VecDeque<_> = writes.iter().zip(0..).map(|(&id, number)| Op::Write(id, number)).collect();
        steps.extend(offsets.iter().flat_map(|_| [Op::Enlist, Op::CommitOffset]));
        if self.client(index).protocol == Protocol::V1 {
            writes.iter().chain(&offsets).for_each(|&id| steps.push_front(Op::Add(id)));
        }
        steps.push_back(match self.rng.u8(..8) {
            _ if has_recovered => Op::Vanish,
            0 => Op::Vanish,
            1 | 2 => Op::End(Verdict::Abort),
            _ => Op::End(Verdict::Commit),
        });
        let attempt = self.transactions.attempts.len();
        self.transactions.attempts.push(Attempt::new(index, &writes, offsets.is_some()));
        (self.client(index).steps, self.client(index).attempt) = (steps, attempt);
    }

    fn send_step(&mut self, index: usize) -> Option<Pending> {
        let (state, offsets) = (self.state_partition()?, self.offsets_partition()?);
        let (spare_id, wall_ms, resumes) = (Some(self.new_id() as i64), self.clock(0).wall_ms, self.rng.bool());
        let client = &self.transactions.clients[index];
        let (op, attempt, protocol, current) = (client.steps[0], client.attempt, client.protocol, client.producer);
        let (name, producer) = (client.name.clone(), current.unwrap_or(Producer { id: -1, epoch: -1 }));
        let claim = Claim { transactional_id: name.as_str().into(), protocol };
        let call = |action| {
            let (request, (reply, answer)) =
                (Request { transactional_id: name.as_str().into(), action }, oneshot::channel());
            (state, TxnInput::Call { index: state.index, request, reply }, Pending::Coordinator(answer))
        };
        let (timeout_ms, (reply, outcomes)) = (REQUEST_TIMEOUT_MS * 3 / 4, oneshot::channel());
        let (partition, input, pending) = match op {
            Op::Init => {
                let timeout_ms = self.rng.i32(1_500..=5_000);
                call(Action::Init { timeout_ms, current: current.filter(|_| resumes), spare_id })
            }
            Op::Add(id) => call(Action::Add { producer, partitions: vec![id], protocol }),
            Op::End(verdict) => {
                self.transactions.attempts[attempt].may_commit |= verdict == Verdict::Commit;
                call(Action::End { producer, verdict, protocol, spare_id })
            }
            Op::Write(partition, number) => {
                let sequence = client.sequences.get(&partition).copied().unwrap_or(0);
                let mut batch = BatchBuilder::new(Compression::None)
                    .producer(producer.id, producer.epoch, sequence)
                    .transactional();
                batch.push(wall_ms, None, Some(&label(attempt, number)), &[]);
                let writes = vec![Write { partition, batch: batch.build(), leader_epoch: None }];
                (
                    partition,
                    TxnInput::Write { claim, writes, acks: Acks::All, timeout_ms, reply },
                    Pending::Leader(outcomes),
                )
            }
            Op::Enlist => (
                offsets,
                TxnInput::Enlist { claim, producer, partition: offsets, timeout_ms, reply },
                Pending::Leader(outcomes),
            ),
            Op::CommitOffset | Op::ReadOffset | Op::Vanish => {
                let request = match op {
                    Op::CommitOffset => {
                        let offsets = groups::commit(name, attempt as i64);
                        CommitInTransaction { producer_id: producer.id, producer_epoch: producer.epoch, offsets }.into()
                    }
                    _ => FetchStableOffsets(groups::read(name)).into(),
                };
                let pid = self.find_leader(offsets).filter(|pid| !self.is_paused(*pid))?;
                return Some(Pending::Group(self.ask_groups(pid, None, request)));
            }
        };
        let pid = self.find_leader(partition)?;
        // Long enough to arrive in a later transaction.
        let longest_ms =
            if self.is_stormy() && self.one_in(40) { 3 * REQUEST_TIMEOUT_MS } else { self.profile.network_ms };
        self.after(1..=longest_ms, Event::Step(pid, Step::Input(Input::Transaction(input))));
        Some(pending)
    }

    /// The request may still arrive. Only the second generation is safe to go on with then, which is why it was made.
    fn give_up_waiting(&mut self, index: usize) {
        let aborts = self.one_in(3);
        let client = self.client(index);
        match (client.steps[0], client.protocol) {
            (Op::Init | Op::ReadOffset, _) | (Op::End(_), Protocol::V2) => {}
            (_, Protocol::V1) => client.steps = [Op::Init].into(),
            (_, Protocol::V2) if aborts => client.steps = [Op::End(Verdict::Abort)].into(),
            (Op::CommitOffset, Protocol::V2) => client.steps.push_front(Op::Enlist),
            (_, Protocol::V2) => {}
        }
    }

    fn take_reply(&mut self, index: usize, reply: Result<Reply, ErrorCode>) -> Checked {
        let (is_calm, binds, next_protocol) = (self.healed_ms.is_some(), self.binds(index), self.rng.bool());
        let client = &mut self.transactions.clients[index];
        let (op, attempt) = (client.steps[0], client.attempt);
        tracing::info!(client = index, attempt, error = ?reply.as_ref().err(), "{}", client.describe());
        match (op, reply) {
            (Op::CommitOffset, Err(error)) if error.is_retriable() => client.steps.push_front(Op::Enlist),
            (_, Err(error)) if error.is_retriable() || error == ErrorCode::CONCURRENT_TRANSACTIONS => {}
            (_, Err(error)) => {
                let is_fenced = [ErrorCode::PRODUCER_FENCED, ErrorCode::INVALID_PRODUCER_EPOCH].contains(&error);
                // As in Kafka, a replica that began between a producer's last record and its marker expects sequence 0.
                let is_forgotten = error == ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER
                    && client.protocol == Protocol::V1
                    && matches!(op, Op::Write(id, _)
                        if client.last_written.get(&id).is_some_and(|last| *last < self.ledger.history(id).trim_asked));
                require!(is_fenced || is_forgotten || !binds, "LOST: {} is answered with {error}", client.describe());
                client.producer.take_if(|_| matches!(op, Op::Init));
                client.steps = [Op::Init].into();
            }
            (_, Ok(Reply::Producer(producer))) => {
                client.steps.clear();
                if client.producer.replace(producer) != Some(producer) {
                    client.sequences.clear();
                }
                match op {
                    Op::End(Verdict::Commit) => {
                        client.has_recovered |= is_calm;
                        self.count("transactions committed");
                        return if binds {
                            self.learn_outcome(attempt, Verdict::Commit, "its client was told")
                        } else {
                            Ok(())
                        };
                    }
                    Op::End(Verdict::Abort) => self.count("transactions aborted"),
                    _ => client.protocol = if next_protocol { Protocol::V2 } else { Protocol::V1 },
                }
            }
            (_, Ok(Reply::Offset(offset))) => {
                client.steps.pop_front();
                match op {
                    Op::Write(partition, number) => {
                        *client.sequences.entry(partition).or_default() += 1;
                        client.last_written.insert(partition, offset);
                        return self.place_write(attempt, number, offset);
                    }
                    Op::ReadOffset => {
                        (client.last_offset, client.is_done, client.steps) = (Some(offset), true, [op].into())
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }
}
