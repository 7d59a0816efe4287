use bytes::Bytes;
use taffrail_protocol::ErrorCode as E;
use taffrail_protocol::messages::heartbeat::HeartbeatRequest;
use taffrail_protocol::messages::join_group::{JoinGroupRequest, JoinGroupRequestProtocol, JoinGroupResponse};
use taffrail_protocol::messages::leave_group::{LeaveGroupRequest, MemberIdentity};
use taffrail_protocol::messages::sync_group::{SyncGroupRequest, SyncGroupResponse};

use super::harness::Harness;
use super::requests::*;
use crate::limits::{MAX_GROUP_BYTES, MAX_ID_BYTES, MAX_MEMBER_BYTES};

fn offering(member_id: &str, names: &[&str]) -> JoinGroupRequest {
    JoinGroupRequest { protocols: names.iter().map(|name| protocol(name, &["t"], &[])).collect(), ..join(member_id) }
}

fn with_metadata(bytes: usize) -> JoinGroupRequest {
    let protocols = vec![JoinGroupRequestProtocol { name: "range".into(), metadata: vec![0; bytes].into() }];
    JoinGroupRequest { protocols, ..join("") }
}

#[test]
fn a_newcomer_starts_a_rebalance_in_which_the_leader_assigns() {
    let mut h = Harness::new();
    let (a, b) = h.stable_pair();
    let c = h.new_member_id();
    assert!(c.starts_with("client-"));
    assert_eq!(h.call(heartbeat(&a, 1)).error_code, E::NONE);

    let c_join = h.send(join(&c));
    assert_eq!(h.call(heartbeat(&a, 1)).error_code, E::REBALANCE_IN_PROGRESS);
    assert_eq!(h.commit(commit(&a, 1, "t", 0, 5)), E::NONE, "members commit before they let go");
    let a_join = h.send(join(&a));
    assert!(h.is_waiting(a_join));
    let follower = h.call(join(&b));
    assert_eq!((follower.generation_id, follower.leader, follower.members.len()), (2, a.clone(), 0));
    assert_eq!(h.answer::<JoinGroupResponse>(a_join).members.len(), 3);
    assert_eq!(h.answer::<JoinGroupResponse>(c_join).protocol_name.as_deref(), Some("range"));
    assert_eq!(h.commit(commit(&a, 2, "t", 0, 6)), E::REBALANCE_IN_PROGRESS);
    assert_eq!(h.call(heartbeat(&a, 1)).error_code, E::ILLEGAL_GENERATION);

    let c_sync = h.send(sync(&c, 2, &[]));
    assert!(h.is_waiting(c_sync));
    assert_eq!(h.state(), "classic CompletingRebalance");
    h.call(sync(&a, 2, &[(&a, &[0]), (&c, &[1])]));
    assert_eq!(h.answer::<SyncGroupResponse>(c_sync).assignment, assignment(&[1]));
    assert_eq!(h.call(sync(&b, 2, &[])).assignment, Bytes::new());
    let described = h.describe();
    assert_eq!((&*described.group_state, &*described.protocol_data), ("Stable", "range"));
    assert_eq!(described.members[0].client_host, "/127.0.0.1");
}

#[test]
fn version_0_joins_at_once_and_rebalances_within_its_session_timeout() {
    let mut h = Harness::new();
    h.version = 0;
    let old_join = || JoinGroupRequest { rebalance_timeout_ms: -1, ..join("") };
    let first = h.call(old_join());
    assert_eq!((first.error_code, first.generation_id), (E::NONE, 1));
    h.call(sync(&first.member_id, 1, &[]));
    let second = h.send(old_join());
    h.advance(SESSION_MS - 1);
    assert_eq!(h.call(heartbeat(&first.member_id, 1)).error_code, E::REBALANCE_IN_PROGRESS);
    h.advance(1);
    let second: JoinGroupResponse = h.answer(second);
    assert_eq!((second.members.len(), &second.leader), (1, &second.member_id));
    assert_eq!(h.call(leave(&first.member_id)).error_code, E::UNKNOWN_MEMBER_ID);
    assert_eq!(h.call(leave(&second.member_id)).error_code, E::NONE);
    assert_eq!(h.state(), "classic Empty");
}

#[test]
fn the_initial_delay_runs_from_the_last_newcomer_up_to_the_rebalance_timeout() {
    let mut h = Harness::new();
    h.set("group.initial.rebalance.delay.ms", 3000);
    h.version = 3;
    let first = h.send(join(""));
    h.advance(2000);
    h.send(join(""));
    h.advance(2999);
    assert!(h.is_waiting(first));
    h.advance(1);
    assert_eq!(h.answer::<JoinGroupResponse>(first).members.len(), 2);

    let other = || JoinGroupRequest { group_id: "other".into(), ..join("") };
    let first = h.send(other());
    for _ in 0..REBALANCE_MS / 2000 {
        assert!(h.is_waiting(first));
        h.send(other());
        h.advance(2000);
    }
    assert!(!h.is_waiting(first));
}

