//! Transactions on one broker: what readers see, and what each mistake of a producer gets.

use taffrail_protocol::ErrorCode;
use taffrail_protocol::batch::Verdict::{Abort, Commit};
use taffrail_protocol::messages::api_versions::ApiVersionsRequest;
use taffrail_protocol::messages::fetch::FetchRequest;
use taffrail_protocol::messages::init_producer_id::InitProducerIdRequest;
use taffrail_protocol::messages::list_offsets::ListOffsetsRequest;
use taffrail_protocol::messages::list_transactions::ListTransactionsRequest;
use taffrail_protocol::messages::produce::ProduceRequest;
use taffrail_protocol::messages::write_txn_markers::{
    WritableTxnMarker, WritableTxnMarkerTopic, WriteTxnMarkersRequest,
};

use crate::support::*;

const NONE: ErrorCode = ErrorCode::NONE;
pub const LONG_MS: i32 = 600_000;

fn start() -> (Cluster, Client, Topic) {
    let cluster = Cluster::start(1, &ONE_COORDINATOR);
    let mut client = cluster.client(0);
    let topic = client.create("t", 1, &[]);
    client.coordinator(0, GROUP);
    (cluster, client, topic)
}

pub fn abort_request(topic: &Topic, producer: &Producer, coordinator_epoch: i32) -> WriteTxnMarkersRequest {
    let topics = vec![WritableTxnMarkerTopic { name: topic.name.clone(), partition_indexes: vec![0] }];
    let (producer_id, producer_epoch) = (producer.id, producer.epoch);
    let marker =
        WritableTxnMarker { producer_id, producer_epoch, transaction_result: false, topics, coordinator_epoch };
    WriteTxnMarkersRequest { markers: vec![marker] }
}

#[test]
fn committed_readers_stop_at_an_open_transaction_and_skip_aborted_ones() {
    for generation in [V1, V2] {
        let (cluster, mut client, topic) = start();
        let [mut one, mut other] = ["one", "other"].map(|name| Producer::start(&mut client, name, generation, LONG_MS));
        client.produce(&topic, batch(&["plain"]));
        one.put(&mut client, &topic, "aborted");
        other.transact(&mut client, &topic, "committed", Commit);
        client.await_state("other", "CompleteCommit");

        let held = only(client.ask(&committed_fetch(&topic, 0)));
        assert_eq!((values_of(&held), held.last_stable_offset, held.high_watermark), (vec!["plain".into()], 1, 4));
        assert_eq!((client.stable_offset(&topic), client.end_offset(&topic)), (1, 4));
        assert_eq!(batches_of(&client.fetch(&topic, 0)).len(), 4);
        let by_time =
            |isolation_level| ListOffsetsRequest { isolation_level, ..offsets_request(&topic, MAX_TIMESTAMP) };
        assert_eq!(client.ask(&by_time(1)).topics[0].partitions[0].offset, 0);

        let mut waiting = cluster.client(0);
        let ticket = waiting.send(&FetchRequest { max_wait_ms: FOREVER_MS, ..committed_fetch(&topic, 1) });
        waiting.assert_silent();
        assert_eq!(one.end(&mut client, Abort), NONE);
        assert_eq!(committed_values(&only(waiting.receive(ticket))), ["committed"]);
        one.transact(&mut client, &topic, "next", Commit);
        assert_eq!(client.read_committed(&topic, 0), ["plain", "committed", "next"]);
        // From behind its marker, an abort must not be named: it would hide the producer's next transaction.
        assert_eq!(client.read_committed(&topic, 5), ["next"]);
    }
}

#[test]
fn markers_have_kafkas_key_and_value() {
    let (_cluster, mut client, topic) = start();
    let mut producer = Producer::start(&mut client, "p", V1, LONG_MS);
    [Commit, Abort].into_iter().for_each(|verdict| producer.transact(&mut client, &topic, "x", verdict));
    client.read_committed(&topic, 0);
    let mut bytes = records_of(&client.fetch(&topic, 0));
    let sets = kafka_protocol::records::RecordBatchDecoder::decode_all(&mut bytes).unwrap();
    let markers = sets.iter().flat_map(|set| &set.records).filter(|record| record.control && record.transactional);
    let found: Vec<_> = markers
        .map(|marker| {
            (marker.key.clone().unwrap().to_vec(), marker.value.clone().unwrap().to_vec(), marker.producer_id)
        })
        .collect();
    assert_eq!(found, [(vec![0, 0, 0, 1], vec![0; 6], producer.id), (vec![0; 4], vec![0; 6], producer.id)]);
}

