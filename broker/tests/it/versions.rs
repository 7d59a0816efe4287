//! What ApiVersions promises.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use kafka_protocol::messages::ApiKey;
use taffrail_protocol::batch::Verdict;
use taffrail_protocol::messages::api_versions::{ApiVersionsRequest, ApiVersionsResponse};
use taffrail_protocol::messages::produce::ProduceRequest;
use taffrail_protocol::{ErrorCode, Message, Request, messages as m};

use crate::configs::{TOPIC, config_value, describe_request, edit_request, replace_request};
use crate::support::*;

/// The client tests cover these.
const GROUP_APIS: [i16; 13] = [8, 9, 10, 11, 12, 13, 14, 15, 16, 42, 47, 68, 69];
/// `sasl.rs`, `acls.rs` and `quotas.rs` cover these.
const ACCESS_APIS: [i16; 9] = [17, 29, 30, 31, 36, 48, 49, 50, 51];
/// In Kafka 4.1's specs, but marked unstable, so that its brokers do not serve them.
const UNSTABLE: [(ApiKey, i16); 3] =
    [(ApiKey::InitProducerId, 6), (ApiKey::OffsetCommit, 10), (ApiKey::OffsetFetch, 10)];

fn ranges(response: ApiVersionsResponse) -> BTreeMap<i16, RangeInclusive<i16>> {
    response.api_keys.into_iter().map(|api| (api.api_key, api.min_version..=api.max_version)).collect()
}

fn advertised(client: &mut Client) -> BTreeMap<i16, RangeInclusive<i16>> {
    ranges(client.ask(&ApiVersionsRequest::default()))
}

#[test]
fn the_advertised_ranges_cover_those_of_kafka_4_1() {
    for (key, ours) in advertised(&mut Cluster::single().client(0)) {
        let api = ApiKey::try_from(key).unwrap();
        let kafka = api.valid_versions();
        let newest = match api {
            // Only Kafka's brokers send the later ones.
            ApiKey::AddPartitionsToTxn => 3,
            _ => kafka.max - i16::from(UNSTABLE.contains(&(api, kafka.max))),
        };
        assert!(*ours.start() <= kafka.min && *ours.end() == newest, "{api:?}: {ours:?} against {kafka}");
    }
}

#[test]
fn api_versions_newer_than_ours_gets_error_35_in_the_v0_layout_and_the_connection_stays() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    // Key 18, version 99, correlation id 7, and then a layout that nobody knows yet.
    client.write(&framed(b"\x00\x12\x00\x63\x00\x00\x00\x07unknown"));
    let frame = client.read_frame().unwrap();
    assert_eq!(frame[..4], [0, 0, 0, 7]);
    let refusal = ApiVersionsResponse::decode(frame.slice(4..), 0).unwrap();
    assert_eq!(refusal.encode(0), frame[4..]);
    assert_eq!(refusal.error_code, ErrorCode(35));
    assert_eq!(ranges(refusal), advertised(&mut client));
}

#[test]
fn produce_is_advertised_from_v0_and_served_from_v3() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    let topic = client.create("t", 1, &[]);
    assert_eq!(*advertised(&mut client)[&ProduceRequest::KEY].start(), 0);
    for version in 0..3 {
        let response = client.ask_at(version, &produce_request(&topic, [(0, batch(&["old"]))]));
        assert_eq!(outcomes(&response), [(ErrorCode::UNSUPPORTED_VERSION, -1)]);
    }
    assert_eq!(outcomes(&client.ask_at(3, &produce_request(&topic, [(0, batch(&["new"]))]))), [(ErrorCode::NONE, 0)]);
}

/// Asks each API at every version that the broker advertises.
struct Survey {
    client: Client,
    unasked: BTreeMap<i16, RangeInclusive<i16>>,
}

impl Survey {
    fn each<R: Request>(
        &mut self,
        mut request: impl FnMut(i16) -> R,
        mut is_right: impl FnMut(i16, &R::Response, &mut Client) -> bool,
    ) {
        for version in self.unasked.remove(&R::KEY).expect(R::NAME) {
            let response = self.client.ask_at(version, &request(version));
            assert!(is_right(version, &response, &mut self.client), "{} v{version}: {response:?}", R::NAME);
        }
    }

