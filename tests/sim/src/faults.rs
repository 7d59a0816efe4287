//! What goes wrong. Each seed draws its own mix, since a fault that is always there hides what the others would find.

use std::time::Duration;

use taffrail_metadata::BrokerId;
use taffrail_store::{Link, SwapFault};

use crate::ledger::Loss;
use crate::machine::Drive;
use crate::network::Block;
use crate::process::Step;
use crate::world::{Event, World};

type Injection = fn(&mut World, BrokerId);

const KINDS: &[(&str, Injection)] = &[
    ("process crashes", World::crash),
    ("crashes of all processes", |world, _| world.brokers().for_each(|broker| world.crash(broker))),
    ("crashes in the middle of a disk operation", World::halt_disk),
    ("power cuts", World::power_failure),
    ("power cuts on all machines", |world, _| world.brokers().for_each(|broker| world.power_failure(broker))),
    ("SIGTERMs", World::sigterm),
    ("failed syncs", World::fail_sync),
    ("stalled disks", World::stall_disk),
    ("evictions of the page cache", |world, broker| world.machine(broker).drive.disk.evict_cache()),
    ("one-way partitions", World::block_one_way),
    ("machines cut off", World::isolate),
    ("reset connections", |world, _| world.reset_a_connection()),
    ("pauses", World::pause),
    ("clock jumps", |world, broker| world.machine(broker).wall_skew_ms = world.rng.i64(-3_600_000..3_600_000)),
    ("swaps with an unknown outcome", World::spoil_swap),
    ("stale watches", World::delay_watch),
    ("store outages for one broker", World::cut_store),
    ("store outages for all", |world, _| world.brokers().for_each(|broker| world.cut_store(broker))),
    ("full disks", World::fill_disk),
    ("damaged segments", World::damage),
    ("wiped volumes", World::wipe),
    ("volumes backed up or rolled back", World::roll_back),
    ("second processes with one id", World::start_twin),
    ("reassignments", |world, _| world.reassign()),
    ("changes of min ISR, durability or flushing", |world, _| world.reconfigure()),
    ("preferred elections", |world, _| world.elect_preferred()),
    ("deletions of records", |world, _| world.trim()),
];

pub struct Profile {
    pub brokers: u32,
    pub max_lag_ms: u64,
    /// The longest that each usually takes.
    pub network_ms: u64,
    pub sync_ms: u64,
    pub store_latency_ms: u64,
    pub produce_interval_ms: u64,
    pub has_transactions: bool,
    pub faults_end_ms: u64,
    fault_interval_ms: u64,
    /// Whether it destroys a volume before the last one has been made up for.
    is_reckless: bool,
    kinds: Vec<usize>,
}

impl Profile {
    /// No random faults, and no clients but the script's.
    pub fn calm() -> Self {
        Self {
            brokers: 3,
            max_lag_ms: 10_000,
            network_ms: 10,
            sync_ms: 10,
            store_latency_ms: 10,
            produce_interval_ms: 0,
            has_transactions: false,
            faults_end_ms: 0,
            fault_interval_ms: 0,
            is_reckless: false,
            kinds: Vec::new(),
        }
    }

    pub fn is_calm(&self) -> bool {
        self.kinds.is_empty()
    }

    pub fn random(rng: &mut fastrand::Rng) -> Self {
        let mut kinds: Vec<usize> = (0..KINDS.len()).collect();
        rng.shuffle(&mut kinds);
        kinds.truncate(rng.usize(2..=KINDS.len() / 2));
        let mut pick = |options: &[u64]| options[rng.usize(..options.len())];
        Self {
            brokers: pick(&[3, 3, 3, 4, 5]) as u32,
            max_lag_ms: pick(&[500, 2_000, 10_000]),
            network_ms: pick(&[2, 20, 80]),
            sync_ms: pick(&[2, 30, 150]),
            store_latency_ms: pick(&[4, 40, 300]),
            produce_interval_ms: pick(&[150, 400]),
            has_transactions: pick(&[0, 1]) == 1,
            // Most bugs take few faults, and short histories try more mixes. The long ones outlast every timeout.
            faults_end_ms: pick(&[6_000, 6_000, 9_000, 9_000, 14_000, 14_000, 24_000, 60_000]),
            fault_interval_ms: pick(&[700, 2_000, 5_000]),
            is_reckless: pick(&[0, 0, 0, 0, 0, 1]) == 1,
            kinds,
        }
    }
}