#[test]
fn silent_members_are_removed_and_a_commit_counts_as_a_heartbeat() {
    let mut h = Harness::new();
    let (a, b) = h.stable_pair();
    h.advance(SESSION_MS - 1);
    assert_eq!(h.commit(commit(&b, 1, "t", 3, 1)), E::NONE);
    assert_eq!(h.state(), "classic Stable");
    h.advance(1);
    assert_eq!(h.call(heartbeat(&a, 1)).error_code, E::UNKNOWN_MEMBER_ID);
    assert_eq!(h.call(join(&b)).leader, b);
}

#[test]
fn a_pending_member_holds_up_a_rebalance_only_for_its_session() {
    let mut h = Harness::new();
    let (a, gone) = (h.new_member_id(), h.new_member_id());
    let a_join = h.send(join(&a));
    h.advance(SESSION_MS - 1);
    assert!(h.is_waiting(a_join));
    h.advance(1);
    assert_eq!(h.answer::<JoinGroupResponse>(a_join).members.len(), 1);
    assert_eq!(h.call(join(&gone)).error_code, E::UNKNOWN_MEMBER_ID);
}

#[test]
fn a_leader_that_never_assigns_is_removed() {
    let mut h = Harness::new();
    let (a, b) = h.stable_pair();
    h.send(join(&a));
    h.call(join(&b));
    let b_sync = h.send(sync(&b, 2, &[]));
    for _ in 0..REBALANCE_MS / 5000 {
        assert_eq!(h.call(heartbeat(&a, 2)).error_code, E::NONE);
        h.advance(5000);
    }
    assert_eq!(h.answer::<SyncGroupResponse>(b_sync).error_code, E::REBALANCE_IN_PROGRESS);
    assert_eq!(h.call(join(&b)).leader, b);
}

#[test]
fn a_follower_rebalances_only_with_new_metadata_and_a_repeated_join_replaces_the_first() {
    let mut h = Harness::new();
    let (_, b) = h.stable_pair();
    assert_eq!(h.call(join(&b)).generation_id, 1);
    assert_eq!(h.state(), "classic Stable");
    let first = h.send(join_owning(&b, &[3]));
    assert_eq!(h.state(), "classic PreparingRebalance");
    let second = h.send(join_owning(&b, &[3]));
    assert_eq!(h.answer::<JoinGroupResponse>(first).error_code, E::REBALANCE_IN_PROGRESS);
    h.call(leave(&b));
    assert_eq!(h.answer::<JoinGroupResponse>(second).error_code, E::UNKNOWN_MEMBER_ID);
}

#[test]
fn members_vote_among_the_protocols_that_all_have() {
    let mut h = Harness::new();
    let ids = [h.new_member_id(), h.new_member_id(), h.new_member_id()];
    h.send(offering(&ids[0], &["x", "b", "a"]));
    h.send(offering(&ids[1], &["x", "a", "b", "a"]));
    assert_eq!(h.call(offering(&ids[2], &["a", "b"])).protocol_name.as_deref(), Some("a"));
    assert_eq!(h.call(offering("", &["x"])).error_code, E::INCONSISTENT_GROUP_PROTOCOL);
    let connector = JoinGroupRequest { protocol_type: "connect".into(), ..offering("", &["a"]) };
    assert_eq!(h.call(connector).error_code, E::INCONSISTENT_GROUP_PROTOCOL);
    let wrong_name = SyncGroupRequest { protocol_name: Some("b".into()), ..sync(&ids[0], 1, &[]) };
    assert_eq!(h.call(wrong_name).error_code, E::INCONSISTENT_GROUP_PROTOCOL);
}

#[test]
fn a_static_member_restarts_without_a_rebalance_and_fences_its_old_self() {
    let mut h = Harness::new();
    let (a, old_b) = h.static_pair();
    let b = h.call(static_join("b", ""));
    assert_eq!((b.generation_id, b.leader), (1, a.clone()));
    assert!(b.member_id.starts_with("b-") && b.member_id != old_b);
    h.fail_over();
    assert_eq!(h.call(sync(&b.member_id, 1, &[])).assignment, assignment(&[3, 4, 5]));
    assert_eq!(h.call(heartbeat(&a, 1)).error_code, E::NONE);
    let zombie = HeartbeatRequest { group_instance_id: Some("b".into()), ..heartbeat(&old_b, 1) };
    assert_eq!(h.call(zombie).error_code, E::FENCED_INSTANCE_ID);
    assert_eq!(h.call(static_join("b", &old_b)).error_code, E::FENCED_INSTANCE_ID);
    let mut zombie = commit(&old_b, 1, "t", 3, 1);
    zombie.group_instance_id = Some("b".into());
    assert_eq!(h.commit(zombie), E::FENCED_INSTANCE_ID);
}