#[test]
fn offsets_count_with_their_transaction_and_are_unstable_until_then() {
    for generation in [V1, V2] {
        let (mut cluster, mut client, topic) = start();
        let mut producer = Producer::start(&mut client, "p", generation, LONG_MS);
        for (offset, verdict, expected) in [(5, Commit, 5), (6, Abort, 5), (7, Commit, 7)] {
            assert_eq!(
                (producer.add_offsets(&mut client), producer.commit_offset(&mut client, &topic, offset)),
                (NONE, NONE)
            );
            assert_eq!(client.stable_group_offset(&topic), Err(ErrorCode::UNSTABLE_OFFSET_COMMIT));
            if offset == 7 {
                cluster.kill(0);
                cluster.launch(0);
                client = cluster.client(0);
                assert_eq!(client.stable_group_offset(&topic), Err(ErrorCode::UNSTABLE_OFFSET_COMMIT));
            }
            assert_eq!(producer.end(&mut client, verdict), NONE);
            assert_eq!(client.await_group_offset(&topic), expected);
        }
    }
}

#[test]
fn a_fenced_producer_can_do_nothing_and_its_transaction_is_aborted() {
    for generation in [V1, V2] {
        let (_cluster, mut client, topic) = start();
        let untouched = client.create("untouched", 1, &[]);
        let mut old = Producer::start(&mut client, "p", generation, LONG_MS);
        old.put(&mut client, &topic, "old");
        let mut new = Producer::start(&mut client, "p", generation, LONG_MS);
        assert!(new.id == old.id && new.epoch > old.epoch);

        assert_eq!(old.write(&mut client, &topic, "late"), ErrorCode::INVALID_PRODUCER_EPOCH);
        assert_eq!(old.write(&mut client, &untouched, "late"), ErrorCode::INVALID_PRODUCER_EPOCH);
        assert_eq!(old.commit_offset(&mut client, &topic, 1), ErrorCode::INVALID_PRODUCER_EPOCH);
        assert_eq!([Commit, Abort].map(|verdict| old.end(&mut client, verdict)), [ErrorCode::PRODUCER_FENCED; 2]);
        let again =
            InitProducerIdRequest { producer_id: old.id, producer_epoch: old.epoch, ..init_request("p", LONG_MS) };
        for (older, error) in [(0, ErrorCode::PRODUCER_FENCED), (1, ErrorCode::INVALID_PRODUCER_EPOCH)] {
            let added = client.ask_at(2 - older, &old.add_request("t", &[0])).results_by_topic_v3_and_below;
            let errors = [
                added[0].results_by_partition[0].partition_error_code,
                client.ask_at(2 - older, &old.add_offsets_request()).error_code,
                client.ask_at(2 - older, &old.end_request(Commit)).error_code,
                client.ask_at(4 - older, &again).error_code,
            ];
            assert_eq!(errors, [error; 4]);
        }
        new.transact(&mut client, &topic, "new", Commit);
        assert_eq!(client.read_committed(&topic, 0), ["new"]);
        assert_eq!((client.end_offset(&untouched), client.await_group_offset(&topic)), (0, -1));
    }
}

#[test]
fn a_write_outside_its_transaction_is_refused_and_leaves_nothing_open() {
    let (_cluster, mut client, topic) = start();
    let mut producer = Producer::start(&mut client, "p", V1, LONG_MS);
    for _before_and_after_a_transaction in 0..2 {
        let request = producer.produce_request(&topic, "outside");
        assert_eq!(outcomes(&client.ask_at(11, &request)), [(ErrorCode::TRANSACTION_ABORTABLE, -1)]);
        assert_eq!(outcomes(&client.ask_at(10, &request)), [(ErrorCode::INVALID_TXN_STATE, -1)]);
        assert_eq!(producer.commit_offset(&mut client, &topic, 1), ErrorCode::TRANSACTION_ABORTABLE);
        let old = client.ask_at(3, &producer.commit_request(&topic, 1));
        assert_eq!(old.topics[0].partitions[0].error_code, ErrorCode::INVALID_TXN_STATE);
        for (transactional_id, error) in [
            (None, ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED),
            (Some(String::new()), ErrorCode::INVALID_REQUEST),
            (Some("unknown".into()), ErrorCode::INVALID_PRODUCER_ID_MAPPING),
        ] {
            assert_eq!(outcomes(&client.ask(&ProduceRequest { transactional_id, ..request.clone() })), [(error, -1)]);
        }
        producer.put(&mut client, &topic, "inside");
        let plain = idempotent(producer.id, producer.epoch, producer.sequence, &["plain"]);
        assert_eq!(client.try_produce(&topic, plain).0, ErrorCode::INVALID_TXN_STATE);
        assert_eq!(producer.end(&mut client, Commit), NONE);
        client.await_state("p", "CompleteCommit");
    }
    assert_eq!((client.read_committed(&topic, 0), client.await_group_offset(&topic)), (vec!["inside".into(); 2], -1));

    let added = client.ask_at(3, &producer.add_request("t", &[0, 1])).results_by_topic_v3_and_below.remove(0);
    let errors: Vec<_> = added.results_by_partition.iter().map(|result| result.partition_error_code).collect();
    assert_eq!(errors, [ErrorCode::OPERATION_NOT_ATTEMPTED, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION]);
    let internal = client.ask_at(3, &producer.add_request("__transaction_state", &[0])).results_by_topic_v3_and_below;
    assert_eq!(internal[0].results_by_partition[0].partition_error_code, ErrorCode::TOPIC_AUTHORIZATION_FAILED);
    assert_eq!(client.describe_transaction("p").transaction_state, "CompleteCommit");
}

