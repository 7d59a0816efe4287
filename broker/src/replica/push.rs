//! A leader's stream of records to one follower.

use taffrail_log::{FirstBatch, ReadError, Slice, Wait};
use taffrail_metadata::BrokerId;
use taffrail_metadata::proposals::Actor;
use taffrail_protocol::batch::Batch;

use super::context::{Context, log_id};
use super::event::{Job, Locate, Located, ReadTarget};
use super::link::Lane;
use super::message::{Append, Marks, Offer};
use super::partition::Local;
use super::{Effect, Message, Payload, Progress, ReadJob, SessionId};

/// Up to here a new batch is copied into the session's buffer, so that many leave in one system call.
const MAX_COPIED_BYTES: usize = 32 << 10;
const MAX_SLICE_BYTES: usize = 1 << 20;
const REOFFER_MS: u64 = 1_000;
const NEWS_INTERVAL_MS: u64 = 50;

/// What a leader knows of one follower, within one leader epoch.
pub(super) struct Remote {
    pub broker: BrokerId,
    stream: Stream,
    /// Kept when the session ends: what it acknowledged was true, and a restart takes it out of the ISR.
    acknowledged: Option<Progress>,
    in_isr_since_ms: Option<u64>,
    behind: Option<Behind>,
}

/// The follower has lacked `offset` since `since_ms`.
#[derive(Clone, Copy)]
struct Behind {
    offset: i64,
    since_ms: u64,
}

enum Stream {
    Closed { retry_at_ms: u64 },
    Offered { session: SessionId },
    Open(Open),
}

struct Open {
    session: SessionId,
    next_offset: i64,
    /// It waits in one of the link's lanes, or for a read.
    queued: bool,
    told: Marks,
    told_at_ms: u64,
}

pub(super) fn locate(job: &Locate, wait: Wait) -> Result<Option<Slice>, ReadError> {
    job.reader.slice(job.target.from_offset, job.below_offset, job.max_bytes, FirstBatch::Always, wait)
}

impl Remote {
    pub fn new(broker: BrokerId) -> Self {
        let stream = Stream::Closed { retry_at_ms: 0 };
        Self { broker, stream, acknowledged: None, in_isr_since_ms: None, behind: None }
    }

    pub fn note_membership(&mut self, in_isr: bool, now_ms: u64) {
        if in_isr != self.in_isr() {
            self.in_isr_since_ms = in_isr.then_some(now_ms);
            self.behind = None;
        }
    }

    pub fn in_isr(&self) -> bool {
        self.in_isr_since_ms.is_some()
    }

    pub fn in_isr_since_ms(&self) -> Option<u64> {
        self.in_isr_since_ms
    }

    pub fn counted(&self, local: &Local) -> i64 {
        self.acknowledged.map_or(-1, |progress| local.counted(progress))
    }

    pub fn synced_offset(&self) -> i64 {
        self.acknowledged.map_or(0, |progress| progress.synced_offset)
    }

    pub fn start_offset(&self) -> i64 {
        self.acknowledged.map_or(-1, |progress| progress.start_offset)
    }

    /// The process that is receiving this stream now, if the image has it as active.
    pub fn live_peer(&self, cx: &Context) -> Option<Actor> {
        let Stream::Open(open) = &self.stream else { return None };
        let link = cx.links.get(&self.broker).filter(|link| link.session == open.session)?;
        Some(link.peer).filter(|peer| peer.is_active(&cx.image))
    }

    pub fn is_lagging(&self, cx: &Context) -> bool {
        self.behind.is_some_and(|behind| cx.now.monotonic_ms >= behind.since_ms + cx.settings.max_lag_ms)
    }

    fn session(&self) -> Option<SessionId> {
        match self.stream {
            Stream::Closed { .. } => None,
            Stream::Offered { session } | Stream::Open(Open { session, .. }) => Some(session),
        }
    }

