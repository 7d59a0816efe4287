use taffrail_protocol::messages::consumer_group_heartbeat::ConsumerGroupHeartbeatRequest as Beat;
use taffrail_protocol::messages::consumer_protocol::ConsumerProtocolAssignment;
use taffrail_protocol::messages::join_group::{JoinGroupRequest, JoinGroupResponse};
use taffrail_protocol::{ErrorCode as E, Message};

use super::harness::Harness;
use super::requests::*;

#[test]
fn a_live_group_moves_to_the_new_protocol_and_back() {
    let mut h = Harness::new();
    let (a, b) = h.stable_pair();
    h.commit(commit(&a, 1, "t", 0, 7));
    assert_eq!(told(h.call(enter("new"))), (3, Some(vec![])));
    assert_eq!(h.describe().error_code, E::GROUP_ID_NOT_FOUND);
    let types: Vec<_> = h.describe_consumers().members.iter().map(|member| member.member_type).collect();
    assert_eq!(types, [0, 0, 1]);
    h.fail_over();

    // `a` is eager: it lets go of everything and joins once.
    assert_eq!(h.call(heartbeat(&a, 1)).error_code, E::REBALANCE_IN_PROGRESS);
    assert_eq!(h.commit(commit(&a, 1, "t", 0, 8)), E::NONE);
    let joined = h.call(join(&a));
    assert_eq!((joined.generation_id, &*joined.leader), (3, ""));
    assert_eq!(h.call(sync(&a, 3, &[])).assignment, assignment(&[0, 1]));
    assert_eq!(told(h.call(beat("new", 3))), (3, Some(vec![2])));

    // `b` is cooperative: it learns what to give up, and joins again when it has.
    assert_eq!(h.call(join_owning(&b, &[3, 4, 5])).generation_id, 1);
    assert_eq!(h.call(sync(&b, 1, &[])).assignment, assignment(&[3, 4]));
    assert_eq!(told(h.call(beat("new", 3))), (3, Some(vec![2])));
    assert_eq!(h.call(join_owning(&b, &[3, 4])).generation_id, 3);
    assert_eq!(told(h.call(beat("new", 3))), (3, Some(vec![2, 5])));
    assert_eq!(h.state(), "consumer Stable");

    h.call(beat("new", -1));
    h.fail_over();
    assert_eq!(h.state(), "classic PreparingRebalance");
    assert_eq!(h.call(heartbeat(&a, 3)).error_code, E::REBALANCE_IN_PROGRESS);
    h.send(join(&a));
    assert_eq!(h.call(join(&b)).generation_id, 4);
    assert_eq!(h.offsets(), [("t".into(), 0, 8)]);
}

#[test]
fn a_member_behind_the_others_keeps_its_partitions_through_a_downgrade() {
    let mut h = Harness::new();
    let (a, b) = h.stable_pair();
    h.call(enter("new"));
    h.call(join(&a));
    h.call(beat("new", -1));
    assert_eq!(h.call(heartbeat(&b, 1)).error_code, E::REBALANCE_IN_PROGRESS);
    assert_eq!(h.commit(commit(&b, 1, "t", 3, 1)), E::NONE);
    assert_eq!(h.commit(commit(&a, 1, "t", 0, 1)), E::ILLEGAL_GENERATION);
}

#[test]
fn an_upgrade_waits_for_a_cooperative_member_that_is_still_revoking() {
    let mut h = Harness::new();
    let a = h.new_member_id();
    h.call(join_owning(&a, &[0, 1, 2, 3, 4, 5]));
    h.call(sync(&a, 1, &[(&a, &[0, 1, 2])]));
    assert_eq!(told(h.call(enter("new"))), (3, Some(vec![])));
    h.call(join_owning(&a, &[0, 1, 2]));
    assert_eq!(told(h.call(beat("new", 3))), (3, Some(vec![3, 4, 5])));
}

