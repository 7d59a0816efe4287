//! Every API, called with and without the rights that it needs. Clients without a login are super users here.

use std::collections::BTreeSet;

use taffrail_metadata::Operation::{self, *};
use taffrail_metadata::{CLUSTER_NAME, Pattern, Permission, ResourceKind};
use taffrail_protocol::messages::create_acls::{AclCreation, CreateAclsRequest};
use taffrail_protocol::messages::delete_acls::{DeleteAclsFilter, DeleteAclsRequest};
use taffrail_protocol::messages::describe_acls::DescribeAclsRequest;
use taffrail_protocol::messages::describe_topic_partitions::{Cursor, DescribeTopicPartitionsRequest, TopicRequest};
use taffrail_protocol::messages::metadata::{MetadataRequest, MetadataRequestTopic};
use taffrail_protocol::messages::offset_commit::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use taffrail_protocol::messages::offset_fetch::{
    OffsetFetchRequest, OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use taffrail_protocol::{ErrorCode, Request, messages as m};

use crate::configs::{BROKER, GROUP, TOPIC, describe_request, edit_request, replace_request};
use crate::sasl::{guarded, log_in, upsertion};
use crate::support::*;

type Right = (Operation, (ResourceKind, &'static str));

const CLUSTER: (ResourceKind, &str) = (ResourceKind::Cluster, CLUSTER_NAME);
const T: (ResourceKind, &str) = (ResourceKind::Topic, "t");
const G: (ResourceKind, &str) = (ResourceKind::Group, "g");
const X: (ResourceKind, &str) = (ResourceKind::TransactionalId, "x");

struct Trial {
    cluster: Cluster,
    admin: Client,
    app: Client,
    topic: Topic,
    tried: BTreeSet<i16>,
}

fn creation((operation, (kind, name)): Right) -> AclCreation {
    AclCreation {
        resource_type: kind as i8,
        resource_name: name.into(),
        resource_pattern_type: Pattern::Literal as i8,
        principal: "User:app".into(),
        host: "127.0.0.1".into(),
        operation: operation as i8,
        permission_type: Permission::Allow as i8,
    }
}

fn any_acl() -> DeleteAclsFilter {
    let (resource_name_filter, principal_filter, host_filter) = (None, None, None);
    DeleteAclsFilter {
        resource_type_filter: 1,
        pattern_type_filter: 1,
        operation: 1,
        permission_type: 1,
        resource_name_filter,
        principal_filter,
        host_filter,
    }
}

fn describing(filter: DeleteAclsFilter) -> DescribeAclsRequest {
    let DeleteAclsFilter {
        resource_type_filter,
        resource_name_filter,
        pattern_type_filter,
        principal_filter,
        host_filter,
        operation,
        permission_type,
    } = filter;
    DescribeAclsRequest {
        resource_type_filter,
        resource_name_filter,
        pattern_type_filter,
        principal_filter,
        host_filter,
        operation,
        permission_type,
    }
}

fn commit(group: &str, topics: &[&str]) -> OffsetCommitRequest {
    let partitions = vec![OffsetCommitRequestPartition { committed_offset: 7, ..Default::default() }];
    let topics =
        topics.iter().map(|&name| OffsetCommitRequestTopic { name: name.into(), partitions: partitions.clone() });
    OffsetCommitRequest { group_id: group.into(), topics: topics.collect(), ..Default::default() }
}

impl Trial {
    fn new() -> Self {
        let authorizer = "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer";
        let (cluster, connect) =
            guarded(&[&ONE_COORDINATOR[..], &[authorizer, "super.users=User:ops; User:ANONYMOUS"]].concat());
        let (mut admin, mut app) = (cluster.client(0), connect());
        log_in(&mut app, "app");
        let topic = admin.create("t", 1, &[]);
        admin.produce(&topic, batch(&["secret"]));
        (0..2).for_each(|key_type| _ = admin.coordinator(key_type, "g"));
        Self { cluster, admin, app, topic, tried: BTreeSet::new() }
    }

    fn grant_only(&mut self, rights: impl IntoIterator<Item = Right>) {
        self.admin.ask(&DeleteAclsRequest { filters: vec![any_acl()] });
        let created = self.admin.ask(&CreateAclsRequest { creations: rights.into_iter().map(creation).collect() });
        assert!(created.results.iter().all(|result| result.error_code == ErrorCode::NONE));
    }

    /// Without any one of `rights` it is refused and changes nothing. With all, it is not refused.
    #[track_caller]
    fn needs_at<R: Request>(&mut self, version: i16, rights: &[Right], request: &R) {
        self.tried.insert(R::KEY);
        for missing in rights {
            self.grant_only(rights.iter().copied().filter(|right| right != missing));
            let before = self.cluster.stored_image();
            let answer = format!("{:?}", self.app.ask_at(version, request));
            let code = match missing.1.0 {
                ResourceKind::Cluster => "CLUSTER",
                ResourceKind::Topic => "TOPIC",
                ResourceKind::Group => "GROUP",
                _ => "TRANSACTIONAL_ID",
            };
            assert!(
                answer.contains(&format!("{code}_AUTHORIZATION_FAILED")),
                "{} without {missing:?}: {answer}",
                R::NAME
            );
            let after = self.cluster.stored_image();
            assert!(
                (before.topics, before.access, before.cluster_configs)
                    == (after.topics, after.access, after.cluster_configs)
            );
        }
        self.grant_only(rights.iter().copied());
        let answer = format!("{:?}", self.app.ask_at(version, request));
        assert!(!answer.contains("AUTHORIZATION_FAILED"), "{} with {rights:?}: {answer}", R::NAME);
    }

    #[track_caller]
    fn needs<R: Request>(&mut self, rights: &[Right], request: &R) {
        self.needs_at(R::MAX_VERSION, rights, request);
    }

    fn records(&mut self) {
        let topic = self.topic.clone();
        for version in [12, 13] {
            self.needs_at(version, &[(Write, T)], &produce_request(&topic, [(0, batch(&["allowed"]))]));
            self.needs_at(version, &[(Read, T)], &fetch_request(&topic, &[(0, 0)]));
        }
        assert_eq!(self.admin.end_offset(&topic), 3);
        self.needs(&[(Describe, T)], &offsets_request(&topic, LATEST));
        self.needs(&[(Describe, T)], &epoch_request(&topic, 0, 0));
        self.needs(&[(Delete, T)], &trim_request(&topic, 1));
        self.needs(&[(Read, T)], &crate::idempotence::producers_request(&topic, vec![0]));
        let idempotent = m::init_producer_id::InitProducerIdRequest { transactional_id: None, ..Default::default() };
        self.needs(&[(IdempotentWrite, CLUSTER)], &idempotent);
        self.grant_only([(Write, T)]);
        assert_eq!(self.app.ask(&idempotent).error_code, ErrorCode::NONE);
    }

    fn groups(&mut self) {
        let (group_id, groups) = (|| "g".to_owned(), || vec!["g".to_owned()]);
        let find = m::find_coordinator::FindCoordinatorRequest { coordinator_keys: groups(), ..Default::default() };
        self.needs(&[(Describe, G)], &find);
        self.needs(&[(Read, G)], &m::join_group::JoinGroupRequest { group_id: group_id(), ..Default::default() });
        self.needs(&[(Read, G)], &m::sync_group::SyncGroupRequest { group_id: group_id(), ..Default::default() });
        self.needs(&[(Read, G)], &m::heartbeat::HeartbeatRequest { group_id: group_id(), ..Default::default() });
        self.needs(&[(Read, G)], &m::leave_group::LeaveGroupRequest { group_id: group_id(), ..Default::default() });
        let subscribed_topic_names = Some(vec!["t".to_owned()]);
        let heartbeat = m::consumer_group_heartbeat::ConsumerGroupHeartbeatRequest {
            group_id: group_id(),
            subscribed_topic_names,
            ..Default::default()
        };
        self.needs(&[(Read, G), (Describe, T)], &heartbeat);
        wait_until("the coordinator is ready", || {
            self.admin.ask(&commit("g", &["t"])).topics[0].partitions[0].error_code.is_ok()
        });
        self.needs(&[(Read, G), (Read, T)], &commit("g", &["t"]));
        let topics = Some(vec![OffsetFetchRequestTopics { name: "t".into(), partition_indexes: vec![0] }]);
        let fetch = OffsetFetchRequest {
            group_id: group_id(),
            topics: Some(vec![OffsetFetchRequestTopic { name: "t".into(), partition_indexes: vec![0] }]),
            groups: vec![OffsetFetchRequestGroup { group_id: group_id(), topics, ..Default::default() }],
            ..Default::default()
        };
        [1, 7, 9].into_iter().for_each(|version| self.needs_at(version, &[(Describe, G), (Describe, T)], &fetch));
        self.needs(
            &[(Describe, G)],
            &m::describe_groups::DescribeGroupsRequest { groups: groups(), ..Default::default() },
        );
        let describe =
            m::consumer_group_describe::ConsumerGroupDescribeRequest { group_ids: groups(), ..Default::default() };
        self.needs(&[(Describe, G)], &describe);
        let topics =
            vec![m::offset_delete::OffsetDeleteRequestTopic { name: "t".into(), partitions: vec![Default::default()] }];
        self.needs(&[(Delete, G), (Read, T)], &m::offset_delete::OffsetDeleteRequest { group_id: group_id(), topics });
        self.needs(&[(Delete, G)], &m::delete_groups::DeleteGroupsRequest { groups_names: groups() });
    }

    fn transactions(&mut self) {
        let (topic, ids) = (self.topic.clone(), vec!["x".to_owned()]);
        let find = m::find_coordinator::FindCoordinatorRequest {
            key_type: 1,
            coordinator_keys: ids.clone(),
            ..Default::default()
        };
        self.needs(&[(Describe, X)], &find);
        self.needs(&[(Write, X)], &init_request("x", 60_000));
        let producer = Producer::start(&mut self.admin, "x", V1, 60_000);
        self.needs_at(3, &[(Write, X), (Write, T)], &producer.add_request("t", &[0]));
        self.needs(&[(Write, X), (Write, T)], &producer.produce_request(&topic, "allowed"));
        let add =
            m::add_offsets_to_txn::AddOffsetsToTxnRequest { group_id: "g".into(), ..producer.add_offsets_request() };
        self.needs(&[(Write, X), (Read, G)], &add);
        let commit =
            m::txn_offset_commit::TxnOffsetCommitRequest { group_id: "g".into(), ..producer.commit_request(&topic, 1) };
        self.needs(&[(Write, X), (Read, G), (Read, T)], &commit);
        self.needs(&[(Describe, X)], &m::describe_transactions::DescribeTransactionsRequest { transactional_ids: ids });
        self.needs(&[(Write, X)], &producer.end_request(taffrail_protocol::batch::Verdict::Abort));
        let topics =
            vec![m::write_txn_markers::WritableTxnMarkerTopic { name: "t".into(), partition_indexes: vec![0] }];
        let markers =
            vec![m::write_txn_markers::WritableTxnMarker { producer_id: 1 << 40, topics, ..Default::default() }];
        self.needs(&[(Alter, CLUSTER)], &m::write_txn_markers::WriteTxnMarkersRequest { markers });
    }

    fn topics(&mut self) {
        let (new, automatic) = ((ResourceKind::Topic, "new"), (ResourceKind::Topic, "automatic"));
        self.needs(&[(Describe, T)], &metadata_request(&["t"]));
        let creating = MetadataRequest { allow_auto_topic_creation: true, ..metadata_request(&["automatic"]) };
        self.needs(&[(Describe, automatic), (Create, automatic)], &creating);
        let topics = vec![TopicRequest { name: "t".into() }];
        self.needs(&[(Describe, T)], &DescribeTopicPartitionsRequest { topics, ..Default::default() });
        self.needs_at(4, &[(Create, new)], &create_request([new_topic("new", 1, &[])]));
        self.needs(&[(Alter, new)], &crate::admin::grow_request("new", 2));
        self.needs_at(5, &[(Delete, new)], &delete_request("new"));
        for (resource_type, name, resource, config) in
            [(TOPIC, "t", T, "retention.ms"), (BROKER, "", CLUSTER, "log.retention.ms")]
        {
            self.needs(&[(DescribeConfigs, resource)], &describe_request(resource_type, name, &[]));
            self.needs(&[(AlterConfigs, resource)], &replace_request(resource_type, name, &[(config, "1000000")]));
            self.needs(&[(AlterConfigs, resource)], &edit_request(resource_type, name, &[(0, config, "2000000")]));
        }
        self.needs(&[(DescribeConfigs, G)], &describe_request(GROUP, "g", &[]));
        self.needs(&[(AlterConfigs, G)], &edit_request(GROUP, "g", &[(0, "consumer.session.timeout.ms", "50000")]));
        let topics = vec![m::delete_topics::DeleteTopicState { name: None, topic_id: self.topic.id }];
        self.needs(&[(Delete, T)], &m::delete_topics::DeleteTopicsRequest { topics, ..Default::default() });
    }

    fn cluster(&mut self) {
        let (describe, alter) = (&[(Describe, CLUSTER)], &[(Alter, CLUSTER)]);
        self.needs(describe, &m::describe_log_dirs::DescribeLogDirsRequest::default());
        self.needs(describe, &m::list_partition_reassignments::ListPartitionReassignmentsRequest::default());
        self.needs(alter, &crate::admin::cancel_request("t", 1));
        self.needs(alter, &m::elect_leaders::ElectLeadersRequest::default());
        self.needs(&[(DescribeConfigs, CLUSTER)], &m::list_config_resources::ListConfigResourcesRequest::default());
        self.needs(describe, &m::describe_user_scram_credentials::DescribeUserScramCredentialsRequest::default());
        let upsertions = vec![upsertion("intruder")];
        self.needs(
            alter,
            &m::alter_user_scram_credentials::AlterUserScramCredentialsRequest { upsertions, deletions: Vec::new() },
        );
        for version in 1..=3 {
            self.needs_at(version, describe, &describing(any_acl()));
            self.needs_at(version, alter, &CreateAclsRequest { creations: vec![creation((All, CLUSTER))] });
            self.needs_at(version, alter, &DeleteAclsRequest { filters: vec![any_acl()] });
        }
        self.needs(&[(DescribeConfigs, CLUSTER)], &m::describe_client_quotas::DescribeClientQuotasRequest::default());
        self.needs(
            &[(AlterConfigs, CLUSTER)],
            &crate::quotas::setting(&[("user", None)], "producer_byte_rate", Some(1e9)),
        );
    }
}

#[test]
fn every_api_is_refused_without_each_right_that_it_needs() {
    let mut trial = Trial::new();
    trial.records();
    trial.groups();
    trial.transactions();
    trial.cluster();
    trial.topics();
    let advertised = trial.app.ask(&m::api_versions::ApiVersionsRequest::default()).api_keys;
    let untried = advertised.iter().map(|api| api.api_key).filter(|key| !trial.tried.contains(key));
    let untried: Vec<_> = untried.filter_map(m::api_name).collect();
    // The two lists leave out what their caller may not see.
    assert_eq!(
        untried.join(" "),
        "ListGroups SaslHandshake ApiVersions SaslAuthenticate DescribeCluster ListTransactions"
    );
}

#[test]
fn listings_show_only_what_their_caller_may_see() {
    let mut trial = Trial::new();
    let hidden = ["a-hidden", "u-hidden"].map(|name| trial.admin.create(name, 1, &[]));
    trial.admin.create("v", 1, &[]);
    for (group, id) in [("g", "x"), ("hidden", "hidden")] {
        wait_until("it is committed", || {
            trial.admin.ask(&commit(group, &["t", "u-hidden"])).topics[0].partitions[0].error_code.is_ok()
        });
        Producer::start(&mut trial.admin, id, V1, 60_000).put(&mut trial.admin, &hidden[0], "value");
    }
    trial.grant_only([(Read, T), (Read, G), (Write, X), (Describe, (ResourceKind::Topic, "v"))]);
    let app = &mut trial.app;
    let listed =
        app.ask(&MetadataRequest { topics: None, include_topic_authorized_operations: true, ..Default::default() });
    let operations: Vec<_> = listed.topics.iter().map(|topic| topic.topic_authorized_operations).collect();
    assert_eq!(operations, [1 << Read as i8 | 1 << Describe as i8, 1 << Describe as i8]);
    let page = |cursor| DescribeTopicPartitionsRequest { response_partition_limit: 1, cursor, topics: Vec::new() };
    let first = app.ask(&page(None));
    assert_eq!(first.next_cursor, Some(Cursor { topic_name: "v".into(), partition_index: 0 }));
    let all_offsets = vec![OffsetFetchRequestGroup { group_id: "g".into(), topics: None, ..Default::default() }];
    let by_id = MetadataRequestTopic { topic_id: hidden[0].id, name: None };
    let answers = [
        (format!("{listed:?}"), "\"t\""),
        (format!("{:?}", app.ask_at(0, &metadata_request(&[]))), "\"v\""),
        (format!("{:?}", app.ask(&MetadataRequest { topics: Some(vec![by_id]), ..Default::default() })), "TOPIC_AUTH"),
        (format!("{:?}", app.ask(&page(first.next_cursor.clone()))), "\"v\""),
        (format!("{first:?}"), "\"t\""),
        (format!("{:?}", app.ask(&m::list_groups::ListGroupsRequest::default())), "\"g\""),
        (format!("{:?}", app.ask(&OffsetFetchRequest { groups: all_offsets, ..Default::default() })), "\"t\""),
        (format!("{:?}", app.ask(&m::list_transactions::ListTransactionsRequest::default())), "\"x\""),
        (
            format!(
                "{:?}",
                app.ask(&m::describe_transactions::DescribeTransactionsRequest { transactional_ids: vec!["x".into()] })
            ),
            "Ongoing",
        ),
    ];
    for (answer, shown) in answers {
        assert!(answer.contains(shown) && !answer.contains("hidden"), "{answer}");
    }
    let [existing, missing] = ["a-hidden", "missing"]
        .map(|name| m::metadata::MetadataResponseTopic { name: None, ..app.metadata(&[name]).topics.remove(0) });
    assert_eq!(existing, missing);
}

#[test]
fn a_fetch_that_is_parked_loses_its_right_with_its_acl_or_its_user() {
    let mut trial = Trial::new();
    let topic = trial.topic.clone();
    let revoke_and_write = |trial: &mut Trial, offset, revoke: &dyn Fn(&mut Trial)| {
        trial.grant_only([(Read, T)]);
        let parked = trial.app.send(&parked_fetch(&topic, offset));
        trial.app.assert_silent();
        revoke(trial);
        trial.admin.produce(&topic, batch(&["too late"]));
        parked
    };
    let parked = revoke_and_write(&mut trial, 1, &|trial| trial.grant_only([]));
    assert_eq!(only(trial.app.receive(parked)).error_code, ErrorCode::TOPIC_AUTHORIZATION_FAILED);
    revoke_and_write(&mut trial, 2, &|trial| _ = crate::sasl::alter(&mut trial.admin, &[("app", 1)], &[]));
    trial.app.assert_closed();
}

#[test]
fn filters_select_as_in_kafka_and_bad_acls_are_refused() {
    let Trial { mut admin, cluster: _cluster, .. } = Trial::new();
    let acl = |name, pattern| AclCreation {
        resource_pattern_type: pattern as i8,
        ..creation((Read, (ResourceKind::Topic, name)))
    };
    let good = [
        acl("orders", Pattern::Literal),
        acl("*", Pattern::Literal),
        acl("ord", Pattern::Prefixed),
        acl("ord", Pattern::Literal),
    ];
    let bad = [
        acl("", Pattern::Prefixed),
        creation((Read, (ResourceKind::Cluster, "mine"))),
        AclCreation { principal: "app".into(), ..good[0].clone() },
        AclCreation { host: "example.com".into(), ..good[0].clone() },
        AclCreation { operation: 1, ..good[0].clone() },
    ];
    let results = admin.ask(&CreateAclsRequest { creations: [&good[..], &good[..1], &bad].concat() }).results;
    let codes: Vec<_> = results.iter().map(|result| result.error_code).collect();
    assert_eq!(codes, [[ErrorCode::NONE; 5], [ErrorCode::INVALID_REQUEST; 5]].concat());
    let named = |name: &str, pattern_type_filter| DeleteAclsFilter {
        resource_name_filter: Some(name.into()),
        pattern_type_filter,
        ..any_acl()
    };
    let cases = [
        (named("orders", 2), "* orders ord"),
        (named("ord", 1), "ord ord"),
        (named("ord", 4), "ord"),
        (DeleteAclsFilter { operation: Write as i8, ..any_acl() }, ""),
        (DeleteAclsFilter { principal_filter: Some("User:other".into()), ..any_acl() }, ""),
    ];
    for (filter, expected) in cases {
        let found = admin.ask(&describing(filter)).resources;
        assert_eq!(found.into_iter().map(|found| found.resource_name).collect::<Vec<_>>().join(" "), expected);
    }
    let removed = admin.ask(&DeleteAclsRequest { filters: vec![named("orders", 2), any_acl()] }).filter_results;
    assert_eq!(removed.iter().map(|result| result.matching_acls.len()).collect::<Vec<_>>(), [3, 1]);
    assert_eq!(Cluster::single().client(0).ask(&describing(any_acl())).error_code, ErrorCode::SECURITY_DISABLED);
}
