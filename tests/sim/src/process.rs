//! One broker process: what `node` and the runner's threads do in the real one, as events.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use taffrail_broker::clock::Now;
use taffrail_broker::controller::{Controller, run_duties};
use taffrail_broker::replica::{Effect, Engine, Hosted, Input, ReadJob, partition_id, submit};
use taffrail_log::{Chore, SyncJob, Volume, VolumeOptions};
use taffrail_metadata::proposals::{self, Actor, Proposed, VolumeEvidence};
use taffrail_metadata::{BrokerId, BrokerState, Endpoint, FORMAT_LEVEL, Image, PartitionId, Registration};
use taffrail_store::{
    DEFAULT_LEASE_DURATION, Elector, ExpiryWatch, LeaseKeeper, LeaseName, MemoryStore, Metadata, Options, VolumeNote,
    watch_expiry,
};
use tokio::task::JoinSet;
use uuid::Uuid;

use crate::groups::Loaded;
use crate::machine::{Drive, LOGS};
use crate::world::{Event, Pid, World};
use crate::{Checked, Violation, require};

const PULSE_MS: u64 = 500;
const STORE_PATIENCE_MS: u64 = 5_000;
const WALL_START_MS: i64 = 1_800_000_000_000;

pub enum Step {
    Registered(Box<(Metadata, LeaseKeeper, Actor)>),
    Input(Input),
    Flush,
    Wake,
    Sync(SyncJob),
    Chore(Chore),
    Read(ReadJob),
    /// The periodic tasks: the controller, the vigil, dialling and heartbeats.
    Pulse,
    Terminate,
    Resign,
    Close,
    Exit,
    /// A pause may have ended.
    Resume,
}

pub struct Process {
    pub broker: BrokerId,
    pub drive: Drive,
    pub store: Arc<MemoryStore>,
    pub paused_until_ms: u64,
    /// What has come during a pause.
    backlog: Vec<Step>,
    pub running: Option<Running>,
    pub tasks: JoinSet<()>,
    incarnation: Uuid,
    /// Until the engine takes it.
    volume: Option<Volume>,
}

pub struct Running {
    pub me: Actor,
    pub metadata: Metadata,
    pub hosted: Option<Arc<Hosted>>,
    /// How far each log has been checked against the ledger, and how far for transactions.
    pub read_up_to: BTreeMap<PartitionId, (i64, i64)>,
    pub stopping: bool,
    pub coordinator: Option<Loaded>,
    engine: Engine,
    controller: Controller,
    keeper: LeaseKeeper,
    elector: Elector,
    expiry: ExpiryWatch,
    flush_queued: bool,
    wake_at_ms: u64,
    syncing_since_ms: Option<u64>,
    next_rescue_ms: u64,
    jobs_out: usize,
}

impl Running {
    pub fn has_unflushed_input(&self) -> bool {
        self.flush_queued
    }
}

impl Process {
    /// Proposes, and gives up after a while, as the real tasks do.
    pub fn propose(&mut self, proposal: impl FnMut(&Image) -> Proposed + Send + 'static) {
        if let Some(running) = &self.running {
            let outcome = tokio::time::timeout(Duration::from_secs(2), running.metadata.propose(proposal));
            self.tasks.spawn(async { drop(outcome.await) });
        }
    }
}

impl World {
    pub fn clock(&self, broker: BrokerId) -> Now {
        let machine = &self.machines[broker as usize];
        let wall_ms = WALL_START_MS + self.now_ms as i64 + machine.wall_skew_ms;
        Now { monotonic_ms: self.now_ms * machine.clock_rate / 1000, wall_ms }
    }

    pub fn running(&mut self, pid: Pid) -> Option<&mut Running> {
        self.processes.get_mut(&pid)?.running.as_mut()
    }

