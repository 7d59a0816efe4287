//! When a leader asks to change its ISR (rules 16 and 20).

use taffrail_metadata::proposals::Actor;
use taffrail_metadata::{BrokerId, BrokerList};

use super::Change;
use super::context::Context;
use super::leader::{Leader, Proposal};
use super::partition::{Local, RETRY_MS};

const RESCUE_BACKOFF_MS: u64 = 120_000;

impl Leader {
    /// One proposal at a time: each names the partition epoch that it starts from.
    pub fn may_propose(&self, local: &Local, cx: &mut Context) -> bool {
        if self.retry_at_ms > cx.now.monotonic_ms {
            cx.ticking.insert(local.id);
            return false;
        }
        self.proposal.is_none()
    }

    pub fn review_isr(&mut self, local: &mut Local, cx: &mut Context) {
        if !self.may_propose(local, cx) {
            return;
        }
        let log = local.log(cx);
        let needed = log.high_watermark().max(self.epoch_start_offset);
        let caught_up = self.followers.iter().filter(|remote| {
            !remote.in_isr() && remote.counted(local) >= needed && remote.start_offset() >= log.durable_start_offset()
        });
        let joining: Vec<Actor> = caught_up.filter_map(|remote| remote.live_peer(cx)).collect();
        let lagging = self.followers.iter().filter(|remote| remote.in_isr() && remote.is_lagging(cx));
        let leaving: BrokerList = lagging.map(|remote| remote.broker).collect();
        if joining.is_empty() && leaving.is_empty() {
            return self.lift_doubt(local, needed, cx);
        }
        let (size, min_isr) = (local.state.isr.len(), local.min_isr());
        let breaks_min_isr = size >= min_isr && size + joining.len() - leaving.len() < min_isr;
        // The fault is as likely ours.
        if breaks_min_isr
            && local.next_rescue_ms <= cx.now.monotonic_ms
            && let Some(&to) = (local.state.isr.iter())
                .filter(|broker| **broker != cx.me.id && cx.image.is_active(**broker))
                .min_by_key(|broker| leaving.contains(broker))
        {
            local.next_rescue_ms = cx.now.monotonic_ms + RESCUE_BACKOFF_MS;
            return self.propose_handover(local, to, cx);
        }
        if !leaving.is_empty() {
            let partition = cx.image.partition_name(local.id);
            tracing::warn!(partition, brokers = ?leaving, "dropping followers that lag from the ISR");
        }
        let based_on_epoch = local.state.epoch;
        self.proposal = Some(Proposal { based_on_epoch, joining: joining.iter().map(|actor| actor.id).collect() });
        cx.changes.push(Change::Isr { partition: local.id, based_on_epoch, joining, leaving });
    }

    /// After a change from `Replicated` to `Disk`, tells the image once the ISR has synced up to `needed` (rule 19).
    fn lift_doubt(&mut self, local: &Local, needed: i64, cx: &mut Context) {
        let state = &local.state;
        if state.doubted.iter().any(|broker| state.isr.contains(broker))
            && local.log(cx).synced_offset() >= needed
            && self.followers.iter().all(|remote| !remote.in_isr() || remote.synced_offset() >= needed)
        {
            self.proposal = Some(Proposal { based_on_epoch: state.epoch, joining: BrokerList::new() });
            cx.changes.push(Change::ConfirmSynced { partition: local.id, based_on_epoch: state.epoch });
        }
    }

    pub fn propose_handover(&mut self, local: &Local, to: BrokerId, cx: &mut Context) {
        let based_on_epoch = local.state.epoch;
        self.proposal = Some(Proposal { based_on_epoch, joining: BrokerList::new() });
        cx.changes.push(Change::HandOver { partition: local.id, based_on_epoch, to });
    }

    pub fn proposal_refused(&mut self, based_on_epoch: i32, cx: &Context) {
        if self.proposal.take_if(|proposal| proposal.based_on_epoch == based_on_epoch).is_some() {
            self.retry_at_ms = cx.now.monotonic_ms + RETRY_MS;
        }
    }
}
