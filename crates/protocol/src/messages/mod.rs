//! The requests and responses, one module for each API, at the versions of Kafka 4.1 and some older ones.
//!
//! Structs and fields have Kafka's names, and `Default` gives Kafka's defaults. A nullable field marked `empty()`
//! therefore starts as `Some` of an empty value, not as `None`.

pub mod add_offsets_to_txn;
pub mod add_partitions_to_txn;
pub mod alter_client_quotas;
pub mod alter_configs;
pub mod alter_partition_reassignments;
pub mod alter_user_scram_credentials;
pub mod api_versions;
pub mod consumer_group_describe;
pub mod consumer_group_heartbeat;
pub mod consumer_protocol;
pub mod create_acls;
pub mod create_partitions;
pub mod create_topics;
pub mod delete_acls;
pub mod delete_groups;
pub mod delete_records;
pub mod delete_topics;
pub mod describe_acls;
pub mod describe_client_quotas;
pub mod describe_cluster;
pub mod describe_configs;
pub mod describe_groups;
pub mod describe_log_dirs;
pub mod describe_producers;
pub mod describe_topic_partitions;
pub mod describe_transactions;
pub mod describe_user_scram_credentials;
pub mod elect_leaders;
pub mod end_txn;
pub mod fetch;
pub mod find_coordinator;
pub mod heartbeat;
pub mod incremental_alter_configs;
pub mod init_producer_id;
pub mod join_group;
pub mod leave_group;
pub mod list_config_resources;
pub mod list_groups;
pub mod list_offsets;
pub mod list_partition_reassignments;
pub mod list_transactions;
pub mod metadata;
pub mod offset_commit;
pub mod offset_delete;
pub mod offset_fetch;
pub mod offset_for_leader_epoch;
pub mod produce;
pub mod sasl_authenticate;
pub mod sasl_handshake;
pub mod sync_group;
pub mod txn_offset_commit;
pub mod write_txn_markers;

fn empty<T: Default>() -> Option<T> {
    Some(T::default())
}

/// Something to do for each API that is declared here. See [`visit_apis`].
pub trait ApiVisitor {
    fn visit<R: crate::Request>(&mut self);
}

macro_rules! apis {
    ($($key:literal $name:ident: $module:ident::{$request:ident, $response:ident},)*) => {
        $(impl crate::Request for $module::$request {
            const KEY: i16 = $key;
            const NAME: &'static str = stringify!($name);
            type Response = $module::$response;
        })*

        /// Kafka's name for an API that is declared here.
        pub fn api_name(api_key: i16) -> Option<&'static str> {
            match api_key {
                $($key => Some(stringify!($name)),)*
                _ => None,
            }
        }

        pub fn visit_apis(visitor: &mut impl ApiVisitor) {
            $(visitor.visit::<$module::$request>();)*
        }

        #[cfg(test)]
        pub(crate) fn test_apis() -> Vec<crate::tests::Api> {
            use kafka_protocol::messages as oracle;
            vec![$(crate::tests::Api::new::<$module::$request, oracle::$request>(),)*]
        }
    };
}

