//! A loaded coordinator, shared by its partition's task and the connections.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use taffrail_group::{Caller, Coordinator, GroupSummary, Request, Response, Ticket};
use taffrail_metadata::Image;
use taffrail_protocol::ErrorCode;
use taffrail_protocol::batch::Batch;
use tokio::sync::{Notify, oneshot};

use crate::clock::now;

type Reply = oneshot::Sender<Response>;

#[derive(Default)]
pub(super) struct Slot {
    /// Empty while the partition loads.
    serving: Mutex<Option<Serving>>,
    /// A request has left a batch to append, or an earlier deadline.
    pub work: Notify,
}

struct Serving {
    coordinator: Coordinator,
    leader_epoch: i32,
    image_sequence: u64,
    replies: HashMap<Ticket, Reply>,
    next_ticket: Ticket,
    /// When the task will look again by itself.
    alarm_ms: u64,
}

/// What the task must do next.
pub(super) struct Work {
    pub batches: Vec<Batch>,
    pub wake_ms: Option<u64>,
}

impl Slot {
    pub fn open(&self, coordinator: Coordinator, leader_epoch: i32, image_sequence: u64) {
        let replies = HashMap::new();
        let serving = Serving { coordinator, leader_epoch, image_sequence, replies, next_ticket: 0, alarm_ms: 0 };
        *self.serving.lock() = Some(serving);
    }

    /// Answers whatever still waits with `error`.
    pub fn close(&self, error: ErrorCode) {
        let Some(Serving { coordinator, mut replies, .. }) = self.serving.lock().take() else { return };
        coordinator.abandon(error).into_iter().for_each(|answered| deliver(&mut replies, answered));
    }

    /// `image` names this broker the leader in `leader_epoch`.
    pub fn submit(&self, image: &Arc<Image>, leader_epoch: i32, request: Request, caller: Caller<'_>, reply: Reply) {
        let mut guard = self.serving.lock();
        let Some(serving) = guard.as_mut().filter(|serving| serving.leader_epoch == leader_epoch) else {
            let _ = reply.send(request.refuse(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS));
            return;
        };
        // The client may just have created the topic that it names.
        serving.follow(image);
        serving.next_ticket += 1;
        serving.replies.insert(serving.next_ticket, reply);
        serving.coordinator.handle(serving.next_ticket, request, caller, now());
        serving.respond();
        let is_due_earlier = serving.coordinator.next_wake_ms().is_some_and(|wake_ms| wake_ms < serving.alarm_ms);
        if is_due_earlier || serving.coordinator.has_batch() {
            self.work.notify_one();
        }
    }

    pub fn summaries(&self) -> Vec<GroupSummary> {
        self.serving.lock().as_ref().map(|serving| serving.coordinator.summaries()).unwrap_or_default()
    }

    /// Tells the coordinator what has happened since the last turn.
    pub fn turn(&self, image: &Arc<Image>, committed_batches: usize) -> Option<Work> {
        let mut guard = self.serving.lock();
        let serving = guard.as_mut()?;
        (0..committed_batches).for_each(|_| serving.coordinator.batch_committed());
        serving.follow(image);
        serving.coordinator.wake(now());
        serving.respond();
        let wake_ms = serving.coordinator.next_wake_ms();
        serving.alarm_ms = wake_ms.unwrap_or(u64::MAX);
        Some(Work { batches: std::iter::from_fn(|| serving.coordinator.take_batch()).collect(), wake_ms })
    }
}

impl Serving {
    fn follow(&mut self, image: &Arc<Image>) {
        if image.sequence > self.image_sequence {
            self.image_sequence = image.sequence;
            self.coordinator.set_image(image.clone(), now());
        }
    }

    fn respond(&mut self) {
        while let Some(answered) = self.coordinator.take_response() {
            deliver(&mut self.replies, answered);
        }
    }
}

fn deliver(replies: &mut HashMap<Ticket, Reply>, (ticket, response): (Ticket, Response)) {
    if let Some(reply) = replies.remove(&ticket) {
        let _ = reply.send(response);
    }
}