/// A fault that lasts.
#[derive(Clone, Copy)]
pub enum Fault {
    Block(BrokerId, BrokerId),
    Store(BrokerId),
    FullDisk(BrokerId),
}

impl World {
    pub fn inject(&mut self) {
        if self.healed_ms.is_some() {
            return;
        }
        if !self.image().topics.is_empty() {
            let (name, injection) = KINDS[self.profile.kinds[self.rng.usize(..self.profile.kinds.len())]];
            let broker = self.rng.i32(self.brokers());
            tracing::info!(broker, "FAULT: {name}");
            self.count(name);
            injection(self, broker);
        }
        // Bursts, since most bugs need a second fault while the first is being handled.
        let longest_ms = if self.one_in(3) { 150 } else { self.profile.fault_interval_ms };
        self.after(0..=longest_ms, Event::Inject);
    }

    /// Whether the odd lost answer, slow packet or slow restart is still thrown in.
    pub fn is_stormy(&self) -> bool {
        self.healed_ms.is_none() && !self.profile.is_calm()
    }

    fn duration_ms(&mut self) -> u64 {
        let longest_ms = if self.one_in(2) { 20_000 } else { 2_000 };
        self.rng.u64(10..longest_ms)
    }

    fn for_a_while(&mut self, fault: Fault) {
        let until_ms = self.now_ms + self.duration_ms();
        self.at(until_ms, Event::Undo(fault));
    }

    pub fn undo(&mut self, fault: Fault) {
        match fault {
            Fault::Block(from, to) => _ = self.network.blocks.remove(&(from, to)),
            Fault::FullDisk(broker) => self.machine(broker).drive.disk.set_capacity(None),
            Fault::Store(broker) => self.set_store_link(broker, Link::Up),
        }
    }

    pub fn heal(&mut self) {
        tracing::info!("the faults end");
        self.healed_ms = Some(self.now_ms);
        self.network.blocks.clear();
        for broker in self.brokers() {
            self.set_store_link(broker, Link::Up);
            let disk = &self.machine(broker).drive.disk;
            disk.cancel_halt();
            disk.set_capacity(None);
        }
        self.after(1_000..=1_000, Event::Finale);
    }

    fn lose(&mut self, broker: BrokerId, loss: Loss) {
        // A registration that is on its way may be one that knows nothing of the loss.
        let image = self.image();
        let epoch = image.last_broker_epoch + self.machines.len() as i64 * i64::from(self.is_starting(broker));
        let earlier = self.ledger.losses.get(&broker).copied().unwrap_or((loss, epoch));
        self.ledger.losses.insert(broker, (loss.max(earlier.0), epoch.max(earlier.1)));
        self.ledger.review(&image);
    }

    fn is_starting(&self, broker: BrokerId) -> bool {
        self.processes.values().any(|process| process.broker == broker && process.running.is_none())
    }

    /// Mostly one at a time: beyond that, few promises are left to check.
    fn may_destroy(&mut self, broker: BrokerId) -> bool {
        self.ledger.losses.iter().all(|(other, (loss, _))| *other == broker || *loss < Loss::Anything)
            || (self.profile.is_reckless && self.one_in(3))
    }

    pub fn crash(&mut self, broker: BrokerId) {
        if let Some(pid) = self.machine(broker).process {
            self.kill(pid);
        }
    }