#[test]
fn an_end_or_a_write_delayed_into_the_next_transaction_is_fenced() {
    let (_cluster, mut client, topic) = start();
    let mut producer = Producer::start(&mut client, "p", V2, LONG_MS);
    producer.put(&mut client, &topic, "first");
    let late = producer.clone();
    assert_eq!(producer.end(&mut client, Commit), NONE);

    let mut repeated = late.clone();
    assert_eq!((repeated.end(&mut client, Commit), repeated.epoch), (NONE, producer.epoch));
    assert_eq!(late.clone().end(&mut client, Abort), ErrorCode::INVALID_TXN_STATE);
    assert_eq!(producer.clone().end(&mut client, Commit), ErrorCode::INVALID_TXN_STATE);

    producer.put(&mut client, &topic, "second");
    assert_eq!(late.clone().end(&mut client, Commit), ErrorCode::PRODUCER_FENCED);
    assert_eq!(late.clone().write(&mut client, &topic, "late"), ErrorCode::INVALID_PRODUCER_EPOCH);
    assert_eq!(producer.end(&mut client, Abort), NONE);
    assert_eq!(client.read_committed(&topic, 0), ["first"]);
}

#[test]
fn writes_that_are_pipelined_behind_an_end_wait_for_its_marker_and_keep_their_order() {
    let (cluster, mut client, topic) = start();
    let (mut producer, mut writer) = (Producer::start(&mut client, "p", V2, LONG_MS), cluster.client(0));
    for round in 0..20 {
        let request = |sequence| {
            Producer { sequence, ..producer.clone() }.produce_request(&topic, &format!("{round}.{sequence}"))
        };
        let written = settled(|| {
            let tickets = [0, 1, 2].map(|sequence| writer.send(&request(sequence)));
            let errors = tickets.map(|ticket| outcomes(&writer.receive(ticket))[0].0);
            errors.into_iter().find(|error| error.is_err()).unwrap_or(NONE)
        });
        assert_eq!(written, NONE);
        assert_eq!(producer.end(&mut client, if round % 2 == 0 { Commit } else { Abort }), NONE);
    }
    let expected: Vec<_> = (0..20).step_by(2).flat_map(|round| (0..3).map(move |n| format!("{round}.{n}"))).collect();
    assert_eq!(client.read_committed(&topic, 0), expected);
}

#[test]
fn a_transaction_that_times_out_is_aborted_and_its_producer_can_take_a_new_epoch() {
    let (_cluster, mut client, topic) = start();
    let mut producer = Producer::start(&mut client, "p", V2, 1);
    for timeout_ms in [0, -1, 900_001] {
        assert_eq!(client.ask(&init_request("p", timeout_ms)).error_code, ErrorCode::INVALID_TRANSACTION_TIMEOUT);
    }
    // The abort may even come before the append.
    let written = producer.write(&mut client, &topic, "slow");
    assert!([NONE, ErrorCode::INVALID_PRODUCER_EPOCH].contains(&written), "{written}");
    client.await_state("p", "CompleteAbort");
    assert_eq!(producer.end(&mut client, Commit), ErrorCode::PRODUCER_FENCED);

    let request = InitProducerIdRequest {
        producer_id: producer.id,
        producer_epoch: producer.epoch,
        ..init_request("p", LONG_MS)
    };
    let resumed = client.ask(&request);
    assert_eq!((resumed.error_code, resumed.producer_epoch), (NONE, producer.epoch + 1));
    Producer { epoch: resumed.producer_epoch, sequence: 0, ..producer }.transact(&mut client, &topic, "quick", Commit);
    assert_eq!(client.read_committed(&topic, 0), ["quick"]);
}