    /// Opens the stream if it can be, keeps it fed, and times the follower's lag.
    pub fn review(&mut self, local: &Local, cx: &mut Context) {
        let (now_ms, end_offset) = (cx.now.monotonic_ms, local.log(cx).end_offset());
        let session = cx.links.get(&self.broker).map(|link| link.session);
        if self.session().is_some_and(|own| Some(own) != session) {
            self.stream = Stream::Closed { retry_at_ms: 0 };
        }
        match (&self.stream, session) {
            (Stream::Closed { retry_at_ms }, Some(session)) if *retry_at_ms <= now_ms => self.offer(local, session, cx),
            (Stream::Closed { .. }, Some(_)) => _ = cx.ticking.insert(local.id),
            (Stream::Open(open), _) if open.next_offset < end_offset => self.enqueue(local, cx),
            // Under load the next records carry the news.
            (Stream::Open(open), _) if now_ms < open.told_at_ms + NEWS_INTERVAL_MS => _ = cx.ticking.insert(local.id),
            _ => self.push_news(local, cx),
        }
        // A follower that cannot be reached is behind even if nothing was written.
        let held = if matches!(self.stream, Stream::Open(_)) { self.counted(local) } else { -1 };
        self.behind.take_if(|behind| held >= behind.offset);
        if self.in_isr() && held < end_offset {
            self.behind.get_or_insert(Behind { offset: end_offset, since_ms: now_ms });
            cx.ticking.insert(local.id);
        }
    }

    fn offer(&mut self, local: &Local, session: SessionId, cx: &mut Context) {
        let log = local.log(cx);
        let offer = Offer {
            partition: local.id,
            leader_epoch: local.state.leader_epoch,
            image_sequence: cx.image.sequence,
            start_offset: log.start_offset(),
            end_offset: log.end_offset(),
            purged_below: log.purged_below(),
            epochs: log.epochs().iter().map(|run| (run.epoch, run.start_offset)).collect(),
        };
        self.stream = Stream::Offered { session };
        cx.outbox.send(session, Message::Offer(offer));
    }

    pub fn joined(&mut self, session: SessionId, progress: Progress) {
        if matches!(self.stream, Stream::Offered { session: offered } if offered == session) {
            let next_offset = progress.end_offset;
            self.stream =
                Stream::Open(Open { session, next_offset, queued: false, told: Marks::default(), told_at_ms: 0 });
            self.acknowledged = Some(progress);
        }
    }

    pub fn acknowledge(&mut self, session: SessionId, progress: Progress) {
        if matches!(&self.stream, Stream::Open(open) if open.session == session) {
            self.acknowledged = Some(progress);
        }
    }

    /// Closes the stream, and waits a while: whatever broke it is likely to do so again.
    pub fn interrupt(&mut self, session: SessionId, now_ms: u64) {
        if self.session() == Some(session) {
            self.stream = Stream::Closed { retry_at_ms: now_ms + REOFFER_MS };
        }
    }

    fn lane(&self, local: &Local) -> Lane {
        let being_added = local.state.reassignment.as_ref().is_some_and(|moving| !moving.origin.contains(&self.broker));
        match (self.in_isr(), being_added) {
            (true, _) => Lane::InSync,
            (false, false) => Lane::CatchingUp,
            (false, true) => Lane::Throttled,
        }
    }

    fn enqueue(&mut self, local: &Local, cx: &mut Context) {
        let lane = self.lane(local);
        if let (Stream::Open(open), Some(link)) = (&mut self.stream, cx.links.get_mut(&self.broker))
            && !std::mem::replace(&mut open.queued, true)
        {
            link.enqueue(lane, local.id);
        }
    }

    /// Sends a batch that was just appended, from memory if it is small and the follower has all before it.
    pub fn push_new(&mut self, local: &Local, batch: &Batch, cx: &mut Context) {
        let Stream::Open(open) = &self.stream else { return };
        let direct = !open.queued
            && open.next_offset == batch.header.base_offset()
            && batch.size_bytes() <= MAX_COPIED_BYTES
            && self.lane(local) != Lane::Throttled
            && cx.links.get(&self.broker).is_some_and(|link| link.has_room());
        if direct {
            self.send(local, Payload::Batches(vec![batch.clone()]), batch.header.next_offset(), cx);
        } else {
            self.enqueue(local, cx);
        }
    }