#[test]
fn an_upgrade_in_mid_rebalance_sends_the_waiting_members_round_again() {
    let mut h = Harness::new();
    let (a, _) = h.stable_pair();
    let c = h.new_member_id();
    let waiting = [h.send(join(&a)), h.send(join(&c))];
    h.call(enter("new"));
    for ticket in waiting {
        assert_eq!(h.answer::<JoinGroupResponse>(ticket).error_code, E::REBALANCE_IN_PROGRESS);
    }
    assert_eq!(h.call(join(&c)).error_code, E::NONE);
    assert_eq!(h.describe_consumers().members.len(), 4);
}

#[test]
fn a_static_member_changes_protocol_by_restarting() {
    let mut h = Harness::new();
    h.static_pair();
    let upgraded = h.call(Beat { instance_id: Some("b".into()), ..enter("new") });
    assert_eq!(told(upgraded), (2, Some(vec![3, 4, 5])));
    assert_eq!(h.call(static_join("b", "")).error_code, E::NONE);
    assert_eq!((h.state(), h.describe().members.len()), ("classic PreparingRebalance".into(), 2));
}

#[test]
fn a_classic_member_that_ignores_the_call_to_join_is_removed() {
    let mut h = Harness::new();
    let (a, _) = h.stable_pair();
    h.call(enter("new"));
    for _ in 0..REBALANCE_MS / 5000 {
        assert_eq!(h.call(heartbeat(&a, 1)).error_code, E::REBALANCE_IN_PROGRESS);
        h.advance(5000);
    }
    assert_eq!(h.call(heartbeat(&a, 1)).error_code, E::UNKNOWN_MEMBER_ID);
}

#[test]
fn a_refused_upgrade_leaves_the_group_alone() {
    let mut h = Harness::new();
    h.stable_pair();
    let batches = h.log.len();
    assert_eq!(
        h.call(Beat { subscribed_topic_regex: Some("(".into()), ..enter("new") }).error_code,
        E::INVALID_REGULAR_EXPRESSION
    );
    h.set("group.consumer.max.size", 2);
    assert_eq!(h.call(enter("new")).error_code, E::GROUP_MAX_SIZE_REACHED);
    h.set("group.consumer.migration.policy", "downgrade");
    assert_eq!(h.call(enter("new")).error_code, E::GROUP_ID_NOT_FOUND);
    assert_eq!((h.state(), h.log.len()), ("classic Stable".into(), batches));
}

#[test]
fn groups_that_need_their_own_assignor_stay_classic() {
    let with_data = ConsumerProtocolAssignment { user_data: Some("tasks".into()), ..Default::default() };
    for (protocol_type, name, error) in [
        ("connect", "range", E::GROUP_ID_NOT_FOUND),
        ("consumer", "stream", E::GROUP_ID_NOT_FOUND),
        ("consumer", "cooperative-sticky", E::NONE),
    ] {
        let mut h = Harness::new();
        let protocols = vec![protocol(name, &["t"], &[])];
        let id =
            h.call_at(3, JoinGroupRequest { protocol_type: protocol_type.into(), protocols, ..join("") }).member_id;
        let mut request = sync(&id, 1, &[(&id, &[])]);
        request.assignments[0].assignment = with_data.encode_versioned(0);
        h.call(request);
        assert_eq!(h.call(enter("new")).error_code, error, "{protocol_type} {name}");
    }
}

#[test]
fn without_downgrades_only_an_empty_group_becomes_classic() {
    let mut h = Harness::new();
    h.set("group.consumer.migration.policy", "upgrade");
    h.call(enter("new"));
    let connector = JoinGroupRequest { protocol_type: "connect".into(), ..join("") };
    assert_eq!(h.call(connector.clone()).error_code, E::INCONSISTENT_GROUP_PROTOCOL);
    let a = h.new_member_id();
    h.call(join(&a));
    h.call(beat("new", -1));
    assert_eq!(h.state(), "consumer Assigning");
    h.call(leave(&a));
    assert_eq!(h.call_at(3, connector).error_code, E::NONE);
    h.fail_over();
    assert_eq!(h.describe().protocol_type, "connect");
}