    pub fn start(&mut self, broker: BrokerId) -> Checked {
        if self.machine(broker).process.is_some() {
            return Ok(());
        }
        self.machine(broker).powered = true;
        let (drive, wall_ms) = (self.machine(broker).drive.clone(), self.clock(broker).wall_ms);
        let journal_growth = 1 + broker as u64 % 3;
        let options =
            VolumeOptions { journal_bytes: 32 << 10, journal_growth, direct_sync_bytes: 2 << 10, ..Default::default() };
        let (volume, recovery) = match Volume::open_with(Arc::new(drive.disk.clone()), LOGS, options, wall_ms) {
            Ok(opened) => opened,
            Err(error) => {
                require!(
                    error.is_disk_full() || error.to_string().contains("simulated"),
                    "broker {broker} cannot open its volume: {error}"
                );
                self.lose_process(broker);
                return Ok(());
            }
        };
        if let Some(damage) = recovery.damaged.first().filter(|_| !self.ledger.was_damaged(broker)) {
            return Err(Violation(format!("broker {broker} finds damage that nobody did: {damage}")));
        }
        let (pid, incarnation, seed) = (self.new_id() as Pid, self.new_uuid(), self.rng.u64(..));
        tracing::info!(broker, pid, clean = recovery.shutdown_token.is_some(), "starting");
        let evidence = VolumeEvidence {
            incarnations: drive.incarnations.clone(),
            shutdown_token: recovery.shutdown_token,
            unusable: recovery.damaged.iter().map(|damage| partition_id(damage.id)).collect(),
        };
        self.machine(broker).drive.incarnations.push(incarnation);
        let registration = Registration {
            incarnation,
            volume: drive.id,
            claim: None,
            peer: Endpoint { host: pid.to_string(), port: 0 },
            listeners: BTreeMap::new(),
            rack: None,
            max_format_level: FORMAT_LEVEL,
        };
        let store = Arc::new(self.store.connect());
        store.set_link(self.machine(broker).store_link);
        store.set_latency(Duration::from_millis(self.rng.u64(2..=self.profile.store_latency_ms)));
        let options = Options { writer: format!("broker-{broker}"), local_copy: Some(drive.copy.clone()), seed };
        let (connection, inbox, mut tasks) = (store.clone(), self.inbox.clone(), JoinSet::new());
        let register = async move {
            let metadata = Metadata::start(connection.clone(), options).await.ok()?;
            let note = VolumeNote::Cluster(metadata.image().cluster_id);
            let keeper = LeaseKeeper::start(connection, broker, pid.to_string(), note, DEFAULT_LEASE_DURATION);
            keeper.held().await;
            let proposal = move |image: &Image| proposals::register(image, broker, &registration, &evidence);
            let image = metadata.propose(proposal).await.ok()?;
            let own = image.brokers.get(&broker).filter(|own| own.registration.incarnation == incarnation)?;
            Some(Step::Registered(Box::new((metadata, keeper, Actor { id: broker, epoch: own.epoch }))))
        };
        tasks.spawn(async move { drop(inbox.send(Event::Step(pid, register.await.unwrap_or(Step::Exit)))) });
        let volume = Some(volume);
        self.processes.insert(
            pid,
            Process {
                broker,
                drive,
                store,
                paused_until_ms: 0,
                backlog: Vec::new(),
                running: None,
                tasks,
                incarnation,
                volume,
            },
        );
        self.machine(broker).process = Some(pid);
        Ok(())
    }

    /// Ends a process at once. Its machine keeps the page cache.
    pub fn kill(&mut self, pid: Pid) {
        let Some(process) = self.processes.remove(&pid) else { return };
        tracing::info!(broker = process.broker, pid, "ended");
        self.drop_connections(pid);
        let (broker, disk) = (process.broker, process.drive.disk.clone());
        drop(process);
        if self.machine(broker).process.take_if(|current| *current == pid).is_some() {
            self.lose_process(broker);
        } else {
            disk.crash_process();
        }
    }

    /// A disk that was told to halt did so because the process or the power died in the middle of a step.
    fn lose_process(&mut self, broker: BrokerId) {
        let disk = self.machine(broker).drive.disk.clone();
        if disk.is_halted() && self.one_in(2) {
            self.cut_power(broker);
        }
        disk.crash_process();
        let longest_ms = if self.is_stormy() && self.one_in(4) { 15_000 } else { 1_000 };
        self.after(1..=longest_ms, Event::Start(broker));
    }