apis! {
    0 Produce: produce::{ProduceRequest, ProduceResponse},
    1 Fetch: fetch::{FetchRequest, FetchResponse},
    2 ListOffsets: list_offsets::{ListOffsetsRequest, ListOffsetsResponse},
    3 Metadata: metadata::{MetadataRequest, MetadataResponse},
    8 OffsetCommit: offset_commit::{OffsetCommitRequest, OffsetCommitResponse},
    9 OffsetFetch: offset_fetch::{OffsetFetchRequest, OffsetFetchResponse},
    10 FindCoordinator: find_coordinator::{FindCoordinatorRequest, FindCoordinatorResponse},
    11 JoinGroup: join_group::{JoinGroupRequest, JoinGroupResponse},
    12 Heartbeat: heartbeat::{HeartbeatRequest, HeartbeatResponse},
    13 LeaveGroup: leave_group::{LeaveGroupRequest, LeaveGroupResponse},
    14 SyncGroup: sync_group::{SyncGroupRequest, SyncGroupResponse},
    15 DescribeGroups: describe_groups::{DescribeGroupsRequest, DescribeGroupsResponse},
    16 ListGroups: list_groups::{ListGroupsRequest, ListGroupsResponse},
    17 SaslHandshake: sasl_handshake::{SaslHandshakeRequest, SaslHandshakeResponse},
    18 ApiVersions: api_versions::{ApiVersionsRequest, ApiVersionsResponse},
    19 CreateTopics: create_topics::{CreateTopicsRequest, CreateTopicsResponse},
    20 DeleteTopics: delete_topics::{DeleteTopicsRequest, DeleteTopicsResponse},
    21 DeleteRecords: delete_records::{DeleteRecordsRequest, DeleteRecordsResponse},
    22 InitProducerId: init_producer_id::{InitProducerIdRequest, InitProducerIdResponse},
    23 OffsetForLeaderEpoch: offset_for_leader_epoch::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse},
    24 AddPartitionsToTxn: add_partitions_to_txn::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse},
    25 AddOffsetsToTxn: add_offsets_to_txn::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse},
    26 EndTxn: end_txn::{EndTxnRequest, EndTxnResponse},
    27 WriteTxnMarkers: write_txn_markers::{WriteTxnMarkersRequest, WriteTxnMarkersResponse},
    28 TxnOffsetCommit: txn_offset_commit::{TxnOffsetCommitRequest, TxnOffsetCommitResponse},
    29 DescribeAcls: describe_acls::{DescribeAclsRequest, DescribeAclsResponse},
    30 CreateAcls: create_acls::{CreateAclsRequest, CreateAclsResponse},
    31 DeleteAcls: delete_acls::{DeleteAclsRequest, DeleteAclsResponse},
    32 DescribeConfigs: describe_configs::{DescribeConfigsRequest, DescribeConfigsResponse},
    33 AlterConfigs: alter_configs::{AlterConfigsRequest, AlterConfigsResponse},
    35 DescribeLogDirs: describe_log_dirs::{DescribeLogDirsRequest, DescribeLogDirsResponse},
    36 SaslAuthenticate: sasl_authenticate::{SaslAuthenticateRequest, SaslAuthenticateResponse},
    37 CreatePartitions: create_partitions::{CreatePartitionsRequest, CreatePartitionsResponse},
    42 DeleteGroups: delete_groups::{DeleteGroupsRequest, DeleteGroupsResponse},
    43 ElectLeaders: elect_leaders::{ElectLeadersRequest, ElectLeadersResponse},
    44 IncrementalAlterConfigs:
        incremental_alter_configs::{IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse},
    45 AlterPartitionReassignments:
        alter_partition_reassignments::{AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse},
    46 ListPartitionReassignments:
        list_partition_reassignments::{ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse},
    47 OffsetDelete: offset_delete::{OffsetDeleteRequest, OffsetDeleteResponse},
    48 DescribeClientQuotas: describe_client_quotas::{DescribeClientQuotasRequest, DescribeClientQuotasResponse},
    49 AlterClientQuotas: alter_client_quotas::{AlterClientQuotasRequest, AlterClientQuotasResponse},
    50 DescribeUserScramCredentials:
        describe_user_scram_credentials::{DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse},
    51 AlterUserScramCredentials:
        alter_user_scram_credentials::{AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse},
    60 DescribeCluster: describe_cluster::{DescribeClusterRequest, DescribeClusterResponse},
    61 DescribeProducers: describe_producers::{DescribeProducersRequest, DescribeProducersResponse},
    65 DescribeTransactions: describe_transactions::{DescribeTransactionsRequest, DescribeTransactionsResponse},
    66 ListTransactions: list_transactions::{ListTransactionsRequest, ListTransactionsResponse},
    68 ConsumerGroupHeartbeat:
        consumer_group_heartbeat::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse},
    69 ConsumerGroupDescribe: consumer_group_describe::{ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse},
    74 ListConfigResources: list_config_resources::{ListConfigResourcesRequest, ListConfigResourcesResponse},
    75 DescribeTopicPartitions:
        describe_topic_partitions::{DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse},
}
