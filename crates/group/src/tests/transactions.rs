use taffrail_protocol::ErrorCode as E;
use taffrail_protocol::batch::Verdict::{Abort, Commit};
use taffrail_protocol::batch::{Marker, Verdict};
use taffrail_protocol::messages::offset_commit::OffsetCommitRequest;
use taffrail_protocol::messages::offset_fetch::{OffsetFetchRequestGroup, OffsetFetchRequestTopics};

use super::harness::Harness;
use super::requests::*;
use crate::{CommitInTransaction, DeleteGroup, FetchStableOffsets};

fn commit_in(h: &mut Harness, producer_id: i64, offsets: OffsetCommitRequest) -> E {
    h.call(CommitInTransaction { producer_id, producer_epoch: 0, offsets }).topics[0].partitions[0].error_code
}

fn write(h: &mut Harness, producer_id: i64, offset: i64) {
    assert_eq!(commit_in(h, producer_id, commit("", -1, "t", 0, offset)), E::NONE);
}

fn end(h: &mut Harness, producer_id: i64, verdict: Verdict) {
    assert_eq!(
        h.call(Marker { producer_id, producer_epoch: 0, coordinator_epoch: 0, verdict, extent: None }).0,
        E::NONE
    );
}

/// The offset, and whether it is stable. A coordinator that is loaded from the log must say the same.
#[track_caller]
fn offset(h: &mut Harness) -> (i64, bool) {
    let look = |h: &mut Harness| {
        let topics = Some(vec![OffsetFetchRequestTopics { name: "t".into(), partition_indexes: vec![0] }]);
        let request = OffsetFetchRequestGroup { topics, ..fetch_all() };
        let stable = h.call(FetchStableOffsets(request.clone())).topics.remove(0).partitions.remove(0);
        let offset = h.call(request).topics[0].partitions[0].committed_offset;
        let is_stable = (stable.error_code, stable.committed_offset) != (E::UNSTABLE_OFFSET_COMMIT, -1);
        assert!(!is_stable || (stable.error_code, stable.committed_offset) == (E::NONE, offset));
        (offset, is_stable)
    };
    let live = look(h);
    assert_eq!(look(&mut Harness::with_log(h.image.clone(), h.log.clone(), h.now_ms)), live);
    live
}

#[test]
fn the_offset_that_is_later_in_the_log_wins_whichever_commits_last() {
    let mut h = Harness::new();
    write(&mut h, 1, 10);
    write(&mut h, 2, 20);
    write(&mut h, 3, 30);
    assert_eq!(offset(&mut h), (-1, false));
    end(&mut h, 2, Commit);
    h.fail_over();
    end(&mut h, 1, Commit);
    assert_eq!(offset(&mut h), (20, false));
    end(&mut h, 3, Abort);
    assert_eq!(offset(&mut h), (20, true));

    write(&mut h, 1, 40);
    h.commit(commit("", -1, "t", 0, 50));
    end(&mut h, 1, Commit);
    assert_eq!(offset(&mut h), (50, true));
}

#[test]
fn a_deletion_takes_pending_offsets_with_it_and_expiry_does_not() {
    let mut h = Harness::new();
    h.set("offsets.retention.minutes", 1);
    h.commit(commit("", -1, "t", 0, 5));
    h.advance(599_000);
    write(&mut h, 1, 10);
    h.advance(2000);
    assert_eq!(offset(&mut h), (5, false));
    end(&mut h, 1, Commit);
    assert_eq!(offset(&mut h), (10, true));

    write(&mut h, 1, 20);
    assert_eq!(h.call(DeleteGroup { group_id: "g".into() }).error_code, E::NONE);
    end(&mut h, 1, Commit);
    assert_eq!(offset(&mut h), (-1, true));
    write(&mut h, 1, 30);
    h.delete_topic("t");
    h.create_topic("t", 1);
    end(&mut h, 1, Commit);
    assert_eq!(offset(&mut h), (-1, true));
}

#[test]
fn a_producer_is_fenced_with_the_consumer_that_it_names() {
    let mut h = Harness::new();
    assert_eq!(commit_in(&mut h, 1, commit("a", 1, "t", 0, 1)), E::ILLEGAL_GENERATION);
    h.call(enter("a"));
    let mut errors = |member_id: &str, generation| commit_in(&mut h, 1, commit(member_id, generation, "t", 0, 1));
    assert_eq!(
        [errors("a", 1), errors("", -1), errors("a", 0), errors("b", 1)],
        [E::NONE, E::NONE, E::ILLEGAL_GENERATION, E::UNKNOWN_MEMBER_ID]
    );

    let mut h = Harness::new();
    let joined = h.call_at(3, join(""));
    let mut errors = |member_id: &str, generation| commit_in(&mut h, 1, commit(member_id, generation, "t", 0, 1));
    let (id, generation) = (&joined.member_id, joined.generation_id);
    assert_eq!(
        [errors(id, generation), errors("", -1), errors(id, generation + 1), errors("b", generation)],
        [E::NONE, E::NONE, E::ILLEGAL_GENERATION, E::UNKNOWN_MEMBER_ID]
    );
}

#[test]
fn a_commit_behind_the_marker_that_fences_it_never_reaches_the_log() {
    let mut h = Harness::new();
    h.call(Marker { producer_id: 1, producer_epoch: 1, coordinator_epoch: 0, verdict: Abort, extent: None });
    assert_eq!((commit_in(&mut h, 1, commit("", -1, "t", 0, 1)), h.log.len()), (E::INVALID_PRODUCER_EPOCH, 1));
}