    /// Tells the follower of marks that no records are going to carry.
    pub fn push_news(&mut self, local: &Local, cx: &mut Context) {
        if let Stream::Open(open) = &self.stream
            && !open.queued
            && open.told != local.marks(cx)
        {
            self.send(local, Payload::default(), open.next_offset, cx);
        }
    }

    /// The link has room for this partition: sends its next records, or starts the read that finds them.
    pub fn take_turn(&mut self, local: &Local, max_bytes: usize, cx: &mut Context) {
        let log = local.log(cx);
        let Stream::Open(open @ Open { queued: true, .. }) = &self.stream else { return };
        let (session, from_offset, leader_epoch) = (open.session, open.next_offset, local.state.leader_epoch);
        if from_offset < log.start_offset() {
            // What it needs next was deleted: a new offer makes it start over from our log's start.
            return self.offer(local, session, cx);
        }
        let target = ReadTarget { partition: local.id, follower: self.broker, session, leader_epoch, from_offset };
        let max_bytes = max_bytes.min(MAX_SLICE_BYTES);
        // One bad batch costs a follower the whole slice, and the sound ones may be all that it needs to join the ISR.
        let below_offset = log.damage_above(from_offset).unwrap_or(log.end_offset());
        let job = Locate { target, reader: local.view.reader.clone(), below_offset, max_bytes };
        let found = match locate(&job, Wait::Never) {
            Ok(Some(slice)) if !slice.is_cached() => Err(ReadError::WouldBlock),
            found => found,
        };
        match (found, cx.links.get_mut(&self.broker)) {
            (Err(ReadError::WouldBlock), Some(link)) => {
                link.reads += 1;
                cx.effects.push(Effect::Read(ReadJob(Job::Locate(job))));
            }
            (found, _) => self.read_done(local, Located { target, found }, cx),
        }
    }

    pub fn read_done(&mut self, local: &Local, done: Located, cx: &mut Context) {
        let Stream::Open(open) = &mut self.stream else { return };
        if (open.session, open.next_offset) != (done.target.session, done.target.from_offset) {
            return;
        }
        open.queued = false;
        match done.found {
            Ok(Some(slice)) => {
                let next_offset = slice.next_offset;
                self.send(local, Payload::File(slice), next_offset, cx);
                if next_offset < local.log(cx).end_offset() {
                    self.enqueue(local, cx);
                }
            }
            failed => {
                let error = failed.err().map_or("no batch is found there".to_owned(), |error| error.to_string());
                let partition = cx.image.partition_name(local.id);
                tracing::error!(partition, offset = done.target.from_offset, %error, "cannot read for a follower");
                cx.volume.suspect(log_id(local.id), done.target.from_offset);
                self.interrupt(done.target.session, cx.now.monotonic_ms);
            }
        }
        cx.ticking.insert(local.id);
    }

    fn send(&mut self, local: &Local, payload: Payload, next_offset: i64, cx: &mut Context) {
        let (marks, lane, bytes) = (local.marks(cx), self.lane(local), payload.size_bytes());
        let (Stream::Open(open), Some(link)) = (&mut self.stream, cx.links.get_mut(&self.broker)) else { return };
        // The session has been replaced, and the next review opens the stream again.
        if link.session != open.session {
            return;
        }
        link.in_flight_bytes += bytes;
        if lane == Lane::Throttled {
            link.throttle.spend(bytes);
            cx.move_throttle.spend(bytes);
        }
        let (partition, leader_epoch) = (local.id, local.state.leader_epoch);
        let from_offset = std::mem::replace(&mut open.next_offset, next_offset);
        (open.told, open.told_at_ms) = (marks, cx.now.monotonic_ms);
        let append = Append { partition, leader_epoch, from_offset, marks, payload };
        cx.outbox.send(open.session, Message::Append(append));
    }
}
