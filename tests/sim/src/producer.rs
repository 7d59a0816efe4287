//! An idempotent producer for one partition, which pipelines and retries as stock clients do.

use std::collections::VecDeque;

use taffrail_broker::replica::{Acks, Input, Outcome, Write};
use taffrail_metadata::PartitionId;
use taffrail_protocol::ErrorCode;
use taffrail_protocol::batch::{Batch, BatchBuilder, Compression};
use tokio::sync::oneshot::{self, error::TryRecvError};

use crate::ledger::Identity;
use crate::process::Step;
use crate::world::{Event, Pid, World};
use crate::{Checked, require};

const MAX_IN_FLIGHT: usize = 4;
const REQUEST_TIMEOUT_MS: u64 = 4_000;

pub struct Producer {
    pub partition: PartitionId,
    /// When it last had a batch acknowledged that it had made after the faults ended.
    pub recovered: bool,
    id: i64,
    next_sequence: i32,
    /// Each with the time at which it was made.
    unacknowledged: VecDeque<(Batch, u64)>,
    connection: Option<Connection>,
}

struct Connection {
    pid: Pid,
    /// The answers to come, for the first batches of `unacknowledged`, each with its deadline.
    in_flight: VecDeque<(oneshot::Receiver<Vec<Outcome>>, u64)>,
    last_arrival_ms: u64,
}

impl Producer {
    pub fn new(partition: PartitionId, id: i64) -> Self {
        Self { partition, recovered: false, id, next_sequence: 0, unacknowledged: VecDeque::new(), connection: None }
    }

    pub fn is_done(&self) -> bool {
        self.recovered && self.unacknowledged.is_empty()
    }
}

impl World {
    pub fn produce(&mut self, index: usize) -> Checked {
        self.collect_answers(index)?;
        let idle = self.healed_ms.is_none() && self.now_ms / 4_000 % 3 == index as u64 % 5;
        let producer = &self.producers[index];
        if !idle && !producer.recovered && producer.unacknowledged.len() < MAX_IN_FLIGHT {
            for _ in 0..self.rng.usize(1..=2) {
                self.make_batch(index);
            }
        }
        self.send_batches(index);
        if !self.producers[index].is_done() {
            self.after(1..=self.profile.produce_interval_ms, Event::Produce(index));
        }
        Ok(())
    }

    fn make_batch(&mut self, index: usize) {
        let value = vec![self.rng.u8(..); if self.one_in(40) { 40_000 } else { self.rng.usize(..300) }];
        let (records, wall_ms) = (self.rng.i32(1..=3), self.clock(0).wall_ms);
        let producer = &mut self.producers[index];
        let mut batch = BatchBuilder::new(Compression::None).producer(producer.id, 0, producer.next_sequence);
        (0..records).for_each(|n| batch.push(wall_ms, None, Some(&value[..value.len() >> (4 * n)]), &[]));
        producer.next_sequence += records;
        producer.unacknowledged.push_back((batch.build(), self.now_ms));
    }

    /// Asks any broker, so the answer may be old, or newer than the leader's own. Like stock clients, it passes over
    /// a leader epoch below one that it has seen (KIP-320).
    pub fn find_leader(&mut self, partition: PartitionId) -> Option<Pid> {
        let asked = self.rng.choice(self.processes.keys().copied().collect::<Vec<_>>())?;
        let image = self.running(asked)?.hosted.as_ref()?.image.clone();
        let (state, seen) = (image.partition(partition)?, &mut self.ledger.history(partition).epoch_seen_by_clients);
        *seen = state.leader_epoch.max(*seen);
        let leader = state.leader.filter(|_| state.leader_epoch == *seen)?;
        let pid = image.brokers.get(&leader)?.registration.peer.host.parse().ok()?;
        // One that is still starting takes no connection. It would lose the first requests and take the later ones.
        self.running(pid).map(|_| pid)
    }

    fn send_batches(&mut self, index: usize) {
        let partition = self.producers[index].partition;
        let connection = self.producers[index].connection.take().or_else(|| {
            Some(Connection { pid: self.find_leader(partition)?, in_flight: VecDeque::new(), last_arrival_ms: 0 })
        });
        let Some(mut connection) = connection else { return };
        while connection.in_flight.len() < MAX_IN_FLIGHT
            && let Some((batch, _)) = self.producers[index].unacknowledged.get(connection.in_flight.len())
        {
            let (writes, (reply, answer)) =
                (vec![Write { partition, batch: batch.clone(), leader_epoch: None }], oneshot::channel());
            let input = Input::Write { writes, acks: Acks::All, timeout_ms: REQUEST_TIMEOUT_MS * 3 / 4, reply };
            let arrival_ms = self.now_ms + self.rng.u64(1..=self.profile.network_ms);
            connection.last_arrival_ms = connection.last_arrival_ms.max(arrival_ms);
            self.at(connection.last_arrival_ms, Event::Step(connection.pid, Step::Input(input)));
            connection.in_flight.push_back((answer, self.now_ms + REQUEST_TIMEOUT_MS));
        }
        self.producers[index].connection = Some(connection);
    }

    fn collect_answers(&mut self, index: usize) -> Checked {
        let answers_are_lost = self.is_stormy() && self.one_in(150);
        let producer = &mut self.producers[index];
        let partition = producer.partition;
        let Some(mut connection) = producer.connection.take().filter(|_| !answers_are_lost) else { return Ok(()) };
        while let Some((answer, deadline_ms)) = connection.in_flight.front_mut() {
            let outcome = match answer.try_recv() {
                Ok(outcomes) => outcomes[0],
                Err(TryRecvError::Empty) if self.now_ms < *deadline_ms => break,
                Err(_) => return Ok(()),
            };
            if outcome.error != ErrorCode::NONE {
                return self.refused(index, outcome);
            }
            connection.in_flight.pop_front();
            let producer = &mut self.producers[index];
            let Some((batch, made_ms)) = producer.unacknowledged.pop_front() else { break };
            producer.recovered |= self.healed_ms.is_some_and(|healed_ms| made_ms > healed_ms);
            let epoch = self.newest_leader_epoch(partition);
            self.ledger.committed(partition, outcome.base_offset, Identity::of(&batch.header), epoch)?;
            self.count("batches acknowledged");
        }
        self.producers[index].connection = Some(connection);
        Ok(())
    }

    fn refused(&mut self, index: usize, outcome: Outcome) -> Checked {
        let (partition, error) = (self.producers[index].partition, outcome.error);
        require!(outcome.base_offset == -1, "{partition} refused a write with {error}, and gave it an offset");
        if !error.is_retriable() {
            // This was the producer's oldest batch, so all before it were acknowledged.
            require!(
                self.ledger.history(partition).forfeit.is_some(),
                "LOST: {partition} answers a producer's next batch with {error}"
            );
            self.producers[index] = Producer::new(partition, self.new_id() as i64);
        }
        Ok(())
    }
}
