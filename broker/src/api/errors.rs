//! Where each response has its error codes, so that they can be counted.

use smallvec::SmallVec;
use taffrail_protocol::{ErrorCode, messages as m};

/// Each once.
pub(super) type Codes = SmallVec<[ErrorCode; 4]>;

pub(super) trait HasErrors {
    fn errors(&self) -> Codes;
}

/// A bare field is a code, and one with brackets a list of structs.
macro_rules! collect {
    ($codes:ident, $value:ident.$field:ident) => {
        if $value.$field.is_err() && !$codes.contains(&$value.$field) {
            $codes.push($value.$field);
        }
    };
    ($codes:ident, $value:ident.$list:ident [$($field:ident $([$($inner:tt)*])?),*]) => {
        for item in &$value.$list {
            $(collect!($codes, item.$field $([$($inner)*])?);)*
        }
    };
}

macro_rules! responses {
    ($($module:ident::$response:ident { $($field:ident $([$($inner:tt)*])?),* })*) => {$(
        impl HasErrors for m::$module::$response {
            fn errors(&self) -> Codes {
                let (response, mut codes) = (self, Codes::new());
                $(collect!(codes, response.$field $([$($inner)*])?);)*
                codes
            }
        }
    )*};
}

responses! {
    add_offsets_to_txn::AddOffsetsToTxnResponse { error_code }
    add_partitions_to_txn::AddPartitionsToTxnResponse {
        error_code,
        results_by_transaction[topic_results[results_by_partition[partition_error_code]]],
        results_by_topic_v3_and_below[results_by_partition[partition_error_code]]
    }
    alter_client_quotas::AlterClientQuotasResponse { entries[error_code] }
    alter_configs::AlterConfigsResponse { responses[error_code] }
    alter_partition_reassignments::AlterPartitionReassignmentsResponse { error_code, responses[partitions[error_code]] }
    alter_user_scram_credentials::AlterUserScramCredentialsResponse { results[error_code] }
    api_versions::ApiVersionsResponse { error_code }
    consumer_group_describe::ConsumerGroupDescribeResponse { groups[error_code] }
    consumer_group_heartbeat::ConsumerGroupHeartbeatResponse { error_code }
    create_acls::CreateAclsResponse { results[error_code] }
    create_partitions::CreatePartitionsResponse { results[error_code] }
    create_topics::CreateTopicsResponse { topics[error_code] }
    delete_acls::DeleteAclsResponse { filter_results[error_code, matching_acls[error_code]] }
    delete_groups::DeleteGroupsResponse { results[error_code] }
    delete_records::DeleteRecordsResponse { topics[partitions[error_code]] }
    delete_topics::DeleteTopicsResponse { responses[error_code] }
    describe_acls::DescribeAclsResponse { error_code }
    describe_client_quotas::DescribeClientQuotasResponse { error_code }
    describe_cluster::DescribeClusterResponse { error_code }
    describe_configs::DescribeConfigsResponse { results[error_code] }
    describe_groups::DescribeGroupsResponse { groups[error_code] }
    describe_log_dirs::DescribeLogDirsResponse { error_code, results[error_code] }
    describe_producers::DescribeProducersResponse { topics[partitions[error_code]] }
    describe_topic_partitions::DescribeTopicPartitionsResponse { topics[error_code, partitions[error_code]] }
    describe_transactions::DescribeTransactionsResponse { transaction_states[error_code] }
    describe_user_scram_credentials::DescribeUserScramCredentialsResponse { error_code, results[error_code] }
    elect_leaders::ElectLeadersResponse { error_code, replica_election_results[partition_result[error_code]] }
    end_txn::EndTxnResponse { error_code }
    fetch::FetchResponse { error_code, responses[partitions[error_code]] }
    find_coordinator::FindCoordinatorResponse { error_code, coordinators[error_code] }
    heartbeat::HeartbeatResponse { error_code }
    incremental_alter_configs::IncrementalAlterConfigsResponse { responses[error_code] }
    init_producer_id::InitProducerIdResponse { error_code }
    join_group::JoinGroupResponse { error_code }
    leave_group::LeaveGroupResponse { error_code, members[error_code] }
    list_config_resources::ListConfigResourcesResponse { error_code }
    list_groups::ListGroupsResponse { error_code }
    list_offsets::ListOffsetsResponse { topics[partitions[error_code]] }
    list_partition_reassignments::ListPartitionReassignmentsResponse { error_code }
    list_transactions::ListTransactionsResponse { error_code }
    metadata::MetadataResponse { error_code, topics[error_code, partitions[error_code]] }
    offset_commit::OffsetCommitResponse { topics[partitions[error_code]] }
    offset_delete::OffsetDeleteResponse { error_code, topics[partitions[error_code]] }
    offset_fetch::OffsetFetchResponse {
        error_code,
        topics[partitions[error_code]],
        groups[error_code, topics[partitions[error_code]]]
    }
    offset_for_leader_epoch::OffsetForLeaderEpochResponse { topics[partitions[error_code]] }
    produce::ProduceResponse { responses[partition_responses[error_code]] }
    sasl_authenticate::SaslAuthenticateResponse { error_code }
    sasl_handshake::SaslHandshakeResponse { error_code }
    sync_group::SyncGroupResponse { error_code }
    txn_offset_commit::TxnOffsetCommitResponse { topics[partitions[error_code]] }
    write_txn_markers::WriteTxnMarkersResponse { markers[topics[partitions[error_code]]] }
}
