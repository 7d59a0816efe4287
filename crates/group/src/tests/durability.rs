use taffrail_protocol::ErrorCode as E;
use taffrail_protocol::messages::join_group::JoinGroupResponse;
use taffrail_protocol::messages::offset_commit::{OffsetCommitRequest, OffsetCommitResponse};
use taffrail_protocol::messages::offset_fetch::OffsetFetchResponseGroup;

use super::harness::Harness;
use super::requests::*;
use crate::limits::MAX_HELD_RESPONSES;
use crate::{DeleteGroup, Request, Response};

#[test]
fn nothing_is_told_before_it_is_committed() {
    let mut h = Harness::new();
    h.commits_at_once = false;
    let tickets = [h.send(commit("", -1, "t", 0, 1)), h.send(fetch_all())];
    let later = [h.send(commit("", -1, "t", 0, 2)), h.send(fetch_all())];
    assert!(h.responses.is_empty());
    h.commit_one();
    assert_eq!(h.responses.keys().copied().collect::<Vec<_>>(), tickets);

    h.fail_over();
    assert_eq!(h.answer::<OffsetCommitResponse>(later[0]).topics[0].partitions[0].error_code, E::NOT_COORDINATOR);
    let fetched: OffsetFetchResponseGroup = h.answer(later[1]);
    assert_eq!((fetched.error_code, fetched.topics), (E::NOT_COORDINATOR, vec![]));
    assert_eq!(h.offsets(), [("t".into(), 0, 1)]);
}

#[test]
fn commits_pipeline_and_then_share_a_batch() {
    let mut h = Harness::new();
    h.commits_at_once = false;
    for offset in 0..1000 {
        h.send(commit("", -1, "t", 0, offset));
    }
    assert_eq!(h.in_flight.len(), 2);
    (0..3).for_each(|_| h.commit_one());
    assert_eq!(h.log.iter().map(|batch| batch.header.record_count()).collect::<Vec<_>>(), [1, 1, 998]);
    assert_eq!(h.responses.len(), 1000);
}

#[test]
fn a_change_of_members_waits_for_the_one_before() {
    let mut h = Harness::new();
    h.commits_at_once = false;
    h.send(enter("a"));
    h.send(enter("b"));
    assert_eq!(h.in_flight.len(), 1);
    h.commit_one();
    assert_eq!(h.in_flight.len(), 1);
}

#[test]
fn a_backlog_turns_requests_away_at_once() {
    let mut h = Harness::new();
    h.commits_at_once = false;
    h.send(commit("", -1, "t", 0, 1));
    for _ in 1..MAX_HELD_RESPONSES {
        h.send(heartbeat("a", 1));
    }
    assert_eq!(h.commit(commit("", -1, "t", 0, 2)), E::COORDINATOR_LOAD_IN_PROGRESS);
    h.commit_one();
    assert_eq!(h.offsets(), [("t".into(), 0, 1)]);
}

#[test]
fn deleting_very_many_offsets_takes_several_batches() {
    let mut h = Harness::new();
    h.grow_topic("t", 5000);
    let group_id = "g".repeat(1000);
    for partition in 0..5000 {
        h.send(OffsetCommitRequest { group_id: group_id.clone(), ..commit("", -1, "t", partition, 1) });
    }
    h.call(DeleteGroup { group_id });
    assert_eq!((h.log.len(), h.compacted_log()), (5002, vec![]));
}

#[test]
fn a_stable_classic_group_carries_on_after_a_failover() {
    let mut h = Harness::new();
    let (a, b) = h.stable_pair();
    let before = h.describe();
    h.advance(SESSION_MS - 1);
    h.fail_over();
    h.advance(SESSION_MS - 1);
    assert_eq!(h.describe(), before);
    assert_eq!(h.call(heartbeat(&a, 1)).error_code, E::NONE);
    h.advance(1);
    assert_eq!(h.call(heartbeat(&b, 1)).error_code, E::UNKNOWN_MEMBER_ID);
}

#[test]
fn a_generation_that_was_announced_survives_a_failover() {
    let mut h = Harness::new();
    let (a, _) = h.static_pair();
    let a_join = h.send(static_join("a", &a));
    let b = h.call(static_join("b", "")).member_id;
    assert_eq!(h.answer::<JoinGroupResponse>(a_join).generation_id, 2);
    h.fail_over();
    assert_eq!(h.state(), "classic CompletingRebalance");
    assert_eq!(h.call(static_join("b", &b)).generation_id, 2, "the restarted member must not be fenced");
    h.call(sync(&a, 2, &[(&b, &[1])]));
    assert_eq!(h.call(sync(&b, 2, &[])).assignment, assignment(&[1]));
}

#[test]
fn classic_members_are_never_told_of_loading_in_a_heartbeat_or_sync() {
    let refused = |request: Request| request.refuse(E::COORDINATOR_LOAD_IN_PROGRESS);
    assert!(matches!(refused(heartbeat("a", 1).into()), Response::Heartbeat(r) if r.error_code == E::NONE));
    let sync = sync("a", 1, &[]).into();
    assert!(matches!(refused(sync), Response::Sync(r) if r.error_code == E::REBALANCE_IN_PROGRESS));
}