    fn records(&mut self, topic: &Topic) {
        self.each(
            |version| produce_request(topic, [(0, batch(&[&format!("v{version}")]))]),
            |version, response, _| match version {
                ..3 => outcomes(response) == [(ErrorCode::UNSUPPORTED_VERSION, -1)],
                _ => outcomes(response) == [(ErrorCode::NONE, i64::from(version) - 3)],
            },
        );
        let written: Vec<String> = (3..=ProduceRequest::MAX_VERSION).map(|version| format!("v{version}")).collect();
        let end = written.len() as i64;
        self.each(
            |_| fetch_request(topic, &[(0, 0)]),
            |version, response, _| {
                let (named, data) = (&response.responses[0], only(response.clone()));
                (if version < 13 { named.topic == topic.name } else { named.topic_id == topic.id })
                    && (values_of(&data), data.high_watermark, data.last_stable_offset) == (written.clone(), end, end)
            },
        );
        self.each(|_| offsets_request(topic, LATEST), |_, response, _| response.topics[0].partitions[0].offset == end);
        self.each(|_| epoch_request(topic, 0, 0), |_, response, _| response.topics[0].partitions[0].end_offset == end);
        self.each(
            |version| trim_request(topic, i64::from(version) + 1),
            |version, response, _| response.topics[0].partitions[0].low_watermark == i64::from(version) + 1,
        );
        let (producer, mut ids) = (self.client.producer_id(), BTreeSet::new());
        self.each(
            |_| m::init_producer_id::InitProducerIdRequest { transactional_id: None, ..Default::default() },
            |_, response, _| {
                response.producer_id >= 0 && response.producer_epoch == 0 && ids.insert(response.producer_id)
            },
        );
        self.client.produce(topic, idempotent(producer, 0, 0, &["once"]));
        self.each(
            |_| crate::idempotence::producers_request(topic, vec![0]),
            |_, response, _| response.topics[0].partitions[0].active_producers[0].producer_id == producer,
        );
        self.each(
            |_| m::describe_log_dirs::DescribeLogDirsRequest { topics: None },
            |_, response, _| response.results[0].topics[0].partitions[0].partition_size > 0,
        );
    }

    fn cluster(&mut self, topic: &Topic, address: &str) {
        let count = advertised(&mut self.client).len();
        self.each(
            |_| ApiVersionsRequest { client_software_name: "test".into(), client_software_version: "1".into() },
            |_, response, _| response.error_code == ErrorCode::NONE && response.api_keys.len() == count,
        );
        self.each(
            |_| metadata_request(&[&topic.name]),
            |version, response, _| {
                let (broker, found) = (&response.brokers[0], &response.topics[0]);
                format!("{}:{}", broker.host, broker.port) == address
                    && found.partitions[0].isr_nodes == [0]
                    && (version < 10 || found.topic_id == topic.id)
            },
        );
        let cluster_id = self.client.metadata(&[]).cluster_id.unwrap();
        self.each(
            |_| m::describe_cluster::DescribeClusterRequest::default(),
            |_, response, _| response.cluster_id == cluster_id && response.brokers.len() == 1,
        );
        self.each(
            |_| m::describe_topic_partitions::DescribeTopicPartitionsRequest::default(),
            |_, response, _| response.topics[0].topic_id == topic.id,
        );
        let partitions = vec![m::elect_leaders::TopicPartitions { topic: topic.name.clone(), partitions: vec![0] }];
        self.each(
            |_| m::elect_leaders::ElectLeadersRequest {
                topic_partitions: Some(partitions.clone()),
                ..Default::default()
            },
            |_, response, _| {
                response.replica_election_results[0].partition_result[0].error_code == ErrorCode::ELECTION_NOT_NEEDED
            },
        );
        self.each(
            |_| crate::admin::cancel_request(&topic.name, 1),
            |_, response, _| response.responses[0].partitions[0].error_code == ErrorCode::NO_REASSIGNMENT_IN_PROGRESS,
        );
        self.each(
            |_| m::list_partition_reassignments::ListPartitionReassignmentsRequest::default(),
            |_, response, _| response.error_code == ErrorCode::NONE && response.topics.is_empty(),
        );
    }

