//! A volume on a simulated disk, driven at random beside its model. Jobs are begun, run and finished at separate steps.

use std::ops::ControlFlow;
use std::sync::Arc;

use fastrand::Rng;
use taffrail_log::{
    Chore, ChoreKind, ChoreOutcome, LogConfig, Result, SimDisk, SyncJob, SyncOutcome, Volume, VolumeOptions,
};
use uuid::Uuid;

use super::history::History;
use super::random;
use crate::support::{START_MS, id, stamped};

const LOGS: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Faults {
    /// Only the halt that the test plans itself.
    NoRestarts,
    BetweenSteps,
    All,
}

#[derive(Default)]
struct Model {
    current: History,
    /// Other states that a crash may leave: from before a deletion that is not yet durable, or a call that it cut short.
    others: Vec<History>,
    epoch: i32,
}

pub struct World {
    pub disk: SimDisk,
    rng: Rng,
    faults: Faults,
    options: VolumeOptions,
    configs: Vec<Arc<LogConfig>>,
    now_ms: i64,
    volume: Option<Volume>,
    models: [Model; LOGS],
    round: Option<SyncJob>,
    round_outcome: Option<SyncOutcome>,
    /// For each log, the offset that a sync has been asked for.
    awaited: [Option<i64>; LOGS],
    chores: Vec<Chore>,
    chore_outcomes: Vec<ChoreOutcome>,
    is_full: bool,
    was_full: bool,
}

impl World {
    pub fn new(seed: u64, faults: Faults) -> Self {
        let mut rng = Rng::with_seed(seed);
        let options = random::options(&mut rng);
        Self {
            disk: SimDisk::new(seed),
            configs: (0..LOGS).map(|number| Arc::new(random::config(&mut rng, number))).collect(),
            rng,
            faults,
            options,
            now_ms: START_MS,
            volume: None,
            models: Default::default(),
            round: None,
            round_outcome: None,
            awaited: [None; LOGS],
            chores: Vec::new(),
            chore_outcomes: Vec::new(),
            is_full: false,
            was_full: false,
        }
    }

    pub fn run(&mut self, steps: usize) {
        self.open(None);
        for _ in 0..steps {
            match self.step() {
                Err(_) if self.disk.is_halted() => {}
                Err(error) if error.is_recoverable() => assert!(self.was_full && error.is_disk_full(), "{error}"),
                Err(error) => {
                    assert!(error.to_string().contains("simulated sync failure"), "{error}");
                    self.crash();
                }
                Ok(()) => {}
            }
            if self.disk.is_halted() {
                self.crash();
            }
            self.observe();
        }
        self.disk.cut_power();
        self.open(None);
    }

    fn volume(&mut self) -> &mut Volume {
        self.volume.as_mut().unwrap()
    }

    fn step(&mut self) -> Result<()> {
        let number = self.rng.usize(..LOGS);
        match self.rng.u32(..200) {
            0..55 => self.append(number)?,
            55..70 => self.request_sync(number),
            70..110 => self.advance_round()?,
            110..150 => self.advance_chores()?,
            150..168 => self.commit(number),
            168..178 => self.now_ms += [600, 600, 6000, 31_000][self.rng.usize(..4)],
            178..182 => self.truncate(number)?,
            182..184 => self.advance_start(number),
            184 => self.reset(number)?,
            185 => self.delete(number)?,
            186..189 => self.check(number),
            189 => self.volume().set_scrub_interval_ms(5000),
            _ if self.faults == Faults::NoRestarts => {}
            190 => self.close(),
            191..193 => self.crash(),
            _ if self.faults == Faults::All => self.plan_fault(),
            _ => {}
        }
        Ok(())
    }

    fn plan_fault(&mut self) {
        match self.rng.u8(..6) {
            _ if self.is_full => self.make_room(),
            0..3 => self.disk.halt_after(self.rng.u64(..25)),
            3 => self.disk.fail_sync_after(self.rng.u64(..6)),
            4 => {
                self.disk.set_capacity(Some(self.disk.used_bytes() + self.rng.u64(..1500)));
                (self.is_full, self.was_full) = (true, true);
            }
            _ => self.disk.evict_cache(),
        }
    }

    fn make_room(&mut self) {
        self.disk.set_capacity(None);
        self.is_full = false;
    }

    fn append(&mut self, number: usize) -> Result<()> {
        let mut longer = self.models[number].current.clone();
        let old_count = longer.batches.len();
        for _ in 0..self.rng.u8(1..4) {
            self.models[number].epoch += i32::from(self.rng.u8(..8) == 0);
            let gap = if self.rng.u8(..10) == 0 { self.rng.i64(1..300) } else { 0 };
            let batch = stamped(
                random::batch(&mut self.rng, &longer, self.now_ms),
                longer.end_offset + gap,
                self.models[number].epoch,
            );
            longer.append(&[batch]);
        }
        let now_ms = self.now_ms;
        let result = self.volume().append(id(number as i32), &longer.batches[old_count..], now_ms);
        self.settle(number, longer, &result);
        if self.rng.u8(..3) > 0 {
            self.request_sync(number);
        }
        result
    }

