use taffrail_metadata::OFFSETS_TOPIC;
use taffrail_protocol::ErrorCode as E;
use taffrail_protocol::messages::consumer_group_heartbeat::{ConsumerGroupHeartbeatRequest as Beat, TopicPartitions};

use super::harness::Harness;
use super::requests::*;
use crate::limits::{MAX_ID_BYTES, MAX_REGEX_BYTES, MAX_REGEX_SUBSCRIPTIONS};

const ALL: [i32; 6] = [0, 1, 2, 3, 4, 5];
const CONSUMER_SESSION_MS: u64 = 45_000;

fn matching(member_id: &str, regex: &str) -> Beat {
    Beat { subscribed_topic_names: None, subscribed_topic_regex: Some(regex.into()), ..enter(member_id) }
}

fn as_instance(instance_id: &str, request: Beat) -> Beat {
    Beat { instance_id: Some(instance_id.into()), ..request }
}

fn target_topics(h: &mut Harness) -> Vec<String> {
    let member = h.describe_consumers().members.remove(0);
    member.target_assignment.topic_partitions.into_iter().map(|topic| topic.topic_name).collect()
}

/// `a` has epoch 1, and has been told to give partitions 3 to 5 to `b`, which has epoch 2.
fn handing_over() -> Harness {
    let mut h = Harness::new();
    assert_eq!(told(h.call(enter("a"))), (1, Some(ALL.into())));
    assert_eq!(told(h.call(enter("b"))), (2, Some(vec![])));
    assert_eq!(told(h.call(beat("a", 1))), (1, Some(vec![0, 1, 2])));
    h
}

#[test]
fn a_partition_moves_only_after_its_owner_has_let_go() {
    let mut h = handing_over();
    assert_eq!(told(h.call(h.owning("a", 1, &[0, 1, 2, 5]))).0, 1);
    assert_eq!(told(h.call(beat("b", 2))), (2, None));
    assert_eq!(h.state(), "consumer Reconciling");
    assert_eq!(h.commit(commit("a", 1, "t", 5, 9)), E::NONE);

    assert_eq!(told(h.call(h.owning("a", 1, &[0, 1, 2]))), (2, None));
    assert_eq!(told(h.call(beat("b", 2))), (2, Some(vec![3, 4, 5])));
    assert_eq!(h.state(), "consumer Stable");
    assert_eq!(h.commit(commit("a", 1, "t", 5, 9)), E::STALE_MEMBER_EPOCH);

    assert_eq!(told(h.call(beat("a", -1))), (-1, None));
    assert_eq!(h.state(), "consumer Assigning");
    assert_eq!(told(h.call(beat("b", 2))), (3, Some(ALL.into())));
}

#[test]
fn heartbeats_are_quick_until_the_group_has_settled_and_then_write_nothing() {
    let mut h = Harness::new();
    assert_eq!(h.call(enter("a")).heartbeat_interval_ms, 500);
    assert_eq!(told(h.call(beat("a", 1))), (1, Some(ALL.into())), "repeated until it is confirmed");
    h.call(h.owning("a", 1, &ALL));
    h.advance(5000);
    let batches = h.log.len();
    let response = h.call(beat("a", 1));
    assert_eq!((response.heartbeat_interval_ms, response.assignment, h.log.len()), (5000, None, batches));
}

#[test]
fn a_grant_that_is_taken_back_is_announced_even_if_the_member_never_reported_it() {
    let mut h = handing_over();
    h.call(h.owning("a", 1, &[0, 1, 2]));
    assert_eq!(told(h.call(beat("b", 2))), (2, Some(vec![3, 4, 5])));
    h.call(enter("c"));
    assert_eq!(told(h.call(h.owning("b", 2, &[3, 4]))), (3, Some(vec![3, 4])));
}

#[test]
fn a_grant_whose_response_was_lost_is_repeated_before_it_is_taken_back() {
    let mut h = Harness::new();
    h.call(enter("a"));
    h.call(h.owning("a", 1, &ALL));
    h.call(enter("b"));
    h.call(beat("a", 1));
    h.call(h.owning("a", 1, &[0, 1, 2]));
    h.call(beat("b", -1));
    assert_eq!(told(h.call(beat("a", 2))), (3, Some(ALL.into())), "this response is lost");
    h.call(enter("c"));
    assert_eq!(told(h.call(beat("a", 3))), (3, Some(ALL.into())));
    assert_eq!(told(h.call(h.owning("a", 3, &ALL))), (3, Some(vec![0, 1, 2])));
}

#[test]
fn a_lost_response_is_forgiven_and_a_wrong_epoch_is_fenced() {
    let mut h = handing_over();
    assert_eq!(told(h.call(h.owning("a", 1, &[0, 1, 2]))).0, 2);
    assert_eq!(told(h.call(h.owning("a", 1, &[0, 1, 2]))).0, 2);
    assert_eq!(h.call(h.owning("a", 1, &ALL)).error_code, E::FENCED_MEMBER_EPOCH);
    assert_eq!(h.call(beat("a", 3)).error_code, E::FENCED_MEMBER_EPOCH);
    assert_eq!(h.call(beat("z", 2)).error_code, E::UNKNOWN_MEMBER_ID);
    assert_eq!(told(h.call(enter("a"))), (2, Some(vec![0, 1, 2])));
}