#[test]
fn a_static_leader_that_restarts_does_not_assign() {
    let mut h = Harness::new();
    h.static_pair();
    let told = h.call_at(9, static_join("a", ""));
    assert!(told.skip_assignment && told.leader == told.member_id && told.members.len() == 2);
    let not_told = h.call_at(8, static_join("a", ""));
    assert!(not_told.leader == told.member_id && not_told.members.is_empty());
    assert_eq!(h.state(), "classic Stable");
}

#[test]
fn a_static_member_that_restarts_with_other_topics_starts_a_rebalance() {
    let mut h = Harness::new();
    h.static_pair();
    let first =
        h.send(JoinGroupRequest { protocols: vec![protocol("range", &["t", "u"], &[])], ..static_join("b", "") });
    assert_eq!(h.state(), "classic PreparingRebalance");
    h.send(static_join("b", ""));
    assert_eq!(h.answer::<JoinGroupResponse>(first).error_code, E::FENCED_INSTANCE_ID);
}

#[test]
fn a_late_static_member_keeps_its_place_until_an_administrator_removes_it() {
    let mut h = Harness::new();
    let (a, b) = h.static_pair();
    let b_join = h.send(JoinGroupRequest { group_instance_id: Some("b".into()), ..join_owning(&b, &[3]) });
    for _ in 0..REBALANCE_MS / 5000 {
        h.call(heartbeat(&a, 1));
        h.advance(5000);
    }
    let joined: JoinGroupResponse = h.answer(b_join);
    assert_eq!((joined.leader, joined.members.len()), (b, 2));

    let by_instance = |id: &str| MemberIdentity { group_instance_id: Some(id.into()), ..Default::default() };
    let left = h.call(LeaveGroupRequest { members: vec![by_instance("a"), by_instance("z")], ..leave("") });
    assert_eq!(left.members.iter().map(|one| one.error_code).collect::<Vec<_>>(), [E::NONE, E::UNKNOWN_MEMBER_ID]);
    assert_eq!(h.describe().members.len(), 1);
}

#[test]
fn the_size_limit_counts_pending_members_and_applies_live() {
    let mut h = Harness::new();
    let (a, b) = h.stable_pair();
    h.set("group.max.size", 3);
    let pending = h.new_member_id();
    assert_eq!(h.call(join("")).error_code, E::GROUP_MAX_SIZE_REACHED);
    h.call(leave(&pending));
    assert_eq!(h.state(), "classic Stable");

    h.set("group.max.size", 1);
    let a_join = h.send(join(&a));
    assert_eq!(h.call(join(&b)).error_code, E::GROUP_MAX_SIZE_REACHED);
    assert_eq!(h.answer::<JoinGroupResponse>(a_join).members.len(), 1);
}

#[test]
fn bad_joins_are_refused_and_leave_no_group() {
    let mut h = Harness::new();
    let long = "x".repeat(MAX_ID_BYTES + 1);
    for (request, error) in [
        (JoinGroupRequest { group_id: String::new(), ..join("") }, E::INVALID_GROUP_ID),
        (JoinGroupRequest { group_id: long.clone(), ..join("") }, E::INVALID_GROUP_ID),
        (JoinGroupRequest { session_timeout_ms: 5999, ..join("") }, E::INVALID_SESSION_TIMEOUT),
        (JoinGroupRequest { session_timeout_ms: 1_800_001, ..join("") }, E::INVALID_SESSION_TIMEOUT),
        (JoinGroupRequest { protocol_type: String::new(), ..join("") }, E::INCONSISTENT_GROUP_PROTOCOL),
        (offering("", &[]), E::INCONSISTENT_GROUP_PROTOCOL),
        (offering("", &["a"; 101]), E::INVALID_REQUEST),
        (static_join(&long, ""), E::INVALID_REQUEST),
        (with_metadata(MAX_MEMBER_BYTES), E::MESSAGE_TOO_LARGE),
        (join("stranger"), E::UNKNOWN_MEMBER_ID),
    ] {
        assert_eq!(h.call(request).error_code, error);
    }
    assert_eq!((h.state(), h.log.len(), h.coordinator.next_wake_ms()), (String::new(), 0, None));
}

#[test]
fn a_group_of_large_members_is_stored_up_to_its_limit() {
    let mut h = Harness::new();
    h.set("group.initial.rebalance.delay.ms", 1);
    h.version = 3;
    let large = || with_metadata(MAX_MEMBER_BYTES - 1000);
    let tickets: Vec<_> = (0..MAX_GROUP_BYTES / MAX_MEMBER_BYTES).map(|_| h.send(large())).collect();
    assert_eq!(h.call(large()).error_code, E::GROUP_MAX_SIZE_REACHED);
    h.advance(1);
    let leader = h.answer::<JoinGroupResponse>(tickets[0]).member_id;
    h.fail_over();
    assert_eq!(h.describe().members.len(), tickets.len());

    let mut oversized = sync(&leader, 1, &[(&leader, &[])]);
    oversized.assignments[0].assignment = vec![0; MAX_GROUP_BYTES + 1].into();
    assert_eq!(h.call(oversized).error_code, E::MESSAGE_TOO_LARGE);
}
