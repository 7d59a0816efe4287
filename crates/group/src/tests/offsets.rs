use taffrail_metadata::Record;
use taffrail_protocol::ErrorCode as E;
use taffrail_protocol::messages::join_group::JoinGroupRequest;
use taffrail_protocol::messages::list_groups::ListGroupsRequest;
use taffrail_protocol::messages::offset_commit::OffsetCommitRequest;
use taffrail_protocol::messages::offset_delete::{
    OffsetDeleteRequest, OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use taffrail_protocol::messages::offset_fetch::{OffsetFetchRequestGroup, OffsetFetchRequestTopics};

use super::harness::Harness;
use super::requests::*;
use crate::{DeleteGroup, DescribeGroup};

const MINUTE_MS: u64 = 60_000;

fn with_short_retention() -> Harness {
    let mut h = Harness::new();
    h.set("offsets.retention.minutes", 1);
    h.set("offsets.retention.check.interval.ms", 1000);
    h.create_topic("u", 1);
    h
}

fn delete_offset(h: &mut Harness, topic: &str, partition_index: i32) -> E {
    let partitions = vec![OffsetDeleteRequestPartition { partition_index }];
    let topics = vec![OffsetDeleteRequestTopic { name: topic.into(), partitions }];
    let response = h.call(OffsetDeleteRequest { group_id: "g".into(), topics });
    response.topics.first().map_or(response.error_code, |topic| topic.partitions[0].error_code)
}

fn delete_group(h: &mut Harness) -> E {
    h.call(DeleteGroup { group_id: "g".into() }).error_code
}

#[test]
fn offsets_are_stored_rewound_and_fetched_without_any_member() {
    let mut h = Harness::new();
    h.commit(commit("", -1, "t", 1, 50));
    let mut rewind = commit("", -1, "t", 1, 20);
    rewind.topics[0].partitions[0].committed_leader_epoch = 4;
    rewind.topics[0].partitions[0].committed_metadata = Some("é".repeat(4096));
    assert_eq!(h.commit(rewind), E::NONE);
    h.fail_over();

    let topics = Some(vec![OffsetFetchRequestTopics { name: "t".into(), partition_indexes: vec![1, 2, 1] }]);
    let fetched = h.call(OffsetFetchRequestGroup { topics, ..fetch_all() }).topics.remove(0).partitions;
    let seen = fetched.into_iter().map(|one| (one.committed_offset, one.committed_leader_epoch, one.metadata.unwrap()));
    assert_eq!(seen.collect::<Vec<_>>(), [(20, 4, "é".repeat(4096)), (-1, -1, String::new())]);
    assert_eq!((h.state(), h.describe().protocol_type), ("classic Empty".into(), String::new()));
}

#[test]
fn each_partition_of_a_commit_has_its_own_outcome() {
    let mut h = Harness::new();
    let mut request = commit("", -1, "t", 0, 1);
    request
        .topics
        .extend([("t", 1), ("t", 6), ("t", -1), ("nope", 0)].map(|(t, p)| commit("", -1, t, p, 1).topics.remove(0)));
    request.topics[1].partitions[0].committed_metadata = Some("x".repeat(4097));
    let outcomes: Vec<_> = h.call(request).topics.iter().map(|topic| topic.partitions[0].error_code).collect();
    let unknown = E::UNKNOWN_TOPIC_OR_PARTITION;
    assert_eq!(outcomes, [E::NONE, E::OFFSET_METADATA_TOO_LARGE, unknown, unknown, unknown]);
    assert_eq!(h.offsets(), [("t".into(), 0, 1)]);
}

#[test]
fn a_commit_too_large_for_a_batch_is_refused() {
    let mut h = Harness::new();
    let mut request = OffsetCommitRequest { group_id: "g".repeat(1000), ..commit("", -1, "t", 0, 1) };
    request.topics[0].partitions = vec![request.topics[0].partitions[0].clone(); 20_000];
    assert_eq!((h.commit(request), h.log.len()), (E::INVALID_COMMIT_OFFSET_SIZE, 0));
}

#[test]
fn only_current_members_commit_to_a_live_group() {
    let mut h = Harness::new();
    let first_error = |h: &mut Harness, version, request| {
        h.call_at::<OffsetCommitRequest>(version, request).topics[0].partitions[0].error_code
    };
    assert_eq!(first_error(&mut h, 8, commit("a", 1, "t", 0, 1)), E::ILLEGAL_GENERATION);
    assert_eq!(first_error(&mut h, 9, commit("a", 1, "t", 0, 1)), E::GROUP_ID_NOT_FOUND);
    let (a, _) = h.stable_pair();
    assert_eq!(h.commit(commit("", -1, "t", 0, 1)), E::UNKNOWN_MEMBER_ID);
    assert_eq!(h.commit(commit(&a, 2, "t", 0, 1)), E::ILLEGAL_GENERATION);

    let mut h = Harness::new();
    h.call(enter("a"));
    assert_eq!(h.commit(commit("", -1, "t", 0, 1)), E::UNKNOWN_MEMBER_ID);
    assert_eq!(first_error(&mut h, 8, commit("a", 1, "t", 0, 1)), E::UNSUPPORTED_VERSION);
    for (id, member_epoch, error) in
        [("a", 1, E::NONE), ("a", 2, E::STALE_MEMBER_EPOCH), ("z", 1, E::UNKNOWN_MEMBER_ID)]
    {
        let request = OffsetFetchRequestGroup { member_id: Some(id.into()), member_epoch, ..fetch_all() };
        assert_eq!(h.call(request).error_code, error);
    }
    assert_eq!(h.offsets(), []);
    h.call(beat("a", -1));
    assert_eq!(h.commit(commit("", -1, "t", 0, 1)), E::NONE);
}

#[test]
fn offsets_are_deleted_only_where_no_member_reads() {
    for is_classic in [true, false] {
        let mut h = with_short_retention();
        assert_eq!(delete_offset(&mut h, "t", 0), E::GROUP_ID_NOT_FOUND);
        h.commit(commit("", -1, "t", 0, 1));
        h.commit(commit("", -1, "u", 0, 1));
        if is_classic {
            drop(h.stable_pair())
        } else {
            drop(h.call(enter("a")))
        }
        assert_eq!(delete_offset(&mut h, "t", 0), E::GROUP_SUBSCRIBED_TO_TOPIC);
        assert_eq!(delete_offset(&mut h, "u", 1), E::UNKNOWN_TOPIC_OR_PARTITION);
        assert_eq!(delete_offset(&mut h, "u", 0), E::NONE);
        assert_eq!(delete_group(&mut h), E::NON_EMPTY_GROUP);
        h.fail_over();
        assert_eq!(h.offsets(), [("t".into(), 0, 1)]);

        h.advance(50_000);
        assert_eq!(delete_group(&mut h), E::NONE);
        assert_eq!(delete_group(&mut h), E::GROUP_ID_NOT_FOUND);
        assert_eq!((h.compacted_log(), h.coordinator.next_wake_ms()), (vec![], None));
    }
}

#[test]
fn a_live_group_of_another_protocol_type_keeps_all_its_offsets() {
    let mut h = with_short_retention();
    h.commit(commit("", -1, "u", 0, 1));
    let connector = JoinGroupRequest { protocol_type: "connect".into(), session_timeout_ms: 600_000, ..join("") };
    let id = h.call_at(3, connector).member_id;
    h.call(sync(&id, 1, &[]));
    assert_eq!(delete_offset(&mut h, "u", 0), E::NON_EMPTY_GROUP);
    h.advance(2 * MINUTE_MS);
    assert_eq!(h.offsets().len(), 1);
}

#[test]
fn without_members_each_offset_expires_from_its_commit() {
    let mut h = with_short_retention();
    h.commit(commit("", -1, "t", 0, 1));
    h.commit(OffsetCommitRequest { retention_time_ms: 2 * MINUTE_MS as i64, ..commit("", -1, "t", 1, 1) });
    h.advance(MINUTE_MS - 1000);
    h.commit(commit("", -1, "t", 2, 1));
    h.fail_over();
    h.advance(1000);
    assert_eq!(h.offsets(), [("t".into(), 1, 1), ("t".into(), 2, 1)]);
    h.advance(MINUTE_MS - 1000);
    assert_eq!(h.offsets(), [("t".into(), 1, 1)]);
    h.advance(1000);
    assert_eq!((h.state(), h.compacted_log(), h.coordinator.next_wake_ms()), (String::new(), vec![], None));
}

#[test]
fn subscribed_offsets_expire_only_from_when_the_group_empties() {
    for is_classic in [true, false] {
        let mut h = with_short_retention();
        h.commit(commit("", -1, "t", 0, 1));
        h.commit(commit("", -1, "u", 0, 1));
        h.set("group.consumer.session.timeout.ms", 600_000);
        let mut id = String::new();
        if is_classic {
            id = h.call_at(3, JoinGroupRequest { session_timeout_ms: 600_000, ..join("") }).member_id;
            h.call(sync(&id, 1, &[]));
        } else {
            h.call(enter("a"));
        }
        h.advance(3 * MINUTE_MS);
        assert_eq!(h.offsets(), [("t".into(), 0, 1)]);

        if is_classic {
            drop(h.call(leave(&id)))
        } else {
            drop(h.call(beat("a", -1)))
        }
        h.advance(MINUTE_MS / 2);
        h.fail_over();
        h.advance(MINUTE_MS / 2 - 1000);
        assert_eq!(h.offsets().len(), 1);
        h.advance(1000);
        assert_eq!((h.state(), h.compacted_log()), (String::new(), vec![]));
    }
}

#[test]
fn offsets_go_with_their_topic_even_if_it_came_back_unseen() {
    let mut h = with_short_retention();
    h.create_topic("v", 1);
    for topic in ["t", "u", "v"] {
        h.commit(commit("", -1, topic, 0, 1));
    }
    h.delete_topic("u");
    assert_eq!(h.offsets().len(), 2);

    let again = h.topic_creation("t", 6);
    h.apply_unseen(&Record::DeleteTopic { topic: h.topic_id("t") });
    h.apply_unseen(&again);
    h.log = h.compacted_log();
    h.fail_over();
    assert_eq!(h.offsets(), [("v".into(), 0, 1)]);
    assert_eq!(h.compacted_log().len(), 1);
}

#[test]
fn groups_are_listed_by_state_and_type_and_limited_in_number() {
    let mut h = Harness::new();
    h.set("group.max.groups.per.partition", 2);
    let commit_to = |group_id: &str| OffsetCommitRequest { group_id: group_id.into(), ..commit("", -1, "t", 0, 1) };
    h.call(enter("a"));
    assert_eq!(h.commit(commit_to("")), E::NONE);
    assert_eq!(h.commit(commit_to("third")), E::POLICY_VIOLATION);
    assert_eq!(h.commit(commit_to("")), E::NONE);
    for (states, types, expected) in [
        (&[][..], &[][..], &["", "g"][..]),
        (&["STABLE "], &[], &["g"]),
        (&[], &["Classic"], &[""]),
        (&["Empty"], &["consumer"], &[]),
        (&[], &["share"], &[]),
    ] {
        let listed = h.call(ListGroupsRequest { states_filter: strings(states), types_filter: strings(types) }).groups;
        assert_eq!(listed.iter().map(|group| &group.group_id).collect::<Vec<_>>(), expected);
    }
    for (version, error) in [(5, E::NONE), (6, E::GROUP_ID_NOT_FOUND)] {
        let described = h.call_at(version, DescribeGroup { group_id: "third".into() });
        assert_eq!((described.error_code, &*described.group_state), (error, "Dead"));
    }
}
