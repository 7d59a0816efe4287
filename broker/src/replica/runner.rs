//! The engine's thread, and the threads that do its slow work. They only carry out effects.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use prometheus::Histogram;
use taffrail_log::{Chore, ChoreKind, SyncJob};
use taffrail_metadata::proposals::Actor;
use taffrail_store::Metadata;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::{OwnedSemaphorePermit, oneshot, watch};
use uuid::Uuid;

use super::stopwatch::Stopwatch;
use super::{Change, Direction, Effect, Engine, GroupMarker, Hosted, Input, SessionId, submit};
use crate::clock;
use crate::peer::Outlet;

/// Bounds a round, so that a flood of inputs cannot hold back the syncs and answers of the first ones.
const MAX_INPUTS_PER_ROUND: usize = 256;
const MAX_PACING_SLEEP: Duration = Duration::from_millis(100);

pub(super) enum Command {
    /// The permit stands for the memory that the input holds until it is in the log.
    Input(Input, Option<OwnedSemaphorePermit>),
    SessionUp {
        session: SessionId,
        peer: Actor,
        direction: Direction,
        outlet: Outlet,
    },
    Close {
        token: Uuid,
        done: oneshot::Sender<Result<(), taffrail_log::Error>>,
    },
}

/// Since when, on the monotonic clock, a thread has been at its current job. Zero while it waits for one.
#[derive(Default)]
pub(super) struct Busy(AtomicU64);

impl Busy {
    fn during<T>(&self, job: impl FnOnce() -> T) -> T {
        self.0.store(clock::now().monotonic_ms.max(1), Ordering::Relaxed);
        let result = job();
        self.0.store(0, Ordering::Relaxed);
        result
    }

    pub fn for_ms(&self) -> u64 {
        match self.0.load(Ordering::Relaxed) {
            0 => 0,
            since_ms => clock::now().monotonic_ms.saturating_sub(since_ms),
        }
    }
}

/// What the threads share with the handle. The queue has no bound of its own: permits and windows limit its senders.
pub(super) struct Shared {
    pub commands: mpsc::Sender<Command>,
    pub writing: Busy,
    pub syncing: Busy,
    pub closing: AtomicBool,
    pub is_disk_full: AtomicBool,
    /// Rounds that had an input.
    pub busy_rounds: AtomicU64,
    pub failure: watch::Sender<Option<String>>,
}

impl Shared {
    pub fn send(&self, input: Input) {
        let _ = self.commands.send(Command::Input(input, None));
    }
}

pub(super) struct Runner {
    pub me: Actor,
    pub engine: Engine,
    pub shared: Arc<Shared>,
    pub metadata: Metadata,
    pub runtime: tokio::runtime::Handle,
    pub hosted: watch::Sender<Arc<Hosted>>,
    pub syncs: mpsc::Sender<SyncJob>,
    pub outlets: BTreeMap<SessionId, Outlet>,
    /// No bound of its own: each marker has a request waiting for it.
    pub group_markers: UnboundedSender<GroupMarker>,
    /// Syncs and chores that have not come back.
    pub jobs_out: usize,
    pub stopwatch: Stopwatch,
}

pub(super) fn run_syncs(jobs: &mpsc::Receiver<SyncJob>, shared: &Shared, seconds: &Histogram) {
    for job in jobs {
        shared.send(Input::Synced(shared.syncing.during(|| seconds.observe_closure_duration(|| job.run()))));
    }
}

impl Runner {
    pub fn run(mut self, commands: &mpsc::Receiver<Command>) {
        let shared = self.shared.clone();
        loop {
            let wait_ms = self.engine.next_wake_ms().saturating_sub(clock::now().monotonic_ms);
            let first = commands.recv_timeout(Duration::from_millis(wait_ms)).ok();
            let round = first.into_iter().chain(commands.try_iter()).take(MAX_INPUTS_PER_ROUND);
            let mut is_busy = false;
            let round = round.inspect(|_| is_busy = true);
            match shared.writing.during(|| self.round(round)) {
                ControlFlow::Continue(()) => {
                    shared.is_disk_full.store(self.engine.cx.volume.is_full(), Ordering::Relaxed);
                    shared.busy_rounds.fetch_add(is_busy.into(), Ordering::Relaxed);
                }
                ControlFlow::Break(None) => return,
                ControlFlow::Break(Some((token, done))) => return drop(done.send(self.close(commands, token))),
            }
        }
    }

