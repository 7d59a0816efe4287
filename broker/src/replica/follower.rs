//! A replica that receives from its leader.

use std::cmp::Ordering;

use taffrail_log::Log;

use super::context::{Context, log_id};
use super::message::{Append, Offer};
use super::partition::Local;
use super::{Message, Payload, Progress, Serving, SessionId};

#[derive(Default)]
pub(super) struct Follower {
    /// Set once our log is known to be a prefix of the leader's, in this leader epoch.
    stream: Option<Stream>,
}

struct Stream {
    session: SessionId,
    acknowledged: Progress,
}

/// The offset up to which two logs hold the same records, or `None` if they have no leader epoch in common.
///
/// One leader wrote all records of an epoch, so logs that share one agree up to where the shorter run of it ends.
fn agreed_offset(ours: &[(i32, i64)], our_end: i64, theirs: &[(i32, i64)], their_end: i64) -> Option<i64> {
    let (mut ours, mut our_end, mut theirs, mut their_end) = (ours, our_end, theirs, their_end);
    loop {
        let (&(our_epoch, our_start), our_rest) = ours.split_last()?;
        let (&(their_epoch, their_start), their_rest) = theirs.split_last()?;
        match our_epoch.cmp(&their_epoch) {
            Ordering::Equal => return Some(our_end.min(their_end)),
            Ordering::Greater => (ours, our_end) = (our_rest, our_start),
            Ordering::Less => (theirs, their_end) = (their_rest, their_start),
        }
    }
}

/// Whether our log, going on from `end_offset`, could keep a value whose tombstone the leader no longer has.
///
/// A copy that has not yet passed the removed tombstones is sound only if it began from a log that lacked the same.
fn misses_tombstones(log: &Log, end_offset: i64, leader_purged_below: i64) -> bool {
    log.purged_below() != leader_purged_below && end_offset < log.purged_below().max(leader_purged_below)
}

impl Follower {
    pub fn accept(&mut self, local: &Local, session: SessionId, offer: &Offer, cx: &mut Context) {
        // With a disk that hangs we would only be given partitions that we cannot serve (rule 20).
        if cx.is_disk_stalled() {
            return self.ask_again(local, session, cx);
        }
        let (id, log) = (log_id(local.id), local.log(cx));
        let (start_offset, end_offset, generation) = (log.start_offset(), log.end_offset(), log.generation());
        let ours: Vec<(i32, i64)> = log.epochs().iter().map(|run| (run.epoch, run.start_offset)).collect();
        // Records of this very epoch came from this leader, perhaps after it made the offer.
        let agreed = match log.last_epoch() == Some(offer.leader_epoch) {
            true => Some(end_offset),
            false => agreed_offset(&ours, end_offset, &offer.epochs, offer.end_offset),
        };
        // A replica that may lead next must not go back below its own start, or it could use offsets again.
        let keeps_start = local.state.quorum.contains(&cx.me.id) && start_offset <= offer.end_offset;
        let floor = if keeps_start { start_offset.max(offer.start_offset) } else { offer.start_offset };
        let resumed = agreed.unwrap_or(floor);
        // Markers do not go in the order of their offsets, so two logs with the same bound may lack different ones.
        let misses_marker = resumed < offer.purged_below && log.oldest_transaction().is_some();
        let is_stale = misses_marker || misses_tombstones(log, resumed, offer.purged_below);
        let cut = match agreed.filter(|offset| *offset >= offer.start_offset.max(start_offset)) {
            _ if is_stale => cx.volume.reset(id, floor, offer.purged_below),
            Some(offset) if offset < end_offset => cx.volume.truncate(id, offset, cx.now.wall_ms),
            Some(_) => Ok(()),
            None if ours.is_empty() && (start_offset, end_offset) == (floor, floor) => Ok(()),
            None => cx.volume.reset(id, floor, offer.purged_below),
        };
        if local.log(cx).generation() != generation {
            // Readers must not go by the old bounds until the round ends.
            local.publish(Serving::No, cx);
        }
        let (partition, leader_epoch) = (local.id, offer.leader_epoch);
        if let Err(error) = cut {
            if let taffrail_log::Error::Damaged(damage) = &error {
                cx.volume.suspect(id, damage.offset);
            }
            cx.report(local.id, "truncate", &error);
            return self.ask_again(local, session, cx);
        }
        let progress = local.progress(cx);
        if progress.end_offset != end_offset {
            let name = cx.image.partition_name(partition);
            tracing::info!(
                partition = name,
                from = end_offset,
                to = progress.end_offset,
                "cut the log to its leader's"
            );
        }
        self.stream = Some(Stream { session, acknowledged: progress });
        cx.outbox.send(session, Message::Joined { partition, leader_epoch, progress });
    }

