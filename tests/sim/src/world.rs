//! The event loop. Everything happens in one task, in the order of a queue; only the store's code runs beside it,
//! on tokio's paused clock.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use taffrail_metadata::{BrokerId, Image, PartitionId};
use taffrail_store::{MemoryStore, Metadata};
use tokio::sync::mpsc;
use tokio::time::Instant;
use uuid::Uuid;

use crate::faults::{Fault, Profile};
use crate::groups::Commits;
use crate::ledger::Ledger;
use crate::machine::Machine;
use crate::network::{NetEvent, Network};
use crate::process::{Process, Step};
use crate::producer::Producer;
use crate::transactions::Transactions;
use crate::{Checked, Summary, Violation};

/// Names one process. Never reused.
pub type Pid = u32;

const LONGEST_MS: u64 = 600_000;

pub enum Event {
    Step(Pid, Step),
    Net(NetEvent),
    Start(BrokerId),
    Produce(usize),
    Read,
    Groups,
    Transact(usize),
    Trimmed(PartitionId, i64),
    Inject,
    Undo(Fault),
    Heal,
    Finale,
    Nothing,
}

pub struct World {
    pub rng: fastrand::Rng,
    pub now_ms: u64,
    pub profile: Profile,
    pub store: MemoryStore,
    /// A person's view of the image, over a connection that never fails.
    pub admin: Metadata,
    pub machines: Vec<Machine>,
    pub processes: BTreeMap<Pid, Process>,
    pub network: Network,
    pub producers: Vec<Producer>,
    pub ledger: Ledger,
    pub commits: Commits,
    pub transactions: Transactions,
    /// When the faults ended, once they have.
    pub healed_ms: Option<u64>,
    pub finished: bool,
    /// For the tasks that wait on the store.
    pub inbox: mpsc::UnboundedSender<Event>,
    incoming: mpsc::UnboundedReceiver<Event>,
    queue: BTreeMap<(u64, u64), Event>,
    next_id: u64,
    start: Instant,
    fingerprint: DefaultHasher,
    counts: BTreeMap<&'static str, u64>,
}

impl World {
    /// The brokers start, and nothing else is planned.
    pub async fn new(mut rng: fastrand::Rng, profile: Profile) -> Checked<Self> {
        let store = MemoryStore::new();
        let admin = crate::admin::found_cluster(&store, &profile, &mut rng).await?;
        let (inbox, incoming) = mpsc::unbounded_channel();
        let mut world = Self {
            machines: (0..profile.brokers).map(|_| Machine::new(&mut rng)).collect(),
            rng,
            now_ms: 0,
            profile,
            store,
            admin,
            processes: BTreeMap::new(),
            network: Network::default(),
            producers: Vec::new(),
            ledger: Ledger::default(),
            commits: Commits::default(),
            transactions: Transactions::default(),
            healed_ms: None,
            finished: false,
            inbox,
            incoming,
            queue: BTreeMap::new(),
            next_id: 0,
            start: Instant::now(),
            fingerprint: DefaultHasher::new(),
            counts: BTreeMap::new(),
        };
        for broker in world.brokers() {
            world.after(0..=50, Event::Start(broker));
        }
        Ok(world)
    }

    /// Clients and faults, and then the checks.
    pub async fn run_history(mut self) -> Checked<Summary> {
        self.after(1_000..=1_000, Event::Read);
        self.after(1_000..=1_000, Event::Groups);
        self.after(1_000..=3_000, Event::Inject);
        self.at(self.profile.faults_end_ms, Event::Heal);
        self.run_until(|world| world.finished).await?;
        Ok(Summary { fingerprint: self.fingerprint.finish(), counts: self.counts })
    }

    pub async fn run_for(&mut self, duration_ms: u64) -> Checked {
        let end_ms = self.now_ms + duration_ms;
        self.at(end_ms, Event::Nothing);
        self.run_until(|world| world.now_ms >= end_ms).await
    }

    pub async fn run_until(&mut self, mut done: impl FnMut(&mut Self) -> bool) -> Checked {
        while !done(self) {
            crate::require!(self.now_ms < LONGEST_MS, "STUCK: the history does not end");
            let due_ms = self.queue.first_key_value().map_or(self.now_ms + 1_000, |((at_ms, _), _)| *at_ms);
            let event = if due_ms <= self.now_ms {
                self.queue.pop_first().map(|(_, event)| event)
            } else {
                let due = self.start + Duration::from_millis(due_ms);
                let arrived = tokio::time::timeout_at(due, self.incoming.recv()).await.ok().flatten();
                self.now_ms = self.start.elapsed().as_millis() as u64;
                arrived
            };
            let Some(event) = event else { continue };
            (self.now_ms, std::mem::discriminant(&event), self.rng.get_seed()).hash(&mut self.fingerprint);
            let _span = tracing::info_span!("at", ms = self.now_ms).entered();
            self.dispatch(event).map_err(|Violation(what)| Violation(format!("at {} ms, {what}", self.now_ms)))?;
        }
        Ok(())
    }

    fn dispatch(&mut self, event: Event) -> Checked {
        self.review_image();
        match event {
            Event::Step(pid, step) => return self.step(pid, step),
            Event::Net(event) => self.on_network(event),
            Event::Start(broker) => return self.start(broker),
            Event::Produce(producer) => return self.produce(producer),
            Event::Read => return self.read_everywhere(),
            Event::Trimmed(partition, offset) => {
                let history = self.ledger.history(partition);
                history.trimmed = history.trimmed.max(offset);
            }
            Event::Groups => return self.use_groups(),
            Event::Transact(client) => return self.transact(client),
            Event::Inject => self.inject(),
            Event::Undo(fault) => self.undo(fault),
            Event::Heal => self.heal(),
            Event::Finale => return self.finale(),
            Event::Nothing => {}
        }
        Ok(())
    }

    pub fn at(&mut self, at_ms: u64, event: Event) {
        let id = self.new_id();
        self.queue.insert((at_ms, id), event);
    }

    pub fn after(&mut self, delay_ms: RangeInclusive<u64>, event: Event) {
        let at_ms = self.now_ms + self.rng.u64(delay_ms);
        self.at(at_ms, event);
    }

    pub fn new_id(&mut self) -> u64 {
        self.next_id += 1;
        self.next_id
    }

    pub fn new_uuid(&mut self) -> Uuid {
        Uuid::from_u128(self.rng.u128(1..))
    }

    pub fn one_in(&mut self, n: u32) -> bool {
        self.rng.u32(..n) == 0
    }

    pub fn count(&mut self, what: &'static str) {
        *self.counts.entry(what).or_default() += 1;
    }

    pub fn brokers(&self) -> std::ops::Range<BrokerId> {
        0..self.profile.brokers as BrokerId
    }

    pub fn machine(&mut self, broker: BrokerId) -> &mut Machine {
        &mut self.machines[broker as usize]
    }

    pub fn image(&self) -> Arc<Image> {
        self.admin.image()
    }
}