    /// Takes the new state if the call worked, and allows it if the call was cut short.
    fn settle(&mut self, number: usize, new: History, result: &Result<()>) {
        match result {
            Ok(()) => self.models[number].current = new,
            Err(error) if error.is_recoverable() => {}
            Err(_) => self.models[number].others.push(new),
        }
    }

    fn request_sync(&mut self, number: usize) {
        self.volume().request_sync(id(number as i32));
        let history = &self.models[number].current;
        self.awaited[number] =
            Some(history.end_offset).filter(|&end_offset| end_offset > history.synced_offset).or(self.awaited[number]);
    }

    fn advance_round(&mut self) -> Result<()> {
        if let Some(job) = self.round.take() {
            self.round_outcome = Some(job.run());
        } else if let Some(outcome) = self.round_outcome.take() {
            for id in self.volume().finish_sync(outcome)? {
                let synced_offset = self.volume().log(id).unwrap().synced_offset();
                self.awaited[id.partition as usize].take_if(|awaited| *awaited <= synced_offset);
            }
        } else {
            self.round = self.volume().begin_sync();
            let is_stopped = self.round.is_none() && self.volume().truncate(id(0), i64::MAX, 0).is_err();
            assert!(self.round.is_some() || is_stopped || self.awaited == [None; LOGS], "a sync was never announced");
        }
        Ok(())
    }

    fn advance_chores(&mut self) -> Result<()> {
        let now_ms = self.now_ms;
        if let Some(chore) = self.volume().next_chore(now_ms) {
            self.chores.push(chore);
        }
        if !self.chores.is_empty() && self.rng.u8(..4) > 0 {
            let chore = self.chores.swap_remove(self.rng.usize(..self.chores.len()));
            // In the middle of a compaction or a scrub, the owner goes on working.
            let mut meanwhile = Ok(());
            let outcome = chore.run(&mut |_| {
                let number = self.rng.usize(2..LOGS);
                match self.rng.u8(..150) {
                    _ if meanwhile.is_err() || self.disk.is_halted() => {}
                    0 => return ControlFlow::Break(()),
                    1 => meanwhile = self.truncate(number),
                    2 => meanwhile = self.delete(number),
                    3 => self.advance_start(number),
                    4..10 => meanwhile = self.append(number),
                    _ => {}
                }
                ControlFlow::Continue(())
            });
            self.chore_outcomes.push(outcome);
            meanwhile?;
        }
        if !self.chore_outcomes.is_empty() && self.rng.u8(..4) > 0 {
            let outcome = self.chore_outcomes.swap_remove(self.rng.usize(..self.chore_outcomes.len()));
            let is_retention = outcome.kind() == ChoreKind::Retention;
            for id in self.volume().finish_chore(outcome)?.into_iter().filter(|_| is_retention) {
                let start_offset = self.volume().log(id).unwrap().start_offset();
                let history = &mut self.models[id.partition as usize].current;
                assert!(self.configs[id.partition as usize].delete && start_offset <= history.committed_offset);
                history.start_offset = start_offset;
            }
        }
        Ok(())
    }

    fn commit(&mut self, number: usize) {
        let history = &mut self.models[number].current;
        let Some(batch) = history.batches.iter().rev().take(self.rng.usize(1..4)).next_back() else { return };
        history.committed_offset = history.committed_offset.max(batch.header.next_offset());
        let offset = history.committed_offset;
        self.volume().set_high_watermark(id(number as i32), offset);
        let bound = offset - self.rng.i64(0..20);
        self.volume().set_tombstone_bound(id(number as i32), bound);
    }

    fn truncate(&mut self, number: usize) -> Result<()> {
        let history = &self.models[number].current;
        let lowest = match self.rng.u8(..5) {
            0 if !self.configs[number].compact => 0,
            1 if !self.configs[number].compact => history.start_offset,
            _ => history.committed_offset,
        };
        if lowest >= history.end_offset {
            return Ok(());
        }
        let (offset, mut shorter, now_ms) = (self.rng.i64(lowest..history.end_offset), history.clone(), self.now_ms);
        shorter.truncate(offset);
        shorter.has_lost_producers |= self.was_full;
        // Cut short, it may leave any length in between.
        let partly = History {
            synced_offset: history.synced_offset.min(shorter.end_offset),
            durable_start_offset: history.durable_start_offset.min(shorter.start_offset),
            has_lost_producers: shorter.has_lost_producers,
            ..history.clone()
        };
        let result = self.volume().truncate(id(number as i32), offset, now_ms);
        self.settle(number, shorter, &result);
        match &result {
            Ok(()) => self.awaited[number] = None,
            Err(error) if !error.is_recoverable() => self.models[number].current = partly,
            Err(_) => {}
        }
        result
    }

    fn advance_start(&mut self, number: usize) {
        let history = &mut self.models[number].current;
        let offset = self.rng.i64(history.start_offset..=history.committed_offset);
        history.start_offset = offset;
        self.volume().advance_start(id(number as i32), offset);
    }