    fn transactions(&mut self, topic: &Topic) {
        let mut producer = Producer::start(&mut self.client, "p", V1, crate::transactions::LONG_MS);
        self.each(
            |_| producer.add_request(&topic.name, &[0]),
            |_, response, _| {
                response.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code.is_ok()
            },
        );
        assert_eq!(producer.add_offsets(&mut self.client), ErrorCode::NONE);
        assert_eq!(producer.commit_offset(&mut self.client, topic, 0), ErrorCode::NONE);
        assert_eq!(producer.write(&mut self.client, topic, "x"), ErrorCode::NONE);
        self.each(|_| producer.add_offsets_request(), |_, response, _| response.error_code.is_ok());
        self.each(
            |version| producer.commit_request(topic, version.into()),
            |_, response, _| response.topics[0].partitions[0].error_code.is_ok(),
        );
        self.each(
            |_| m::describe_transactions::DescribeTransactionsRequest { transactional_ids: vec!["p".into()] },
            |_, response, _| response.transaction_states[0].topics.len() == 2,
        );
        self.each(
            |_| m::list_transactions::ListTransactionsRequest::default(),
            |_, response, _| response.transaction_states[0].transaction_state == "Ongoing",
        );
        self.each(
            |_| crate::transactions::abort_request(topic, &producer, 0),
            |_, _, client| client.stable_offset(topic) == client.end_offset(topic),
        );
        self.each(
            |version| producer.end_request(Verdict::of(version < 5)),
            |version, response, client| {
                client.await_state("p", if version < 5 { "CompleteCommit" } else { "CompleteAbort" });
                response.error_code.is_ok() && (version < 5 || response.producer_epoch == producer.epoch + 1)
            },
        );
    }

    fn topics_and_configs(&mut self, topic: &Topic) {
        let name = topic.name.as_str();
        self.each(
            |_| m::list_config_resources::ListConfigResourcesRequest { resource_types: vec![TOPIC] },
            |version, response, _| {
                let names: Vec<&str> = response.config_resources.iter().map(|r| r.resource_name.as_str()).collect();
                response.error_code == ErrorCode::NONE && names == [name][..usize::from(version > 0)]
            },
        );
        let took_effect = |version: i16, client: &mut Client| {
            config_value(client, TOPIC, name, "flush.ms") == Some(format!("{version}"))
        };
        self.each(
            |version| replace_request(TOPIC, name, &[("flush.ms", &version.to_string())]),
            |version, _, client| took_effect(version, client),
        );
        self.each(
            |version| edit_request(TOPIC, name, &[(0, "flush.ms", &version.to_string())]),
            |version, _, client| took_effect(version, client),
        );
        self.each(
            |_| describe_request(TOPIC, name, &["cleanup.policy"]),
            |version, response, _| {
                let config = &response.results[0].configs[0];
                config.value.as_deref() == Some("delete")
                    && if version == 0 { config.is_default } else { config.config_source == 5 }
            },
        );
        self.each(
            |version| crate::admin::grow_request(name, i32::from(version) + 2),
            |version, _, client| client.metadata(&[name]).topics[0].partitions.len() == version as usize + 2,
        );
        self.each(
            |version| create_request([new_topic(&format!("v{version}"), 2, &[])]),
            |version, response, client| {
                response.topics[0].error_code == ErrorCode::NONE
                    && client.metadata(&[&format!("v{version}")]).topics[0].partitions.len() == 2
            },
        );
        self.each(
            |version| delete_request(&format!("v{version}")),
            |version, response, client| {
                response.responses[0].error_code == ErrorCode::NONE
                    && !client.topic_names().contains(&format!("v{version}"))
            },
        );
    }
}

#[test]
fn every_advertised_version_gets_a_meaningful_answer() {
    let cluster = Cluster::start(1, &ONE_COORDINATOR);
    let mut client = cluster.client(0);
    let topic = client.create("t", 1, &[]);
    let mut survey = Survey { unasked: advertised(&mut client), client };
    survey.records(&topic);
    survey.cluster(&topic, cluster.address(0));
    survey.topics_and_configs(&topic);
    survey.transactions(&topic);
    survey.unasked.retain(|key, _| !GROUP_APIS.contains(key) && !ACCESS_APIS.contains(key));
    assert_eq!(survey.unasked, BTreeMap::new(), "these APIs need a place in this test");
}

#[test]
fn a_version_that_is_not_advertised_closes_the_connection() {
    let cluster = Cluster::single();
    for (key, range) in
        advertised(&mut cluster.client(0)).into_iter().filter(|(key, _)| *key != ApiVersionsRequest::KEY)
    {
        for version in [range.start() - 1, range.end() + 1] {
            let mut client = cluster.client(0);
            client.write(&framed(&[&key.to_be_bytes()[..], &version.to_be_bytes(), &[0; 64]].concat()));
            client.assert_closed();
        }
    }
}