#[test]
fn a_member_that_does_not_let_go_is_removed_even_across_a_failover() {
    let mut h = handing_over();
    h.fail_over();
    h.advance(REBALANCE_MS - 1);
    assert_eq!(told(h.call(beat("a", 1))), (1, Some(vec![0, 1, 2])));
    assert_eq!(told(h.call(beat("b", 2))), (2, Some(vec![])));
    h.advance(1);
    assert_eq!(h.call(beat("a", 1)).error_code, E::UNKNOWN_MEMBER_ID);
    assert_eq!(told(h.call(beat("b", 2))), (3, Some(ALL.into())));
    h.advance(CONSUMER_SESSION_MS);
    assert_eq!(h.state(), "consumer Empty");
}

#[test]
fn a_group_has_its_own_timing_and_not_anothers() {
    let mut h = Harness::new();
    let own = [("consumer.heartbeat.interval.ms", "7000"), ("consumer.session.timeout.ms", "50000")];
    h.configure_group("other", &own);
    h.call(enter("a"));
    h.advance(10_000);
    assert_eq!(h.call(beat("a", 1)).heartbeat_interval_ms, 5000);
    h.configure_group("g", &own);
    assert_eq!(h.call(beat("a", 1)).heartbeat_interval_ms, 7000);
    h.fail_over();
    h.advance(49_999);
    assert_eq!(h.state(), "consumer Stable");
    h.advance(1);
    assert_eq!(h.state(), "consumer Empty");
}

#[test]
fn members_heartbeat_within_their_session_whatever_is_set() {
    let mut h = Harness::new();
    h.call(enter("a"));
    h.advance(10_000);
    h.configure_group("g", &[("consumer.heartbeat.interval.ms", "15000")]);
    h.set("group.consumer.session.timeout.ms", 12_000);
    assert_eq!(h.call(beat("a", 1)).heartbeat_interval_ms, 4000);
}

#[test]
fn a_static_member_finds_its_partitions_waiting() {
    let mut h = Harness::new();
    h.call(as_instance("i", enter("a")));
    assert_eq!(h.call(as_instance("i", enter("a2"))).error_code, E::UNRELEASED_INSTANCE_ID);
    assert_eq!(told(h.call(as_instance("i", beat("a", -2)))), (-2, None));
    assert_eq!(h.call(beat("a", 1)).error_code, E::FENCED_MEMBER_EPOCH);
    h.fail_over();
    assert_eq!(told(h.call(as_instance("i", enter("a2")))), (1, Some(ALL.into())));
    assert_eq!(h.call(as_instance("i", beat("a", 1))).error_code, E::FENCED_INSTANCE_ID);

    h.call(as_instance("i", beat("a2", -2)));
    assert_eq!(told(h.call(enter("b"))), (2, Some(vec![])));
    h.advance(CONSUMER_SESSION_MS - 1);
    h.call(beat("b", 2));
    h.advance(1);
    assert_eq!(told(h.call(beat("b", 2))), (3, Some(ALL.into())));
}

#[test]
fn the_assignment_follows_topics_as_they_come_grow_and_go() {
    let mut h = Harness::new();
    assert_eq!(told(h.call(Beat { subscribed_topic_names: Some(strings(&["u"])), ..enter("a") })), (1, Some(vec![])));
    h.create_topic("other", 1);
    assert_eq!(h.state(), "consumer Stable");
    h.create_topic("u", 1);
    assert_eq!(told(h.call(beat("a", 1))), (2, Some(vec![0])));
    h.grow_topic("u", 1);
    assert_eq!(told(h.call(beat("a", 2))), (3, Some(vec![0, 1])));
    let owned = TopicPartitions { topic_id: h.topic_id("u"), partitions: vec![0, 1] };
    h.call(Beat { topic_partitions: Some(vec![owned]), ..beat("a", 3) });
    h.delete_topic("u");
    assert_eq!(told(h.call(beat("a", 3))), (3, Some(vec![])));
    assert_eq!(told(h.call(h.owning("a", 3, &[]))).0, 4);

    let creation = h.topic_creation("u", 3);
    h.apply_unseen(&creation);
    h.fail_over();
    assert_eq!(told(h.call(beat("a", 4))), (5, Some(vec![0, 1, 2])));
}

#[test]
fn a_regex_matches_whole_names_and_no_internal_topic() {
    for (regex, expected) in [
        ("log", &["log"][..]),
        ("log|t", &["t", "log"]),
        ("(^log.*)", &["log", "log.a", "logxa"]),
        (r"\Qlog.\E\w", &["log.a"]),
        (r"(?i)LOG\.A", &["log.a"]),
        (".*", &["t", "log", "log.a", "logxa"]),
        ("", &[]),
    ] {
        let mut h = Harness::new();
        h.create_topic("log", 1);
        h.call(matching("a", regex));
        for name in ["log.a", "logxa", OFFSETS_TOPIC] {
            h.create_topic(name, 1);
        }
        h.call(beat("a", 1));
        assert_eq!(target_topics(&mut h), expected, "{regex}");
    }
}

