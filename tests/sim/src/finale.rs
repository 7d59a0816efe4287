//! Once the faults have ended: every partition must take writes again, and every replica hold the whole history.

use std::collections::BTreeMap;

use taffrail_metadata::{BrokerId, Harm, PartitionId, proposals};

use crate::ledger::Identity;
use crate::process::Process;
use crate::readers::read_batches;
use crate::world::{Event, World};
use crate::{Checked, Violation, require};

/// Pauses and stalls may run on for 20 s, and rule 19 may wait for 30.
const RECOVERY_LIMIT_MS: u64 = 120_000;

impl World {
    /// Where too many copies are gone or damaged, only a person may choose to go on. Anywhere else nobody helps.
    pub fn ask_a_person(&mut self) {
        for (id, partition) in self.image().partitions() {
            let answered = |broker: &BrokerId| {
                self.ledger.was_damaged(*broker) || partition.log_ends.iter().any(|end| end.broker == *broker)
            };
            let waits = partition.leader.is_none() && partition.replicas.iter().all(answered) && self.all_running();
            if waits && self.ledger.history(id).forfeit.is_some() {
                self.count("unclean elections asked for");
                self.administer(move |image| proposals::elect_unclean(image, id));
            }
        }
    }

    fn all_running(&self) -> bool {
        let image = self.image();
        let is_active =
            |process: &Process| process.running.as_ref().is_some_and(|running| running.me.is_active(&image));
        self.processes.len() == self.machines.len() && self.processes.values().all(is_active)
    }

    pub fn finale(&mut self) -> Checked {
        let image = self.image();
        self.ask_a_person();
        if let Some(waiting_for) =
            self.unsettled_replicas().or_else(|| self.unsettled_clients()).or_else(|| self.unsettled_transactions())
        {
            require!(self.now_ms < self.healed_ms.unwrap_or(0) + RECOVERY_LIMIT_MS, "STUCK: {waiting_for}");
            self.after(1_000..=1_000, Event::Finale);
            return Ok(());
        }
        for (id, partition) in image.partitions() {
            if self.has_only_a_damaged_copy(id) {
                self.count("partitions whose only copy is damaged");
                continue;
            }
            self.check_replicas(id, &partition.replicas)?;
            let verdict = self.ledger.history(id).forfeit.unwrap_or("partitions checked whole");
            self.count(verdict);
        }
        self.check_transactions()?;
        self.finished = true;
        Ok(())
    }

    pub fn unsettled_replicas(&mut self) -> Option<String> {
        let image = self.image();
        if !self.all_running() {
            return Some("not every broker has one active process".into());
        }
        if !image.deletions.is_empty() {
            return Some(format!("deletions are pending: {:?}", image.deletions));
        }
        for (id, partition) in image.partitions() {
            if self.has_only_a_damaged_copy(id) {
                continue;
            }
            if let Some(broker) = partition.replicas.iter().find(|broker| self.shows_damage(**broker, id)) {
                return Some(format!("the damage to {id} on broker {broker} is not repaired"));
            }
            if partition.isr.len() < partition.replicas.len() || partition.reassignment.is_some() {
                return Some(format!("{id} is {partition:?}"));
            }
            let positions: Option<Vec<_>> =
                partition.replicas.iter().map(|b| Some(self.view(*b, id)?.position())).collect();
            let end = positions.iter().flatten().map(|position| position.end_offset).max();
            let may_hang = !self.keeps_transactions(id);
            let settled = |p: &taffrail_broker::replica::Position| {
                (may_hang || p.last_stable_offset == p.high_watermark)
                    && (Some(p.high_watermark), p.leader_epoch) == (end, partition.leader_epoch)
            };
            if !positions.as_ref().is_some_and(|positions| positions.iter().all(settled)) {
                return Some(format!("the replicas of {id} are at {positions:?}"));
            }
        }
        None
    }

    fn unsettled_clients(&mut self) -> Option<String> {
        let producing = self.producers.iter().filter(|producer| !producer.is_done()).map(|producer| producer.partition);
        let waiting: Vec<_> = producing.chain(self.offsets_partition().filter(|_| !self.commits.is_done())).collect();
        waiting
            .into_iter()
            .find(|id| !self.has_only_a_damaged_copy(*id))
            .map(|id| format!("{id} does not serve its clients"))
    }

    fn shows_damage(&mut self, broker: BrokerId, id: PartitionId) -> bool {
        let view = self.view(broker, id).filter(|_| self.ledger.was_damaged(broker));
        view.is_some_and(|view| read_batches(&view, 0, view.position().end_offset).1.is_some())
    }

    /// Its leader serves what it can, and no follower can copy past the damage until a person deletes those records.
    fn has_only_a_damaged_copy(&mut self, id: PartitionId) -> bool {
        let alone = self
            .image()
            .partition(id)
            .and_then(|state| state.leader.filter(|leader| !state.can_spare(*leader, Harm::Blemished, &self.image())));
        self.ledger.history(id).forfeit.is_some() && alone.is_some_and(|leader| self.shows_damage(leader, id))
    }

    pub fn view(
        &mut self,
        broker: BrokerId,
        id: PartitionId,
    ) -> Option<std::sync::Arc<taffrail_broker::replica::View>> {
        let pid = self.machine(broker).process?;
        self.running(pid)?.hosted.as_ref()?.view(id).cloned()
    }

    fn check_replicas(&mut self, id: PartitionId, replicas: &[BrokerId]) -> Checked {
        let mut agreed: BTreeMap<i64, Identity> = BTreeMap::new();
        for &broker in replicas {
            let view = self.view(broker, id).ok_or_else(|| Violation(format!("broker {broker} does not host {id}")))?;
            let position = view.position();
            let (batches, fault) = read_batches(&view, position.start_offset, position.end_offset);
            require!(fault.is_none(), "broker {broker} cannot read {id}: {fault:?}");
            let mut next_offset = position.start_offset;
            for batch in &batches {
                let (offset, identity) = (batch.header.base_offset(), Identity::of(&batch.header));
                require!(
                    offset <= next_offset || self.is_internal(id),
                    "LOST: broker {broker} has nothing of {id} from {next_offset} to {offset}"
                );
                require!(
                    *agreed.entry(offset).or_insert(identity) == identity,
                    "the replicas of {id} differ at {offset}"
                );
                self.ledger.committed(id, offset, identity, position.leader_epoch)?;
                next_offset = batch.header.next_offset();
            }
            let history = self.ledger.history(id);
            if history.forfeit.is_none() {
                let promised = history.batches.last_key_value().map_or(0, |(at, last)| at + i64::from(last.records));
                require!(next_offset >= promised, "LOST: broker {broker} has {id} up to {next_offset}, not {promised}");
                let (start, allowed) = (position.start_offset, history.trimmed..=history.trim_asked);
                require!(start <= *allowed.end(), "LOST: broker {broker} starts {id} at {start}, not in {allowed:?}");
                require!(
                    !position.leads() || start >= *allowed.start(),
                    "deleted records of {id} are back: it starts at {start}"
                );
            }
        }
        Ok(())
    }
}
