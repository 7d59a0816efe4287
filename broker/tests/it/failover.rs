//! What clients are told when leaders change.

use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::describe_cluster::DescribeClusterRequest;
use taffrail_protocol::messages::fetch::FetchRequest;
use taffrail_protocol::messages::produce::ProduceRequest;

use crate::support::*;

fn with_epochs(mut request: FetchRequest, current: i32, last_fetched: i32) -> FetchRequest {
    let asked = &mut request.topics[0].partitions[0];
    (asked.current_leader_epoch, asked.last_fetched_epoch) = (current, last_fetched);
    request
}

#[test]
fn a_deposed_leader_wakes_its_fetches_and_points_every_client_to_its_successor() {
    let cluster = Cluster::start(2, &["broker.rack=rack-{id}"]);
    let topic = cluster.replicated_topic("t");
    let mut client = cluster.client(0);
    let mut parked = [-1, 0].map(|epoch| {
        let mut consumer = cluster.client(0);
        let ticket = consumer.send(&with_epochs(parked_fetch(&topic, 0), epoch, -1));
        (consumer, ticket)
    });
    parked[1].0.assert_silent();
    cluster.move_leader(&topic, 1);
    let leader = (1, client.partition(&topic).leader_epoch);
    let endpoint = (1, cluster.address(1).to_owned(), Some("rack-1".to_owned()));

    for ((mut consumer, ticket), error) in
        parked.into_iter().zip([ErrorCode::NOT_LEADER_OR_FOLLOWER, ErrorCode::FENCED_LEADER_EPOCH])
    {
        let mut response = consumer.receive(ticket);
        let node = response.node_endpoints.remove(0);
        assert_eq!((node.node_id, format!("{}:{}", node.host, node.port), node.rack), endpoint);
        let data = only(response);
        assert_eq!(
            (data.error_code, (data.current_leader.leader_id, data.current_leader.leader_epoch)),
            (error, leader)
        );
    }
    let mut response = client.ask(&produce_request(&topic, [(0, batch(&["x"]))]));
    assert_eq!(outcomes(&response), [(ErrorCode::NOT_LEADER_OR_FOLLOWER, -1)]);
    let (node, hint) =
        (response.node_endpoints.remove(0), &response.responses[0].partition_responses[0].current_leader);
    assert_eq!((node.node_id, format!("{}:{}", node.host, node.port), node.rack), endpoint);
    assert_eq!((hint.leader_id, hint.leader_epoch), leader);

    assert_eq!(client.list_offset(&topic, LATEST).error_code, ErrorCode::NOT_LEADER_OR_FOLLOWER);
    assert_eq!(
        client.ask(&trim_request(&topic, 0)).topics[0].partitions[0].error_code,
        ErrorCode::NOT_LEADER_OR_FOLLOWER
    );
    assert_eq!(cluster.client(1).ask(&produce_request(&topic, [(0, batch(&["x"]))])).node_endpoints, []);
}

#[test]
fn each_leader_epoch_ends_where_the_next_began_and_stale_epochs_are_refused() {
    let mut cluster = Cluster::start(3, &[]);
    let topic = cluster.replicated_topic("t");
    cluster.client(0).produce(&topic, batch(&["a", "b"]));
    cluster.kill(0);
    cluster.wait_for_partition(&topic, |partition| partition.leader_id == 1);
    let second = cluster.client(1).partition(&topic).leader_epoch;
    cluster.client(1).produce(&topic, batch(&["c"]));
    cluster.launch(0);
    cluster.wait_for_partition(&topic, |partition| partition.isr_nodes.len() == 3);
    cluster.move_leader(&topic, 2);
    let without_records = cluster.client(2).partition(&topic).leader_epoch;
    cluster.move_leader(&topic, 0);
    let mut client = cluster.client(0);
    let current = client.partition(&topic).leader_epoch;

    let end_of = |client: &mut Client, epoch| {
        let found = client.ask(&epoch_request(&topic, epoch, current)).topics.remove(0).partitions.remove(0);
        assert_eq!(found.error_code, ErrorCode::NONE);
        (found.leader_epoch, found.end_offset)
    };
    for end in [3, 4] {
        let ends = [0, second, without_records, current, current + 1, -1].map(|epoch| end_of(&mut client, epoch));
        assert_eq!(ends, [(0, 2), (second, 3), (second, 3), (current, end), (-1, -1), (-1, -1)]);
        client.produce(&topic, batch(&["d"]));
    }
    let stamped: Vec<i32> = batches_of(&client.fetch(&topic, 0)).iter().map(|b| b.header.leader_epoch()).collect();
    assert_eq!(stamped, [0, second, current, current]);
    assert_eq!([EARLIEST, LATEST].map(|time| client.list_offset(&topic, time).leader_epoch), [0, current]);

    // A consumer that read offset 2 in the first epoch has a record that this log does not.
    let diverged = only(client.ask(&with_epochs(parked_fetch(&topic, 3), current, 0)));
    assert_eq!((diverged.diverging_epoch.epoch, diverged.diverging_epoch.end_offset), (0, 2));
    assert_eq!(values_of(&diverged), [""; 0]);
    assert_eq!(values_of(&only(client.ask(&with_epochs(parked_fetch(&topic, 2), current, 0)))), ["c", "d", "d"]);

    for (believed, error) in
        [(current - 1, ErrorCode::FENCED_LEADER_EPOCH), (current + 1, ErrorCode::UNKNOWN_LEADER_EPOCH)]
    {
        assert_eq!(only(client.ask(&with_epochs(parked_fetch(&topic, 0), believed, -1))).error_code, error);
        assert_eq!(client.ask(&epoch_request(&topic, 0, believed)).topics[0].partitions[0].error_code, error);
        let mut request = offsets_request(&topic, LATEST);
        request.topics[0].partitions[0].current_leader_epoch = believed;
        assert_eq!(client.ask(&request).topics[0].partitions[0].error_code, error);
    }
}