    fn reset(&mut self, number: usize) -> Result<()> {
        let (offset, now_ms) = ([0, 0, 5, 500][self.rng.usize(..4)], self.now_ms);
        if self.rng.bool() {
            self.volume().drop_set_aside(id(number as i32));
        }
        let result = match offset == 0 && self.rng.bool() {
            true => self.volume().set_aside(id(number as i32), now_ms),
            false => self.volume().reset(id(number as i32), offset, 0),
        };
        let model = &mut self.models[number];
        model.others.push(std::mem::take(&mut model.current));
        self.awaited[number] = None;
        self.settle(number, History::starting_at(offset), &result);
        result
    }

    fn delete(&mut self, number: usize) -> Result<()> {
        let (id, config) = (id(number as i32), self.configs[number].clone());
        self.volume().delete(id)?;
        self.volume().ensure(id, config);
        let model = &mut self.models[number];
        model.others.push(std::mem::take(&mut model.current));
        self.awaited[number] = None;
        Ok(())
    }

    /// Takes the volume at its word: what it calls durable, no later crash may undo.
    fn observe(&mut self) {
        let volume = self.volume.as_ref().unwrap();
        for (id, model) in (0..).map(id).zip(&mut self.models) {
            let (log, history) = (volume.log(id).unwrap(), &mut model.current);
            assert_eq!((log.start_offset(), log.end_offset()), (history.start_offset, history.end_offset));
            assert_eq!(log.damage(), None);
            assert!((history.synced_offset..=history.end_offset).contains(&log.synced_offset()));
            assert!((history.durable_start_offset..=history.start_offset).contains(&log.durable_start_offset()));
            (history.synced_offset, history.durable_start_offset) = (log.synced_offset(), log.durable_start_offset());
            if !volume.is_deletion_pending(id) || history.synced_offset > 0 {
                model.others.clear();
            }
        }
    }

    fn check(&mut self, number: usize) {
        // Reading may rebuild an index, which must not use up a planned halt.
        let halt = self.disk.cancel_halt();
        let log = self.volume.as_ref().unwrap().log(id(number as i32)).unwrap();
        self.models[number].current.check(log, self.configs[number].compact, &mut self.rng);
        halt.into_iter().for_each(|steps| self.disk.halt_after(steps));
    }

    fn close(&mut self) {
        let token = Uuid::from_u128(self.rng.u128(..));
        let closed = self.volume.take().unwrap().close(token);
        if closed.is_ok() {
            self.expect_everything();
        }
        self.stop_machine();
        self.open(closed.ok().map(|()| token));
    }

    fn expect_everything(&mut self) {
        for Model { current, others, .. } in &mut self.models {
            current.end_at(current.end_offset);
            others.clear();
        }
    }

    fn crash(&mut self) {
        self.stop_machine();
        self.open(None);
    }

    fn stop_machine(&mut self) {
        if self.rng.u8(..3) == 0 { self.disk.crash_process() } else { self.disk.cut_power() }
    }

    /// Opens the volume, crashing on the way at times, and finds out which of the allowed states each log is in.
    fn open(&mut self, mut token: Option<Uuid>) {
        (self.volume, self.round, self.round_outcome, self.awaited) = (None, None, None, [None; LOGS]);
        self.chores.clear();
        self.chore_outcomes.clear();
        self.make_room();
        let (mut volume, recovery) = loop {
            let is_faulty = self.faults == Faults::All && self.rng.u8(..3) == 0;
            if is_faulty {
                if self.rng.bool() {
                    self.disk.halt_after(self.rng.u64(..40))
                } else {
                    self.disk.fail_sync_after(self.rng.u64(..12))
                }
            }
            match Volume::open_with(Arc::new(self.disk.clone()), "/volume", self.options.clone(), self.now_ms) {
                Ok(opened) if !is_faulty && !self.disk.is_halted() => break opened,
                Err(error) => assert!(is_faulty || self.disk.is_halted(), "{error}"),
                Ok(_) => {}
            }
            token = None;
            self.stop_machine();
        };
        assert_eq!(recovery.damaged, []);
        assert!(token.is_none() || recovery.shutdown_token == token);
        let halt = self.disk.cancel_halt();
        for (number, model) in self.models.iter_mut().enumerate() {
            let config = &self.configs[number];
            volume.ensure(id(number as i32), config.clone());
            let log = volume.log(id(number as i32)).unwrap();
            let mut allowed = std::iter::once(&model.current).chain(&model.others);
            let Some(history) = allowed.find_map(|history| history.recovered_as(log, config.compact)) else {
                let History { durable_start_offset, start_offset, synced_offset, end_offset, .. } = model.current;
                let found = log.start_offset()..log.end_offset();
                panic!(
                    "log {number} has {found:?}, wrong records or both; it should start in \
                     {durable_start_offset}..={start_offset} and end in {synced_offset}..={end_offset}"
                );
            };
            (model.current, model.others) = (history, Vec::new());
            model.current.check(log, config.compact, &mut self.rng);
        }
        halt.into_iter().for_each(|steps| self.disk.halt_after(steps));
        self.volume = Some(volume);
    }
}