    pub fn step(&mut self, pid: Pid, step: Step) -> Checked {
        let Some(process) = self.processes.get_mut(&pid) else { return Ok(()) };
        let (broker, is_paused) = (process.broker, process.paused_until_ms > self.now_ms);
        // In order, since a connection's requests are among them.
        if matches!(step, Step::Resume) {
            let backlog = if is_paused { Vec::new() } else { std::mem::take(&mut process.backlog) };
            return backlog.into_iter().try_for_each(|step| self.step(pid, step));
        } else if is_paused || !process.backlog.is_empty() {
            process.backlog.push(step);
            return Ok(());
        }
        let stalled_until_ms = self.machine(broker).disk_stalled_until_ms;
        if stalled_until_ms > self.now_ms
            && matches!(step, Step::Sync(_) | Step::Chore(_) | Step::Read(_) | Step::Close)
        {
            self.at(stalled_until_ms, Event::Step(pid, step));
            return Ok(());
        }
        let _span = tracing::info_span!("on", broker).entered();
        match step {
            Step::Registered(registered) => self.begin_serving(pid, *registered),
            Step::Input(input) => self.feed(pid, input),
            Step::Wake if self.running(pid).is_some_and(|running| running.flush_queued) => {}
            Step::Flush | Step::Wake => return self.flush(pid, broker, matches!(step, Step::Wake)),
            Step::Sync(job) => self.after(0..=2, Event::Step(pid, Step::Input(Input::Synced(job.run())))),
            Step::Read(job) => self.feed(pid, Input::ReadDone(job.run())),
            Step::Chore(chore) => {
                let outcome = chore.run(&mut |_| ControlFlow::Continue(()));
                self.after(0..=20, Event::Step(pid, Step::Input(Input::ChoreDone(outcome))));
            }
            Step::Pulse => self.pulse(pid, broker),
            Step::Terminate => self.terminate(pid),
            Step::Resign => self.resign(pid),
            Step::Close => self.close(pid),
            Step::Exit => self.kill(pid),
            Step::Resume => {}
        }
        Ok(())
    }

    fn begin_serving(&mut self, pid: Pid, (metadata, keeper, me): (Metadata, LeaseKeeper, Actor)) {
        let (now, inbox) = (self.clock(me.id), self.inbox.clone());
        let Some(process) = self.processes.get_mut(&pid) else { return };
        let Some(volume) = process.volume.take() else { return };
        let mut images = metadata.subscribe();
        process.tasks.spawn(async move {
            while images.changed().await.is_ok() {
                drop(inbox.send(Event::Step(pid, Step::Input(Input::Image(images.borrow_and_update().clone())))));
            }
        });
        let store = process.store.clone();
        process.running = Some(Running {
            me,
            engine: Engine::new(me, volume, metadata.image(), now),
            metadata,
            hosted: None,
            read_up_to: BTreeMap::new(),
            stopping: false,
            coordinator: None,
            controller: Controller::default(),
            keeper,
            elector: Elector::start(store.clone(), LeaseName::Controller, me.id.to_string(), DEFAULT_LEASE_DURATION),
            expiry: watch_expiry(store, DEFAULT_LEASE_DURATION),
            flush_queued: true,
            wake_at_ms: u64::MAX,
            syncing_since_ms: None,
            next_rescue_ms: 0,
            jobs_out: 0,
        });
        self.after(0..=0, Event::Step(pid, Step::Flush));
        self.after(1..=5, Event::Step(pid, Step::Pulse));
    }

    pub fn feed(&mut self, pid: Pid, input: Input) {
        let Some(now) = self.processes.get(&pid).map(|process| self.clock(process.broker)) else { return };
        let Some(running) = self.running(pid) else { return };
        if matches!(input, Input::Synced(_)) {
            running.syncing_since_ms = None;
        }
        running.jobs_out -= usize::from(matches!(input, Input::Synced(_) | Input::ChoreDone(_)));
        running.engine.handle(input, now);
        if !std::mem::replace(&mut running.flush_queued, true) {
            self.after(0..=1, Event::Step(pid, Step::Flush));
        }
    }

    fn flush(&mut self, pid: Pid, broker: BrokerId, by_timer: bool) -> Checked {
        let (now, now_ms, rate) = (self.clock(broker), self.now_ms, self.machine(broker).clock_rate);
        let Some(running) = self.running(pid) else { return Ok(()) };
        if by_timer && running.wake_at_ms > now_ms {
            return Ok(());
        }
        running.flush_queued = false;
        let (effects, markers) = (running.engine.flush(now), running.engine.take_group_markers());
        let wake_at_ms = (running.engine.next_wake_ms() * 1000).div_ceil(rate).max(now_ms + 1);
        if running.wake_at_ms <= now_ms || wake_at_ms < running.wake_at_ms {
            running.wake_at_ms = wake_at_ms;
            self.at(wake_at_ms, Event::Step(pid, Step::Wake));
        }
        markers.into_iter().for_each(|order| self.mark_groups(pid, order));
        effects.into_iter().try_for_each(|effect| self.carry_out(pid, effect))
    }

