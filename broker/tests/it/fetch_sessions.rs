use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::fetch::{FetchRequest, FetchResponse, ForgottenTopic};

use crate::support::*;

fn in_session(session_id: i32, session_epoch: i32, topic: &Topic, from: &[(i32, i64)]) -> FetchRequest {
    FetchRequest { session_id, session_epoch, ..fetch_request(topic, from) }
}

/// The partitions that a response lists, each with its number of batches.
fn listed(response: FetchResponse) -> Vec<(i32, usize)> {
    partitions_of(response).iter().map(|data| (data.partition_index, batches_of(data).len())).collect()
}

#[test]
fn an_incremental_fetch_lists_only_what_changed() {
    let cluster = Cluster::single();
    let (mut producer, mut client) = (cluster.client(0), cluster.client(0));
    for version in [7, 18] {
        let topic = producer.create(&format!("v{version}"), 3, &[]);
        let mut write = |partition| producer.ask(&produce_request(&topic, [(partition, batch(&["x"]))]));
        let opened = client.ask_at(version, &in_session(0, 0, &topic, &[(0, 0), (1, 0)]));
        let id = opened.session_id;
        assert_ne!(id, 0);
        assert_eq!(listed(opened), [(0, 0), (1, 0)]);
        assert_eq!(listed(client.ask_at(version, &in_session(id, 1, &topic, &[]))), []);

        let parked =
            client.send_at(version, &FetchRequest { max_wait_ms: FOREVER_MS, ..in_session(id, 2, &topic, &[]) });
        client.assert_silent();
        write(1);
        assert_eq!(listed(client.receive(parked)), [(1, 1)]);
        // Until the client moves on, it gets the same records. A partition that it adds is listed once.
        assert_eq!(listed(client.ask_at(version, &in_session(id, 3, &topic, &[]))), [(1, 1)]);
        assert_eq!(listed(client.ask_at(version, &in_session(id, 4, &topic, &[(1, 1), (2, 0)]))), [(2, 0)]);

        write(0);
        write(2);
        let forgotten_topics_data =
            vec![ForgottenTopic { topic: topic.name.clone(), topic_id: topic.id, partitions: vec![0] }];
        let forgetting = FetchRequest { forgotten_topics_data, ..in_session(id, 5, &topic, &[]) };
        assert_eq!(listed(client.ask_at(version, &forgetting)), [(2, 1)]);

        assert_eq!(client.ask_at(version, &in_session(id, -1, &topic, &[])).session_id, 0);
        let closed = client.ask_at(version, &in_session(id, 6, &topic, &[]));
        assert_eq!(closed.error_code, ErrorCode::FETCH_SESSION_ID_NOT_FOUND);
    }
}

#[test]
fn a_session_refuses_a_wrong_id_epoch_or_way_to_name_topics() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    let topic = client.create("t", 1, &[]);
    let id = client.ask(&in_session(0, 0, &topic, &[(0, 0)])).session_id;
    let next = in_session(id, 1, &topic, &[]);
    assert_eq!(client.ask(&in_session(id ^ 1, 1, &topic, &[])).error_code, ErrorCode::FETCH_SESSION_ID_NOT_FOUND);
    assert_eq!(client.ask(&in_session(id, 2, &topic, &[])).error_code, ErrorCode::INVALID_FETCH_SESSION_EPOCH);
    assert_eq!(client.ask_at(12, &next).error_code, ErrorCode::FETCH_SESSION_TOPIC_ID_ERROR);
    assert_eq!(cluster.client(0).ask(&next).error_code, ErrorCode::FETCH_SESSION_ID_NOT_FOUND);
    assert_eq!(listed(client.ask(&next)), []);
}

#[test]
fn a_session_hears_of_a_new_log_start_and_keeps_hearing_of_an_error() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    let topic = client.create("t", 1, &[]);
    client.produce(&topic, batch(&["a", "b"]));
    let id = client.ask(&in_session(0, 0, &topic, &[(0, 2)])).session_id;
    client.ask(&trim_request(&topic, 1));
    assert_eq!(only(client.ask(&in_session(id, 1, &topic, &[]))).log_start_offset, 1);
    client.ask(&delete_request("t"));
    for epoch in [2, 3] {
        assert_eq!(only(client.ask(&in_session(id, epoch, &topic, &[]))).error_code, ErrorCode::UNKNOWN_TOPIC_ID);
    }
}

#[test]
fn partitions_take_turns_when_a_response_cannot_hold_them_all() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    let topic = client.create("t", 3, &[]);
    client.ask(&produce_request(&topic, (0..30).map(|n| (n % 3, sized_batch(100)))));
    // The client never moves on, so every partition always has more to give.
    let all = [(0, 0), (1, 0), (2, 0)];
    let (mut id, mut served) = (0, Vec::new());
    for epoch in 0..6 {
        let from = if epoch == 0 { &all[..] } else { &[] };
        let response = client.ask(&FetchRequest { max_bytes: 400, ..in_session(id, epoch, &topic, from) });
        id = response.session_id;
        served.extend(listed(response).into_iter().filter(|(_, batches)| *batches > 0).map(|(index, _)| index));
    }
    assert_eq!(served, [0, 1, 2, 0, 1, 2]);
}

#[test]
fn past_the_limit_of_sessions_a_fetch_is_served_without_one() {
    let cluster = Cluster::start(1, &["max.incremental.fetch.session.cache.slots=1"]);
    let (mut first, mut second) = (cluster.client(0), cluster.client(0));
    let topic = first.create("t", 1, &[]);
    first.produce(&topic, batch(&["x"]));
    let open = in_session(0, 0, &topic, &[(0, 0)]);
    assert_ne!(first.ask(&open).session_id, 0);
    let without = second.ask(&open);
    assert_eq!((without.session_id, listed(without)), (0, vec![(0, 1)]));
    drop(first);
    wait_until("the closed connection's slot is free", || second.ask(&open).session_id != 0);
}

#[test]
fn a_session_cannot_grow_far_beyond_the_cluster() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    let topic = client.create("t", 1, &[]);
    let many: Vec<(i32, i64)> = (0..1_002).map(|partition| (partition, 0)).collect();
    assert_eq!(client.ask(&in_session(0, 0, &topic, &many)).session_id, 0);
    assert_eq!(client.ask_at(12, &in_session(0, 0, &Topic::unknown(&"x".repeat(250)), &[(0, 0)])).session_id, 0);
    let id = client.ask(&in_session(0, 0, &topic, &many[1..])).session_id;
    assert_ne!(id, 0);
    assert_eq!(client.ask(&in_session(id, 1, &topic, &many[..1])).error_code, ErrorCode::FETCH_SESSION_ID_NOT_FOUND);
}