    pub fn cut_power(&mut self, broker: BrokerId) {
        self.machine(broker).drive.disk.cut_power();
        self.lose(broker, Loss::Unsynced);
    }

    pub fn power_failure(&mut self, broker: BrokerId) {
        self.lose(broker, Loss::Unsynced);
        self.machine(broker).powered = false;
        self.crash(broker);
        self.cut_power(broker);
    }

    pub fn sigterm(&mut self, broker: BrokerId) {
        if let Some(pid) = self.machine(broker).process {
            self.after(0..=0, Event::Step(pid, Step::Terminate));
        }
    }

    fn halt_disk(&mut self, broker: BrokerId) {
        let (steps, machine) = (self.rng.u64(..60), &self.machines[broker as usize]);
        machine.drive.disk.halt_after(steps);
    }

    fn fail_sync(&mut self, broker: BrokerId) {
        let (syncs, machine) = (self.rng.u64(..10), &self.machines[broker as usize]);
        machine.drive.disk.fail_sync_after(syncs);
    }

    fn fill_disk(&mut self, broker: BrokerId) {
        let (room_bytes, disk) = (self.rng.u64(..20_000), &self.machines[broker as usize].drive.disk);
        disk.set_capacity(Some(disk.used_bytes() + room_bytes));
        self.for_a_while(Fault::FullDisk(broker));
    }

    /// Flips a byte in any batch. Only once in a history: damage lasts until a scrub comes by.
    fn damage(&mut self, broker: BrokerId) {
        let drive = self.machine(broker).drive.clone();
        let mut segments = drive.paths();
        segments.retain(|path| path.extension().is_some_and(|extension| extension == "log"));
        if self.ledger.damaged.is_empty()
            && self.ledger.losses.is_empty()
            && let Some(segment) = self.rng.choice(segments)
            && let Some(batch) = self.rng.choice(drive.batches_in(&segment))
            // Its length, or else anything from the magic byte on: nothing can check an offset or an epoch by itself.
            && let Some(byte) = self.rng.choice([8..12, 16..61, 16..61, 61..batch.end - batch.start])
            && !byte.is_empty()
            && drive.disk.corrupt(&segment, batch.start + self.rng.u64(byte)).is_ok()
        {
            tracing::info!(?segment, "damaged");
            self.ledger.damaged.insert(broker);
            self.ledger.losses.insert(broker, (Loss::Anything, i64::MAX));
            self.ledger.review(&self.image());
        }
    }

    fn stall_disk(&mut self, broker: BrokerId) {
        self.machine(broker).disk_stalled_until_ms = self.now_ms + self.duration_ms();
    }

    fn block(&mut self, from: BrokerId, to: BrokerId, block: Block, until_ms: u64) {
        self.network.blocks.insert((from, to), block);
        self.at(until_ms, Event::Undo(Fault::Block(from, to)));
    }

    fn block_one_way(&mut self, from: BrokerId) {
        let (to, block) = (self.rng.i32(self.brokers()), if self.one_in(3) { Block::Reject } else { Block::Drop });
        let until_ms = self.now_ms + self.duration_ms();
        self.block(from, to, block, until_ms);
    }

    fn isolate(&mut self, broker: BrokerId) {
        let until_ms = self.now_ms + self.duration_ms();
        for other in self.brokers() {
            self.block(broker, other, Block::Drop, until_ms);
            self.block(other, broker, Block::Drop, until_ms);
        }
        if self.rng.bool() {
            self.set_store_link(broker, Link::Silent);
            self.at(until_ms, Event::Undo(Fault::Store(broker)));
        }
    }

    fn pause(&mut self, broker: BrokerId) {
        let duration_ms = self.duration_ms();
        self.pause_for(broker, duration_ms);
    }