    fn carry_out(&mut self, pid: Pid, effect: Effect) -> Checked {
        let (now_ms, sync_ms, inbox) = (self.now_ms, self.profile.sync_ms, self.inbox.clone());
        let Some(Process { running: Some(running), tasks, broker, .. }) = self.processes.get_mut(&pid) else {
            return Ok(());
        };
        running.jobs_out += usize::from(matches!(effect, Effect::Sync(_) | Effect::Chore(_)));
        match effect {
            Effect::Publish(hosted) => {
                running.hosted = Some(hosted.clone());
                self.ledger.check_new_leaders(&hosted)?;
            }
            Effect::Send { session, messages } => self.send(pid, session, messages),
            Effect::HangUp(session) => self.hang_up(session),
            Effect::Sync(job) => {
                running.syncing_since_ms = Some(now_ms);
                self.after(0..=sync_ms, Event::Step(pid, Step::Sync(job)));
            }
            Effect::Read(job) => self.after(1..=20, Event::Step(pid, Step::Read(job))),
            Effect::Chore(chore) => self.after(0..=200, Event::Step(pid, Step::Chore(chore))),
            Effect::Propose(changes) => {
                let outcome = submit(&running.metadata, running.me, changes);
                let tell = move |input| drop(inbox.send(Event::Step(pid, Step::Input(input))));
                tasks.spawn(async move { outcome.await.into_iter().for_each(tell) });
            }
            Effect::Fail(reason) => {
                let (broker, superseded) = (*broker, running.me.find(&running.metadata.image()).is_none());
                tracing::info!(reason, "failing");
                require!(superseded || reason.contains("simulated"), "broker {broker} failed for no cause: {reason}");
                self.count("processes that stopped themselves");
                self.kill(pid);
            }
        }
        Ok(())
    }

    fn pulse(&mut self, pid: Pid, broker: BrokerId) {
        let (now, now_ms) = (self.clock(broker), self.now_ms);
        let Some(process) = self.processes.get_mut(&pid) else { return };
        while process.tasks.try_join_next().is_some() {}
        let Some(running) = &mut process.running else { return };
        let (me, image, expiry) = (running.me, running.metadata.image(), running.expiry.clone());
        running.controller.observe(&image, now.monotonic_ms).into_iter().for_each(|returned| expiry.restart(returned));
        let is_controller = *running.elector.is_leader().borrow();
        let duties =
            if is_controller { running.controller.duties(&expiry.expired(), now.monotonic_ms) } else { Vec::new() };
        let falsely_fenced = !running.stopping && me.find(&image).is_some_and(|own| own.state == BrokerState::Fenced);
        let stalled_ms = running.syncing_since_ms.map_or(0, |since_ms| now_ms - since_ms);
        if stalled_ms >= image.number("replica.lag.time.max.ms") as u64 && now_ms >= running.next_rescue_ms {
            running.next_rescue_ms = now_ms + 30_000;
            process.propose(move |image| proposals::hand_over_all(image, me));
        }
        if !duties.is_empty() {
            tracing::info!(?duties);
            process.propose(move |image| Ok(run_duties(image, &duties, |id| expiry.is_expired(id))));
        }
        if falsely_fenced {
            process.propose(move |image| proposals::unfence(image, me));
            self.count("false fences undone");
        }
        self.keep_sessions(pid);
        self.after(PULSE_MS / 2..=PULSE_MS, Event::Step(pid, Step::Pulse));
    }

    fn terminate(&mut self, pid: Pid) {
        match self.running(pid) {
            None => self.kill(pid),
            Some(running) if !running.stopping => {
                running.stopping = true;
                self.feed(pid, Input::Drain);
                let patience_ms = if self.one_in(4) { STORE_PATIENCE_MS } else { 600 };
                self.after(100..=patience_ms, Event::Step(pid, Step::Resign));
            }
            Some(_) => {}
        }
    }

    fn resign(&mut self, pid: Pid) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        let Some(Running { me, keeper, elector, .. }) = &process.running else { return };
        let (me, keeper, elector) = (*me, keeper.clone(), elector.clone());
        process.tasks.spawn(async move { drop((elector.release().await, keeper.release().await)) });
        process.propose(move |image| proposals::resign(image, me));
        self.after(1..=200, Event::Step(pid, Step::Close));
    }

    fn close(&mut self, pid: Pid) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        match process.running.take_if(|running| running.jobs_out == 0) {
            None => self.after(1..=5, Event::Step(pid, Step::Close)),
            Some(running) => {
                if running.engine.close(process.incarnation).is_ok() {
                    self.count("clean shutdowns");
                }
                self.kill(pid);
            }
        }
    }
}