#[test]
fn an_administrator_finds_an_open_transaction_and_aborts_it() {
    let (_cluster, mut client, topic) = start();
    let mut producer = Producer::start(&mut client, "orders-1", V1, LONG_MS);
    Producer::start(&mut client, "idle", V1, LONG_MS);
    producer.transact(&mut client, &topic, "committed", Commit);
    producer.put(&mut client, &topic, "hanging");

    let mut list = |request: ListTransactionsRequest| {
        let got = client.ask(&request);
        let names: Vec<_> = got.transaction_states.iter().map(|state| state.transactional_id.as_str()).collect();
        format!("{} {names:?} {:?}", got.error_code, got.unknown_state_filters)
    };
    let all = ListTransactionsRequest::default;
    let pattern = |text: &str| ListTransactionsRequest { transactional_id_pattern: Some(text.into()), ..all() };
    assert_eq!(list(all()), r#"NONE ["idle", "orders-1"] []"#);
    assert_eq!(
        list(ListTransactionsRequest { state_filters: vec!["Ongoing".into(), "x".into()], ..all() }),
        r#"NONE ["orders-1"] ["x"]"#
    );
    assert_eq!(
        list(ListTransactionsRequest { producer_id_filters: vec![producer.id], ..all() }),
        r#"NONE ["orders-1"] []"#
    );
    assert_eq!(list(ListTransactionsRequest { duration_filter: i64::MAX, ..all() }), "NONE [] []");
    assert_eq!(list(pattern(r"orders-\d")), r#"NONE ["orders-1"] []"#);
    assert_eq!(list(pattern("(")), "INVALID_REGULAR_EXPRESSION [] []");

    let described = client.describe_transaction("orders-1");
    assert_eq!((described.transaction_timeout_ms, &described.topics[0].topic[..]), (LONG_MS, "t"));
    assert_eq!(client.describe_transaction("unknown").error_code, ErrorCode::TRANSACTIONAL_ID_NOT_FOUND);
    let mut producers = client.ask(&crate::idempotence::producers_request(&topic, vec![0]));
    let state = producers.topics[0].partitions[0].active_producers.remove(0);
    assert_eq!((state.current_txn_start_offset, state.coordinator_epoch), (2, 0));

    let mut write =
        |request: &WriteTxnMarkersRequest| client.ask(request).markers[0].topics[0].partitions[0].error_code;
    let mut commit = abort_request(&topic, &producer, 0);
    commit.markers[0].transaction_result = true;
    assert_eq!(write(&commit), ErrorCode::CLUSTER_AUTHORIZATION_FAILED);
    assert_eq!(write(&abort_request(&topic, &producer, -1)), ErrorCode::TRANSACTION_COORDINATOR_FENCED);
    assert_eq!(
        write(&abort_request(&topic, &Producer { epoch: 9, ..producer.clone() }, 0)),
        ErrorCode::INVALID_PRODUCER_EPOCH
    );
    assert_eq!(write(&abort_request(&Topic::unknown("u"), &producer, 0)), ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
    assert_eq!([i32::MAX, 0].map(|epoch| write(&abort_request(&topic, &producer, epoch))), [NONE; 2]);
    assert_eq!((client.read_committed(&topic, 0), client.end_offset(&topic)), (vec!["committed".into()], 5));
    // The coordinator is not fenced by it.
    assert_eq!(producer.end(&mut client, Abort), NONE);
    client.await_state("orders-1", "CompleteAbort");
}

#[test]
fn a_transaction_outlives_the_deletion_of_its_records_and_of_its_topic() {
    let (_cluster, mut client, topic) = start();
    let doomed = client.create("doomed", 1, &[]);
    let mut producer = Producer::start(&mut client, "p", V2, LONG_MS);
    producer.clone().put(&mut client, &doomed, "gone");
    ["a", "b"].into_iter().for_each(|value| producer.put(&mut client, &topic, value));
    assert_eq!(client.ask(&trim_request(&topic, 1)).topics[0].partitions[0].low_watermark, 1);
    assert_eq!(client.stable_offset(&topic), 1);
    assert_eq!(client.ask(&delete_request("doomed")).responses[0].error_code, NONE);
    assert_eq!(producer.end(&mut client, Abort), NONE);
    producer.transact(&mut client, &topic, "c", Commit);
    assert_eq!(client.read_committed(&topic, 1), ["c"]);
}

#[test]
fn the_second_generation_is_advertised_as_kafka_does() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    for version in [3, 4] {
        let got = client.ask_at(version, &ApiVersionsRequest::default());
        let finalized =
            got.finalized_features.iter().map(|one| (&one.name[..], one.min_version_level, one.max_version_level));
        assert_eq!(finalized.collect::<Vec<_>>(), [("transaction.version", 2, 2)]);
        let supported: Vec<_> = got.supported_features.iter().map(|one| (one.min_version, one.max_version)).collect();
        assert_eq!((supported, got.finalized_features_epoch >= 0), (vec![(0, 2); usize::from(version == 4)], true));
    }
}

#[test]
fn decisions_are_durable_whatever_the_clusters_defaults() {
    let (cluster, mut client, _) = start();
    client.coordinator(1, "p");
    let configs = cluster.stored_image().topic_named("__transaction_state").unwrap().configs.clone();
    assert_eq!([&configs["durability"], &configs["unclean.leader.election.enable"]], ["Disk", "false"]);
}