#[test]
fn a_regex_adds_to_the_names_until_it_is_cleared() {
    let mut h = Harness::new();
    h.create_topic("u", 1);
    h.call(enter("a"));
    h.call(Beat { subscribed_topic_regex: Some("u".into()), ..beat("a", 1) });
    assert_eq!(target_topics(&mut h), ["t", "u"]);
    h.call(Beat { subscribed_topic_regex: Some(String::new()), ..beat("a", 2) });
    assert_eq!(target_topics(&mut h), ["t"]);
}

#[test]
fn the_assignor_is_the_one_that_most_members_name() {
    let mut h = Harness::new();
    h.call(enter("a"));
    assert_eq!(h.describe_consumers().assignor_name, "uniform");
    h.call(Beat { server_assignor: Some("range".into()), ..enter("b") });
    assert_eq!(h.describe_consumers().assignor_name, "range");
    h.set("group.consumer.assignors", "uniform");
    assert_eq!(
        h.call(Beat { server_assignor: Some("range".into()), ..enter("c") }).error_code,
        E::UNSUPPORTED_ASSIGNOR
    );
}

#[test]
fn version_0_is_given_a_member_id() {
    let mut h = Harness::new();
    assert_eq!(h.call_at(0, enter("")).member_id.map(|id| id.len()), Some(22));
}

#[test]
fn bad_heartbeats_are_refused_with_a_reason_and_leave_no_group() {
    let mut h = Harness::new();
    let names = (0..10_000).map(|number| format!("{number:0200}")).collect();
    for (request, error) in [
        (Beat { group_id: " ".into(), ..enter("a") }, E::INVALID_REQUEST),
        (enter(""), E::INVALID_REQUEST),
        (enter(&"x".repeat(MAX_ID_BYTES + 1)), E::INVALID_REQUEST),
        (beat("a", -2), E::INVALID_REQUEST),
        (beat("a", -3), E::INVALID_REQUEST),
        (as_instance("", enter("a")), E::INVALID_REQUEST),
        (Beat { rebalance_timeout_ms: -1, ..enter("a") }, E::INVALID_REQUEST),
        (Beat { subscribed_topic_names: None, ..enter("a") }, E::INVALID_REQUEST),
        (Beat { subscribed_topic_names: Some(names), ..enter("a") }, E::INVALID_REQUEST),
        (Beat { topic_partitions: h.owning("a", 0, &[0]).topic_partitions, ..enter("a") }, E::INVALID_REQUEST),
        (Beat { server_assignor: Some("sticky".into()), ..enter("a") }, E::UNSUPPORTED_ASSIGNOR),
        (matching("a", "a)|(b"), E::INVALID_REGULAR_EXPRESSION),
        (matching("a", "a\\"), E::INVALID_REGULAR_EXPRESSION),
        (matching("a", "((a{99}){99}){99}"), E::INVALID_REGULAR_EXPRESSION),
        (matching("a", &"a".repeat(MAX_REGEX_BYTES + 1)), E::INVALID_REGULAR_EXPRESSION),
    ] {
        let response = h.call(request);
        assert_eq!((response.error_code, response.error_message.is_some()), (error, true), "{response:?}");
    }
    assert_eq!(h.call(beat("a", 1)).error_code, E::UNKNOWN_MEMBER_ID);
    assert_eq!((h.state(), h.log.len()), (String::new(), 0));
}

#[test]
fn members_and_regexes_are_limited() {
    let mut h = Harness::new();
    for number in 0..MAX_REGEX_SUBSCRIPTIONS {
        told(h.call(matching(&number.to_string(), &format!("x{number}"))));
    }
    assert_eq!(h.call(matching("a", "new")).error_code, E::INVALID_REGULAR_EXPRESSION);
    told(h.call(matching("a", "x0")));
    h.set("group.consumer.max.size", MAX_REGEX_SUBSCRIPTIONS + 1);
    assert_eq!(h.call(enter("b")).error_code, E::GROUP_MAX_SIZE_REACHED);
    told(h.call(enter("a")));
}

#[test]
fn a_crowd_joining_a_large_group_shares_one_assignment() {
    let mut h = Harness::new();
    h.grow_topic("t", 9_994);
    for number in 0..100 {
        assert_eq!(told(h.call(enter(&number.to_string()))).0, 1);
    }
    assert_eq!(h.state(), "consumer Assigning");
    h.advance(500);
    assert_eq!(told(h.call(beat("1", 1))).0, 100);
    let members = h.describe_consumers().members;
    assert!(members.iter().all(|member| member.target_assignment.topic_partitions[0].partitions.len() == 100));
}
