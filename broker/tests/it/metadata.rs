//! Metadata and DescribeTopicPartitions.

use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::describe_topic_partitions::{Cursor, DescribeTopicPartitionsRequest, TopicRequest};
use taffrail_protocol::messages::metadata::{MetadataRequest, MetadataRequestTopic};

use crate::support::*;

pub fn page_request(names: &[&str], limit: i32, cursor: Option<(&str, i32)>) -> DescribeTopicPartitionsRequest {
    DescribeTopicPartitionsRequest {
        topics: names.iter().map(|name| TopicRequest { name: name.to_string() }).collect(),
        response_partition_limit: limit,
        cursor: cursor.map(|(name, partition_index)| Cursor { topic_name: name.into(), partition_index }),
    }
}

#[test]
fn metadata_v0_is_served_and_its_empty_list_means_all_topics() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    client.create("t", 2, &[]);
    let all = client.ask_at(0, &metadata_request(&[]));
    assert_eq!((all.topics[0].name.as_deref(), all.topics[0].partitions.len()), (Some("t"), 2));
    assert_eq!(client.ask_at(1, &metadata_request(&[])).topics, []);
}

#[test]
fn topics_are_found_by_id() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    let ids = [client.create("t", 1, &[]).id, Topic::unknown("u").id];
    let topics = Some(ids.map(|topic_id| MetadataRequestTopic { topic_id, name: None }).to_vec());
    let found = client.ask(&MetadataRequest { topics, ..Default::default() }).topics;
    let found: Vec<_> = found.iter().map(|topic| (topic.error_code, topic.name.as_deref(), topic.topic_id)).collect();
    assert_eq!(found, [(ErrorCode::NONE, Some("t"), ids[0]), (ErrorCode::UNKNOWN_TOPIC_ID, None, ids[1])]);
}

#[test]
fn a_topic_is_created_on_demand_only_if_client_and_cluster_both_allow_it() {
    let cluster = Cluster::start(1, &["num.partitions=3"]);
    let mut client = cluster.client(0);
    let creating = |name| MetadataRequest { allow_auto_topic_creation: true, ..metadata_request(&[name]) };
    assert_eq!(client.metadata(&["unwanted"]).topics[0].error_code, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
    wait_until("the topic exists", || client.ask(&creating("wanted")).topics[0].partitions.len() == 3);
    client.ask(&crate::configs::edit_request(crate::configs::BROKER, "", &[(0, "auto.create.topics.enable", "false")]));
    assert_eq!(client.ask(&creating("late")).topics[0].error_code, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
    assert_eq!(client.topic_names(), ["wanted"]);
}

#[test]
fn an_illegal_name_creates_nothing() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    let (longest, too_long) = ("x".repeat(249), "x".repeat(250));
    for name in ["", ".", "..", "../escape", "a b", "a\nb", "nul\0", "caf\u{e9}", &too_long] {
        let asked = client.ask(&MetadataRequest { allow_auto_topic_creation: true, ..metadata_request(&[name]) });
        let created = client.ask(&create_request([new_topic(name, 1, &[])]));
        let paged = client.ask(&page_request(&[name], 1, None));
        let errors = [asked.topics[0].error_code, created.topics[0].error_code, paged.topics[0].error_code];
        assert_eq!(errors, [ErrorCode::INVALID_TOPIC_EXCEPTION; 3], "{name:?}");
        assert_eq!(asked.topics[0].name.as_deref(), Some(name));
    }
    let topic = client.create(&longest, 1, &[]);
    client.produce(&topic, batch(&["x"]));
    assert_eq!(client.topic_names(), [longest]);
}

#[test]
fn pages_of_any_size_list_every_partition_once() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    client.ask(&create_request([new_topic("c", 3, &[]), new_topic("a", 2, &[]), new_topic("b", 1, &[])]));
    let expected = ["a0", "a1", "b0", "c0", "c1", "c2"];
    for names in [&[][..], &["c", "a", "b", "a"]] {
        for limit in 1..=7 {
            let (mut request, mut pages) = (page_request(names, limit, None), Vec::new());
            loop {
                let page = client.ask(&request);
                let listed = page.topics.iter().flat_map(|topic| {
                    topic.partitions.iter().map(|p| format!("{}{}", topic.name.as_ref().unwrap(), p.partition_index))
                });
                pages.push(listed.collect::<Vec<_>>());
                request.cursor = page.next_cursor;
                if request.cursor.is_none() {
                    break;
                }
            }
            assert_eq!(pages, expected.chunks(limit as usize).collect::<Vec<_>>());
        }
    }
    let mut errors = |names, cursor| -> Vec<ErrorCode> {
        client.ask(&page_request(names, 10, cursor)).topics.iter().map(|topic| topic.error_code).collect()
    };
    assert_eq!(errors(&["a", "missing"], None), [ErrorCode::NONE, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION]);
    assert_eq!(errors(&["a"], Some(("b", 0))), [ErrorCode::INVALID_REQUEST]);
    assert_eq!(errors(&["a"], Some(("a", -1))), [ErrorCode::INVALID_REQUEST]);
}

#[test]
fn a_client_hears_only_of_the_addresses_of_the_listener_that_it_came_through() {
    let cluster = Cluster::start(2, &["listeners=own{id}://127.0.0.1:0"]);
    cluster.replicated_topic("t");
    let own = cluster.stored_image().brokers[&1].registration.listeners["own1"].clone();
    let mut client = Client::connect(&own.to_string());
    for (version, error) in [(5, ErrorCode::LEADER_NOT_AVAILABLE), (6, ErrorCode::LISTENER_NOT_FOUND)] {
        let response = client.ask_at(version, &metadata_request(&["t"]));
        let brokers: Vec<(i32, i32)> = response.brokers.iter().map(|broker| (broker.node_id, broker.port)).collect();
        assert_eq!((brokers, response.controller_id), (vec![(1, own.port.into())], 1));
        let partition = &response.topics[0].partitions[0];
        assert_eq!((partition.error_code, partition.leader_id), (error, -1));
    }
}