    pub fn pause_for(&mut self, broker: BrokerId, duration_ms: u64) {
        let until_ms = self.now_ms + duration_ms;
        let Some(pid) = self.machine(broker).process else { return };
        self.processes.entry(pid).and_modify(|process| process.paused_until_ms = process.paused_until_ms.max(until_ms));
        self.at(until_ms, Event::Step(pid, Step::Resume));
        // The store's tasks cannot be frozen, but they can be kept from doing anything.
        self.set_store_link(broker, Link::Silent);
        self.at(until_ms, Event::Undo(Fault::Store(broker)));
    }

    fn set_store_link(&mut self, broker: BrokerId, link: Link) {
        self.machine(broker).store_link = link;
        self.processes.values().filter(|process| process.broker == broker).for_each(|p| p.store.set_link(link));
        if link == Link::Up {
            self.processes.values().filter(|p| p.broker == broker).for_each(|p| p.store.set_watch_lag(Duration::ZERO));
        }
    }

    fn cut_store(&mut self, broker: BrokerId) {
        let link = [Link::Silent, Link::Refusing, Link::ReadOnly][self.rng.usize(..3)];
        self.set_store_link(broker, link);
        self.for_a_while(Fault::Store(broker));
    }

    fn delay_watch(&mut self, broker: BrokerId) {
        let lag = Duration::from_millis(self.duration_ms());
        self.processes.values().filter(|process| process.broker == broker).for_each(|p| p.store.set_watch_lag(lag));
        self.for_a_while(Fault::Store(broker));
    }

    fn spoil_swap(&mut self, broker: BrokerId) {
        let late = SwapFault::Late(Duration::from_millis(self.duration_ms() / 10));
        let fault = [SwapFault::RequestLost, SwapFault::AnswerLost, late, late][self.rng.usize(..4)];
        self.processes.values().filter(|process| process.broker == broker).for_each(|p| p.store.spoil_next_swap(fault));
    }

    fn replace_drive(&mut self, broker: BrokerId, drive: Drive) {
        self.lose(broker, Loss::Anything);
        self.machine(broker).drive = drive;
    }

    fn wipe(&mut self, broker: BrokerId) {
        if self.may_destroy(broker) {
            self.lose_volume(broker);
        }
    }

    pub fn lose_volume(&mut self, broker: BrokerId) {
        let blank = Drive::blank(&mut self.rng);
        self.replace_drive(broker, blank);
        self.crash(broker);
    }

    /// The snapshot is of a stopped or a running broker, and is restored only after another process has served.
    /// Restoring within one process's life onto the same claim leaves no trace that anything could go by.
    fn roll_back(&mut self, broker: BrokerId) {
        let (seed, may_destroy) = (self.rng.u64(..), self.may_destroy(broker));
        let last = self.image().brokers.get(&broker).map(|known| known.registration.incarnation).unwrap_or_default();
        let may_destroy = may_destroy && !self.is_starting(broker);
        let machine = self.machine(broker);
        match machine.backup.take_if(|backup| may_destroy && !backup.incarnations.contains(&last)) {
            Some(backup) => self.replace_drive(broker, backup),
            None if machine.backup.is_none() => machine.backup = machine.drive.snapshot(seed).ok(),
            None => {}
        }
        if self.rng.bool() { self.crash(broker) } else { self.sigterm_or_replace(broker) }
    }

    fn sigterm_or_replace(&mut self, broker: BrokerId) {
        let machine = &self.machines[broker as usize];
        let same_drive =
            |pid| self.processes.get(&pid).is_some_and(|p| std::sync::Arc::ptr_eq(&p.drive.copy, &machine.drive.copy));
        if machine.process.is_some_and(same_drive) { self.sigterm(broker) } else { self.crash(broker) }
    }

    /// As when a pod is force-deleted from a node that was only cut off, and comes back on a new volume.
    fn start_twin(&mut self, broker: BrokerId) {
        if self.may_destroy(broker) && !self.is_starting(broker) {
            let blank = Drive::blank(&mut self.rng);
            self.replace_drive(broker, blank);
            self.machine(broker).process = None;
            self.after(0..=0, Event::Start(broker));
        }
    }
}
