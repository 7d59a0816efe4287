use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::alter_configs::{self, AlterConfigsRequest};
use taffrail_protocol::messages::describe_configs::{DescribeConfigsRequest, DescribeConfigsResource};
use taffrail_protocol::messages::incremental_alter_configs::{self, IncrementalAlterConfigsRequest};

use crate::support::*;

pub const TOPIC: i8 = 2;
pub const GROUP: i8 = 32;
pub const BROKER: i8 = 4;
const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

pub fn describe_request(resource_type: i8, name: &str, keys: &[&str]) -> DescribeConfigsRequest {
    let configuration_keys = (!keys.is_empty()).then(|| keys.iter().map(|key| key.to_string()).collect());
    let resources = vec![DescribeConfigsResource { resource_type, resource_name: name.into(), configuration_keys }];
    DescribeConfigsRequest { resources, include_synonyms: true, ..Default::default() }
}

pub fn replace_request(resource_type: i8, name: &str, configs: &[(&str, &str)]) -> AlterConfigsRequest {
    use alter_configs::{AlterConfigsResource, AlterableConfig};
    let configs = configs.iter().map(|&(name, value)| AlterableConfig { name: name.into(), value: Some(value.into()) });
    let resources =
        vec![AlterConfigsResource { resource_type, resource_name: name.into(), configs: configs.collect() }];
    AlterConfigsRequest { resources, validate_only: false }
}

pub fn edit_request(resource_type: i8, name: &str, edits: &[(i8, &str, &str)]) -> IncrementalAlterConfigsRequest {
    use incremental_alter_configs::{AlterConfigsResource, AlterableConfig};
    let configs = edits.iter().map(|&(config_operation, name, value)| AlterableConfig {
        name: name.into(),
        config_operation,
        value: Some(value.into()),
    });
    let resources =
        vec![AlterConfigsResource { resource_type, resource_name: name.into(), configs: configs.collect() }];
    IncrementalAlterConfigsRequest { resources, validate_only: false }
}

pub fn config_value(client: &mut Client, resource_type: i8, name: &str, key: &str) -> Option<String> {
    client.ask(&describe_request(resource_type, name, &[key])).results.remove(0).configs.remove(0).value
}

#[test]
fn a_topic_config_takes_effect_with_the_next_request() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    let topic = client.create("t", 1, &[]);
    let limit = edit_request(TOPIC, "t", &[(SET, "max.message.bytes", "100")]);
    let checked = client.ask(&IncrementalAlterConfigsRequest { validate_only: true, ..limit.clone() });
    assert_eq!(checked.responses[0].error_code, ErrorCode::NONE);
    client.produce(&topic, sized_batch(200));
    client.ask(&limit);
    assert_eq!(client.try_produce(&topic, sized_batch(200)).0, ErrorCode::MESSAGE_TOO_LARGE);
    // The older API drops whatever it does not name.
    client.ask(&replace_request(TOPIC, "t", &[("flush.ms", "5")]));
    client.produce(&topic, sized_batch(200));
}

#[test]
fn a_list_is_edited_from_the_value_in_force() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    client.create("t", 1, &[]);
    for (operation, item, expected) in
        [(APPEND, "compact", "delete,compact"), (SUBTRACT, "delete", "compact"), (DELETE, "", "delete")]
    {
        client.ask(&edit_request(TOPIC, "t", &[(operation, "cleanup.policy", item)]));
        assert_eq!(config_value(&mut client, TOPIC, "t", "cleanup.policy").unwrap(), expected);
    }
}

#[test]
fn a_bad_edit_is_refused_by_name_and_takes_the_good_ones_of_its_resource_with_it() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    client.create("t", 1, &[]);
    let long = "\u{1}".repeat(30_000);
    let cases = [
        (TOPIC, "t", (SET, "retention.sm", "1"), ErrorCode::INVALID_CONFIG, "retention.sm"),
        (TOPIC, "t", (SET, "retention.ms", "soon"), ErrorCode::INVALID_CONFIG, "retention.ms"),
        (TOPIC, "t", (APPEND, "retention.ms", "1"), ErrorCode::INVALID_CONFIG, "retention.ms"),
        (TOPIC, "t", (9, "retention.ms", "1"), ErrorCode::INVALID_REQUEST, "retention.ms"),
        (TOPIC, "t", (9, &long, "1"), ErrorCode::INVALID_REQUEST, "unknown operation"),
        (TOPIC, "t", (SET, "durability", "Disk"), ErrorCode::INVALID_REQUEST, "more than once"),
        (TOPIC, "u", (SET, "retention.ms", "1"), ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, "\"u\""),
        (BROKER, "", (SET, "num.network.threads", "1"), ErrorCode::INVALID_REQUEST, "num.network.threads"),
        (BROKER, "zero", (SET, "num.partitions", "1"), ErrorCode::INVALID_REQUEST, "zero"),
    ];
    for (kind, name, edit, error, named) in cases {
        let result =
            client.ask(&edit_request(kind, name, &[(SET, "durability", "Replicated"), edit])).responses.remove(0);
        let message = result.error_message.unwrap();
        assert!(result.error_code == error && message.contains(named) && message.len() < 600, "{named}: {message}");
    }
    assert_eq!(config_value(&mut client, TOPIC, "t", "durability").unwrap(), "Disk");
}

#[test]
fn a_kafka_setting_without_meaning_here_is_accepted_and_shown() {
    let cluster = Cluster::start(1, &["num.replica.fetchers=4", "num.io.threads=8"]);
    let mut client = cluster.client(0);
    client.create("t", 1, &[("preallocate", "true")]);
    assert_eq!(config_value(&mut client, TOPIC, "t", "preallocate").unwrap(), "true");
    let name = "sasl.kerberos.min.time.before.relogin";
    client.ask(&replace_request(BROKER, "0", &[(name, "58000")]));
    assert_eq!(config_value(&mut client, BROKER, "0", name).unwrap(), "58000");
}

#[test]
fn a_setting_with_several_units_is_shown_in_each_names_own() {
    let cluster = Cluster::single();
    let mut client = cluster.client(0);
    client.create("t", 1, &[]);
    assert_eq!(config_value(&mut client, BROKER, "0", "log.retention.hours").unwrap(), "168");
    client.ask(&edit_request(BROKER, "", &[(SET, "log.retention.hours", "2")]));
    // A default here would hide the hours from a tool that follows Kafka's precedence.
    assert_eq!(config_value(&mut client, BROKER, "0", "log.retention.ms"), None);
    let config = client.ask(&describe_request(TOPIC, "t", &["retention.ms"])).results.remove(0).configs.remove(0);
    assert_eq!((config.value.as_deref(), config.config_source), (Some("7200000"), 3));
    let origin = &config.synonyms[0];
    assert_eq!((origin.name.as_str(), origin.value.as_deref()), ("log.retention.hours", Some("2")));
}
