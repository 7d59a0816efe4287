//! Giving up a partition by choice.
//!
//! The leader first holds new writes back and lets the others commit. Every write then has a definite answer, and
//! records acknowledged with acks=1 are on the successor too.

use taffrail_metadata::BrokerId;
use taffrail_protocol::batch::Batch;

use super::Acks;
use super::context::Context;
use super::leader::Leader;
use super::partition::Local;
use super::requests::Slot;

/// The longest that writes are held. If the API is slow, producers must not wait for it (rule 3).
const HOLD_MS: u64 = 500;
const BACKOFF_MS: u64 = 5_000;
/// How long a preferred leader is in sync before it gets its partitions back.
const SETTLE_MS: u64 = 1_000;
/// The same for a broker that was fenced while alive (rule 10).
const STABLE_MS: u64 = 60_000;

pub(super) struct Handover {
    /// `None` while the broker stops: one record then hands over all its partitions.
    to: Option<BrokerId>,
    until_ms: u64,
    pub held: Vec<(Slot, Batch, Acks)>,
}

impl Leader {
    pub fn review_handover(&mut self, local: &mut Local, cx: &mut Context) {
        let now_ms = cx.now.monotonic_ms;
        if let Some(expired) = self.handover.take_if(|handover| handover.until_ms <= now_ms) {
            self.next_handover_ms = now_ms + BACKOFF_MS;
            for (slot, batch, acks) in expired.held {
                self.append(local, slot, batch, acks, cx);
            }
            self.commit(local, cx);
        }
        if self.handover.is_none()
            && !cx.draining
            && let Some((to, due_ms)) = self.successor(local, cx)
        {
            if due_ms.max(self.next_handover_ms) > now_ms {
                cx.ticking.insert(local.id);
            } else if self.may_propose(local, cx) {
                self.hold_writes(Some(to), now_ms);
            }
        }
        let Some(handover) = &self.handover else { return };
        cx.ticking.insert(local.id);
        if let Some(to) = handover.to
            && self.is_drained(local, cx)
            && self.may_propose(local, cx)
        {
            self.propose_handover(local, to, cx);
        }
    }

    /// For a stopping broker. A partition that nobody else can take keeps serving.
    pub fn drain(&mut self, local: &Local, cx: &mut Context) {
        if self.followers.iter().any(|remote| remote.in_isr() && cx.image.is_active(remote.broker)) {
            self.hold_writes(None, cx.now.monotonic_ms);
            cx.ticking.insert(local.id);
        }
    }

    fn hold_writes(&mut self, to: Option<BrokerId>, now_ms: u64) {
        let held = self.handover.take().map(|earlier| earlier.held).unwrap_or_default();
        self.handover = Some(Handover { to, until_ms: now_ms + HOLD_MS, held });
    }

    pub fn is_drained(&self, local: &Local, cx: &Context) -> bool {
        let end_offset = local.log(cx).end_offset();
        let has_all = self.followers.iter().all(|remote| !remote.in_isr() || remote.counted(local) >= end_offset);
        has_all && !self.has_parked_writes()
    }

    /// Who should lead instead of us, and from when.
    fn successor(&self, local: &Local, cx: &Context) -> Option<(BrokerId, u64)> {
        let state = &local.state;
        let able = |broker: BrokerId| {
            let remote = self.followers.iter().find(|remote| remote.broker == broker)?;
            remote.live_peer(cx).and(remote.in_isr_since_ms())
        };
        if let Some(moving) = &state.reassignment {
            let in_the_way = !moving.target.contains(&cx.me.id) && state.move_is_ready(local.config.configured_min_isr);
            return moving.target.iter().find(|broker| in_the_way && able(**broker).is_some()).map(|to| (*to, 0));
        }
        let preferred = state.preferred_leader().filter(|_| cx.settings.restore_preferred_leaders)?;
        let settled_ms = able(preferred)? + SETTLE_MS;
        let stable_ms = match cx.image.brokers.get(&preferred)?.false_fences {
            0 => 0,
            _ => cx.active_since_ms.get(&preferred)? + STABLE_MS,
        };
        Some((preferred, settled_ms.max(stable_ms)))
    }
}