    pub fn append(&mut self, local: &mut Local, session: SessionId, append: &Append, cx: &mut Context) {
        if self.stream.as_ref().is_none_or(|stream| stream.session != session) {
            return;
        }
        let (id, end_offset) = (log_id(local.id), local.log(cx).end_offset());
        if matches!(append.payload, Payload::Corrupt { .. }) {
            cx.outbox.send(session, Message::BadChecksum { partition: local.id, from_offset: append.from_offset });
        }
        // A deposed leader's file may have been rewritten while these bytes waited to be sent.
        let batches = match &append.payload {
            Payload::Batches(batches)
                if append.from_offset == end_offset
                    && !misses_tombstones(local.log(cx), end_offset, append.marks.purged_below)
                    && batches.iter().all(|batch| batch.header.leader_epoch() <= append.leader_epoch) =>
            {
                batches
            }
            _ => {
                let partition = cx.image.partition_name(local.id);
                tracing::warn!(partition, offset = append.from_offset, "the leader's records do not fit this log");
                return self.ask_again(local, session, cx);
            }
        };
        if !batches.is_empty() {
            if let Err(error) = cx.volume.append(id, batches, cx.now.wall_ms) {
                cx.report(local.id, "append to", &error);
                return self.ask_again(local, session, cx);
            }
            local.plan_sync(cx);
        }
        let log = local.log(cx);
        let high_watermark = append.marks.high_watermark.min(log.end_offset()).max(log.high_watermark());
        let start_offset =
            Some(append.marks.start_offset.min(high_watermark)).filter(|offset| *offset > log.start_offset());
        cx.volume.set_high_watermark(id, high_watermark);
        cx.volume.set_tombstone_bound(id, append.marks.tombstone_bound);
        if let Some(offset) = start_offset {
            cx.volume.advance_start(id, offset);
        }
    }

    pub fn stop(&mut self, local: &Local, cx: &mut Context) {
        if let Some(session) = self.stream.as_ref().map(|stream| stream.session) {
            self.ask_again(local, session, cx);
        }
    }

    fn ask_again(&mut self, local: &Local, session: SessionId, cx: &mut Context) {
        self.stream = None;
        cx.outbox.send(session, Message::Rejoin { partition: local.id, leader_epoch: local.state.leader_epoch });
    }

    /// Tells the leader of any progress that counts.
    pub fn review(&mut self, local: &Local, cx: &mut Context) {
        self.stream.take_if(|stream| !cx.feeds.contains_key(&stream.session));
        let in_sync = self.stream.is_some() && local.state.isr.contains(&cx.me.id);
        local.publish(if in_sync { Serving::Follower } else { Serving::No }, cx);
        let Some(stream) = &mut self.stream else { return };
        let (progress, known) = (local.progress(cx), stream.acknowledged);
        let moved = (progress.start_offset, progress.synced_offset) != (known.start_offset, known.synced_offset);
        if moved || (progress.end_offset > known.end_offset && local.counted(progress) == progress.end_offset) {
            stream.acknowledged = progress;
            let leader_epoch = local.state.leader_epoch;
            cx.outbox.send(stream.session, Message::Ack { partition: local.id, leader_epoch, progress });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::agreed_offset;

    #[test]
    fn logs_agree_up_to_the_end_of_their_last_common_epoch() {
        // A prefix, and a tail that the new leader never received.
        assert_eq!(agreed_offset(&[(1, 0)], 5, &[(1, 0), (2, 9)], 12), Some(5));
        assert_eq!(agreed_offset(&[(1, 0)], 11, &[(1, 0), (2, 9)], 12), Some(9));
        // KIP-279: each log has epochs that the other lacks.
        assert_eq!(agreed_offset(&[(0, 0), (2, 4), (4, 8)], 9, &[(0, 0), (1, 6), (3, 7)], 20), Some(4));
        assert_eq!(agreed_offset(&[(0, 0), (2, 1)], 2, &[(1, 0), (3, 1)], 2), None);
        assert_eq!(agreed_offset(&[], 0, &[(1, 0)], 2), None);
    }
}