    fn round(&mut self, commands: impl Iterator<Item = Command>) -> ControlFlow<Option<Closing>> {
        for command in commands {
            match command {
                Command::Input(input, _permit) => self.handle(input),
                Command::SessionUp { session, peer, direction, outlet } => {
                    self.outlets.insert(session, outlet);
                    if direction == Direction::Outbound {
                        self.stopwatch.session_up(session, peer.id);
                    }
                    self.handle(Input::SessionUp { session, peer, direction });
                }
                Command::Close { token, done } => return ControlFlow::Break(Some((token, done))),
            }
        }
        let effects = self.engine.flush(clock::now());
        self.engine.take_group_markers().into_iter().for_each(|marker| _ = self.group_markers.send(marker));
        self.carry_out(effects)
    }

    fn handle(&mut self, input: Input) {
        match &input {
            Input::Synced(_) | Input::ChoreDone(_) => self.jobs_out -= 1,
            Input::SessionDown { session } => {
                self.outlets.remove(session);
                self.stopwatch.session_down(*session);
            }
            Input::Received { session, messages } => self.stopwatch.received(*session, messages),
            _ => {}
        }
        self.engine.handle(input, clock::now());
    }

    pub fn carry_out(&mut self, effects: Vec<Effect>) -> ControlFlow<Option<Closing>> {
        for effect in effects {
            match effect {
                Effect::Publish(hosted) => {
                    self.stopwatch.follow(&hosted);
                    self.hosted.send_replace(hosted);
                }
                Effect::Send { session, messages } => {
                    self.stopwatch.sent(session, &messages, &self.hosted);
                    self.outlets.get(&session).into_iter().for_each(|outlet| outlet.send_replication(&messages));
                }
                Effect::HangUp(session) => self.outlets.get(&session).into_iter().for_each(Outlet::hang_up),
                Effect::Sync(job) => self.jobs_out += usize::from(self.syncs.send(job).is_ok()),
                Effect::Read(job) => {
                    let shared = self.shared.clone();
                    self.runtime.spawn_blocking(move || shared.send(Input::ReadDone(job.run())));
                }
                Effect::Chore(chore) => {
                    if let Err(error) = self.start_chore(chore) {
                        return self.fail(format!("cannot start a thread: {error}"));
                    }
                }
                Effect::Propose(changes) => self.propose(changes),
                Effect::Fail(reason) => return self.fail(reason),
            }
        }
        ControlFlow::Continue(())
    }

    fn fail(&self, reason: String) -> ControlFlow<Option<Closing>> {
        self.shared.closing.store(true, Ordering::Relaxed);
        self.shared.failure.send_replace(Some(reason));
        ControlFlow::Break(None)
    }

    /// There are few kinds of chore and one of each at a time, so each can have a thread.
    fn start_chore(&mut self, chore: Chore) -> std::io::Result<()> {
        let (shared, metadata, me) = (self.shared.clone(), self.metadata.clone(), self.me.id);
        std::thread::Builder::new().name("chore".into()).spawn(move || {
            let setting = match chore.kind() {
                ChoreKind::Scrub => "log.scrub.io.max.bytes.per.second",
                _ => "log.cleaner.io.max.bytes.per.second",
            };
            let rate = || metadata.image().setting::<f64>(Some(me), setting);
            let mut owed_bytes = 0.0;
            let mut pace = |bytes: usize| {
                owed_bytes += bytes as f64;
                while !shared.closing.load(Ordering::Relaxed) {
                    let Some(rate) = rate() else {
                        owed_bytes = 0.0;
                        return ControlFlow::Continue(());
                    };
                    if owed_bytes < rate * MAX_PACING_SLEEP.as_secs_f64() {
                        return ControlFlow::Continue(());
                    }
                    std::thread::sleep(MAX_PACING_SLEEP);
                    owed_bytes -= rate * MAX_PACING_SLEEP.as_secs_f64();
                }
                ControlFlow::Break(())
            };
            shared.send(Input::ChoreDone(chore.run(&mut pace)));
        })?;
        self.jobs_out += 1;
        Ok(())
    }

    fn propose(&self, changes: Vec<Change>) {
        let (outcome, shared) = (submit(&self.metadata, self.me, changes), self.shared.clone());
        self.runtime.spawn(async move { outcome.await.into_iter().for_each(|input| shared.send(input)) });
    }

    fn close(mut self, commands: &mpsc::Receiver<Command>, token: Uuid) -> Result<(), taffrail_log::Error> {
        self.shared.closing.store(true, Ordering::Relaxed);
        while self.jobs_out > 0
            && let Ok(command) = commands.recv()
        {
            if let Command::Input(input @ (Input::Synced(_) | Input::ChoreDone(_)), _) = command {
                self.handle(input);
            }
        }
        self.engine.close(token)
    }
}

type Closing = (Uuid, oneshot::Sender<Result<(), taffrail_log::Error>>);