#[test]
fn lost_brokers_show_in_metadata_and_stop_acks_all_until_one_returns() {
    let mut cluster = Cluster::start(3, &[]);
    let topic = cluster.replicated_topic("t");
    let mut client = cluster.client(0);
    let lonely = client.create_assigned("lonely", &[2]);
    client.produce(&topic, batch(&["a"]));
    cluster.kill(1);
    cluster.kill(2);
    cluster.wait_for_partition(&topic, |partition| partition.offline_replicas == [1, 2]);
    assert_eq!(client.partition(&topic).isr_nodes, [0]);
    let offline = client.partition(&lonely);
    assert_eq!((offline.error_code, offline.leader_id), (ErrorCode::LEADER_NOT_AVAILABLE, -1));
    wait_until("the killed brokers are unlisted", || client.metadata(&[]).brokers.len() == 1);
    let all = client.ask(&DescribeClusterRequest { include_fenced_brokers: true, ..Default::default() }).brokers;
    assert_eq!(all.iter().map(|broker| broker.is_fenced).collect::<Vec<_>>(), [false, true, true]);

    assert_eq!(client.try_produce(&topic, batch(&["refused"])), (ErrorCode::NOT_ENOUGH_REPLICAS, -1));
    let unsafe_write = ProduceRequest { acks: 1, ..produce_request(&topic, [(0, batch(&["b"]))]) };
    assert_eq!(outcomes(&client.ask(&unsafe_write)), [(ErrorCode::NONE, 1)]);
    let parked = client.send(&parked_fetch(&topic, 1));
    client.assert_silent();
    cluster.launch(1);
    assert_eq!(values_of(&only(client.receive(parked))), ["b"]);
    assert_eq!(client.produce(&topic, batch(&["c"])), 2);
}

#[test]
fn a_new_leader_gives_no_latest_offset_until_it_has_committed_what_it_inherited() {
    let mut cluster = Cluster::start(3, &[]);
    let topic = cluster.replicated_topic("t");
    let (mut old, mut new) = (cluster.client(0), cluster.client(1));
    let (first, second) = (batch(&["committed"]), batch(&["inherited"]));
    let both_bytes = (first.len() + second.len()) as i64;
    old.produce(&topic, first);
    cluster.pause(2);
    old.ask(&ProduceRequest { acks: 1, ..produce_request(&topic, [(0, second)]) });
    wait_until("the successor has both", || new.log_bytes() == both_bytes);
    cluster.kill(0);
    wait_until("the successor leads", || new.partition(&topic).leader_id == 1);
    for (version, error) in [(4, ErrorCode::LEADER_NOT_AVAILABLE), (5, ErrorCode::OFFSET_NOT_AVAILABLE)] {
        assert_eq!(new.ask_at(version, &offsets_request(&topic, LATEST)).topics[0].partitions[0].error_code, error);
    }
    assert_eq!(new.list_offset(&topic, EARLIEST).offset, 0);
    cluster.resume(2);
    assert_eq!(new.end_offset(&topic), 2);
}

#[test]
fn clients_are_made_to_reconnect_when_a_silent_broker_is_fenced() {
    let cluster = Cluster::start(2, &["broker.session.timeout.ms=5000"]);
    let mut client = cluster.client(0);
    let topic = client.create_assigned("t", &[0]);
    client.produce(&topic, batch(&["x"]));
    cluster.pause(1);
    client.assert_closed();
    wait_until("it is fenced", || cluster.client(0).metadata(&[]).brokers.len() == 1);
    assert_eq!(cluster.client(0).produce(&topic, batch(&["y"])), 1);
}
