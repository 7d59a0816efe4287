//! A replica whose log is damaged: it stops counting as a copy, and then copies the partition afresh.
//!
//! Its files are touched only once the image says that others hold the committed records, and even then they are
//! kept until it is in sync again.

use taffrail_metadata::Harm;

use super::Change;
use super::context::{Context, log_id};
use super::follower::Follower;
use super::leader::Leader;
use super::partition::{Local, RETRY_MS, Replica, Role};

const SALVAGE_RETRY_MS: u64 = 30_000;

pub(super) struct Damaged {
    /// The last leader epoch in which it may have acknowledged anything. Until that ends, the leader could still
    /// put it in the ISR on the strength of those acknowledgements.
    last_acknowledging_epoch: i32,
}

impl Local {
    /// A damaged log that could not be opened leads only if a person asked for it, and then with what is left of it.
    pub fn make_usable(&self, cx: &mut Context) -> bool {
        if !self.log(cx).is_usable() {
            tracing::warn!(partition = cx.image.partition_name(self.id), "leading with the part before the damage");
            if let Err(error) = cx.volume.salvage(log_id(self.id), cx.now.wall_ms) {
                cx.report(self.id, "salvage", &error);
            }
        }
        if let Err(error) = cx.volume.end_copying(log_id(self.id)) {
            cx.report(self.id, "take over", &error);
        }
        self.log(cx).is_usable()
    }
}

impl Damaged {
    /// For a log that has acknowledged nothing in the current leader epoch.
    pub fn silent() -> Self {
        Self { last_acknowledging_epoch: -1 }
    }
}

impl Replica {
    pub(super) fn review_damage(&mut self, cx: &mut Context) {
        let Self { local, role } = self;
        let (id, me) = (local.id, cx.me.id);
        let is_damaged = local.log(cx).damage().is_some();
        local.view.note_damage(is_damaged);
        if !is_damaged && !matches!(role, Role::Damaged(_)) {
            return;
        }
        if let Role::Follower(follower) = role {
            follower.stop(local, cx);
            *role = Role::Damaged(Damaged { last_acknowledging_epoch: local.state.leader_epoch });
        }
        if local.state.leader == Some(me) && matches!(role, Role::Damaged(_)) {
            // The salvage failed, for want of space or descriptors. It reads the whole log, so it is retried seldom.
            if local.salvaging.is_due(id, cx) {
                local.salvaging.retry_after(SALVAGE_RETRY_MS, id, cx);
                if local.make_usable(cx) {
                    let mut leader = Box::new(Leader::new(local, cx));
                    leader.follow_image(local, cx);
                    *role = Role::Leader(leader);
                }
            }
            return;
        }
        let state = &local.state;
        let trusted =
            |damaged: &Damaged| state.quorum.contains(&me) || damaged.last_acknowledging_epoch == state.leader_epoch;
        if !matches!(role, Role::Damaged(damaged) if !trusted(damaged)) {
            // A leader serves on until its successor is chosen, and for good if it has the only copy.
            let harm = if local.log(cx).is_usable() { Harm::Blemished } else { Harm::Unusable };
            if state.can_spare(me, harm, &cx.image) && local.disowning.is_due(id, cx) {
                cx.changes.push(Change::Disown(id, harm));
            }
        } else if state.leader.is_some_and(|leader| leader != me) && local.disowning.is_due(id, cx) {
            tracing::warn!(partition = cx.image.partition_name(id), "setting the damaged log aside, to copy it afresh");
            match cx.volume.set_aside(log_id(id), cx.now.wall_ms) {
                Ok(()) => *role = Role::Follower(Follower::default()),
                Err(error) => cx.report(id, "set aside", &error),
            }
            local.disowning.retry_after(RETRY_MS, id, cx);
        }
    }
}
