//! Every metric of a broker. docs/metrics.md is made from this file.

pub struct Family {
    pub name: &'static str,
    pub kind: Kind,
    pub labels: &'static [&'static str],
    pub help: &'static str,
}

/// A gauge's kind also says what becomes of its series when `metrics.detail` takes away the labels between them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Counter,
    Histogram,
    /// They are added up.
    Gauge,
    /// The largest stands for all.
    Peak,
    /// They are left out.
    Identifier,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Counter => "counter",
            Self::Histogram => "histogram",
            Self::Gauge | Self::Peak | Self::Identifier => "gauge",
        }
    }
}

macro_rules! catalog {
    ($($section:literal { $($id:ident: $kind:ident $name:literal [$($label:ident),*] $help:literal;)* })*) => {
        $($(
            pub(crate) const $id: &Family =
                &Family { name: $name, kind: Kind::$kind, labels: &[$(stringify!($label)),*], help: $help };
        )*)*

        pub const SECTIONS: &[(&str, &[&Family])] = &[$(($section, &[$($id),*])),*];
    };
}

catalog! {
    "cluster" {
        BROKERS: Gauge "kafka_brokers" []
            "Brokers that are registered and not fenced.";
        BROKER_INFO: Gauge "kafka_broker_info" [id, address]
            "1 for each of those, with the address of its first listener by name.";
        BROKER_UP: Gauge "taffrail_broker_up" [id]
            "For each broker that should exist: 0 if it is fenced or has never registered, else 1.";
        TOPIC_PARTITIONS: Gauge "kafka_topic_partitions" [topic]
            "The topic's partitions.";
        OFFLINE: Gauge "kafka_controller_kafkacontroller_offlinepartitionscount" []
            "Partitions without a leader.";
        REASSIGNING: Gauge "taffrail_reassigning_partitions" []
            "Partitions whose replicas are being moved.";
    }
    "partitions" {
        CURRENT_OFFSET: Gauge "kafka_topic_partition_current_offset" [topic, partition]
            "The high watermark. Without a leader, the last that is known.";
        OLDEST_OFFSET: Gauge "kafka_topic_partition_oldest_offset" [topic, partition]
            "The start of the log.";
        LEADER: Identifier "kafka_topic_partition_leader" [topic, partition]
            "The leader's id, or -1.";
        REPLICAS: Gauge "kafka_topic_partition_replicas" [topic, partition]
            "Assigned replicas.";
        IN_SYNC: Gauge "kafka_topic_partition_in_sync_replica" [topic, partition]
            "In-sync replicas.";
        PREFERRED: Gauge "kafka_topic_partition_leader_is_preferred" [topic, partition]
            "1 if the first replica leads.";
        IS_UNDER_REPLICATED: Gauge "kafka_topic_partition_under_replicated_partition" [topic, partition]
            "1 if it has fewer in-sync replicas than its replication factor.";
    }
    "groups" {
        COMMITTED: Gauge "kafka_consumergroup_current_offset" [consumergroup, topic, partition]
            "The committed offset.";
        LAG: Gauge "kafka_consumergroup_lag" [consumergroup, topic, partition]
            "The high watermark less the committed offset.";
        LAG_SECONDS: Peak "taffrail_consumergroup_lag_seconds" [consumergroup, topic, partition]
            "The age of the first batch that the group has not committed, or 0.";
        MEMBERS: Gauge "kafka_consumergroup_members" [consumergroup]
            "The group's members.";
        GROUPS: Gauge "taffrail_consumergroups" [state]
            "Groups that this broker coordinates.";
    }
    "traffic" {
        BYTES_IN: Counter "kafka_server_brokertopicmetrics_bytesin_total" [topic]
            "Bytes of batches appended as leader.";
        RECORDS_IN: Counter "kafka_server_brokertopicmetrics_messagesin_total" [topic]
            "Records appended as leader, without transaction markers.";
        BYTES_OUT: Counter "kafka_server_brokertopicmetrics_bytesout_total" [topic]
            "Bytes of batches given to consumers.";
        REQUESTS: Counter "taffrail_requests_total" [api]
            "Requests received.";
        REQUEST_SECONDS: Histogram "taffrail_request_duration_seconds" [api]
            "From reading a request until its answer is ready to send. Fetch and JoinGroup wait on purpose.";
        ERRORS: Counter "taffrail_request_errors_total" [api, error]
            "Answers with this error, however many of their parts have it.";
        CONNECTIONS: Gauge "taffrail_connections" []
            "Open client connections.";
        MAX_CONNECTIONS: Gauge "taffrail_connections_limit" []
            "The value of max.connections in force.";
        CLIENT_MEMORY: Gauge "taffrail_client_memory_bytes" []
            "Memory that requests and answers hold, beyond each connection's own allowance.";
        MAX_CLIENT_MEMORY: Gauge "taffrail_client_memory_limit_bytes" []
            "The value of queued.max.request.bytes in force. Half is for ordinary requests, and half for large ones.";
        FAILED_LOGINS: Counter "taffrail_failed_logins_total" []
            "SASL logins denied.";
        CERTIFICATE_EXPIRY: Gauge "taffrail_certificate_expiry_timestamp_seconds" [listener, certificate]
            "When a listener's chain first expires (server), and when the last of its clients' CAs does (client_ca).";
    }
    "replication" {
        HOSTED: Gauge "kafka_server_replicamanager_partitioncount" []
            "Partitions of which this broker is a replica.";
        LED: Gauge "kafka_server_replicamanager_leadercount" []
            "Partitions that this broker leads.";
        UNDER_REPLICATED: Gauge "kafka_server_replicamanager_underreplicatedpartitions" []
            "Led partitions with fewer in-sync replicas than their replication factor.";
        UNDER_MIN_ISR: Gauge "kafka_server_replicamanager_underminisrpartitioncount" []
            "Led partitions with fewer in-sync replicas than min.insync.replicas.";
        ISR_SHRINKS: Counter "kafka_server_replicamanager_isrshrinks_total" []
            "Replicas that left the ISR of a led partition.";
        ISR_EXPANDS: Counter "kafka_server_replicamanager_isrexpands_total" []
            "Replicas that joined the ISR of a led partition.";
        REPLICATION_SECONDS: Histogram "taffrail_replication_duration_seconds" [follower]
            "From sending records until the follower has stored them as their durability asks. A sample.";
        ELECTIONS: Counter "taffrail_leader_elections_total" []
            "Partitions whose leadership came to this broker while it ran.";
        UNCLEAN_ELECTIONS: Counter "kafka_controller_controllerstats_uncleanleaderelections_total" []
            "Unclean elections that this broker carried out.";
        FENCES: Counter "taffrail_fences_total" []
            "Times that this broker fenced another.";
        FALSE_FENCES: Counter "taffrail_false_fences_total" []
            "Times that this process was fenced although it ran, and came back.";
        OLDEST_TRANSACTION: Gauge "taffrail_oldest_open_transaction_age_seconds" []
            "The age of the oldest transaction that is open in a led partition, or 0.";
        LATE_TRANSACTIONS: Gauge "kafka_server_replicamanager_partitionswithlatetransactionscount" []
            "Led partitions with a transaction open 5 minutes past transaction.max.timeout.ms.";
    }
    "storage" {
        LOG_BYTES: Gauge "taffrail_log_size_bytes" [topic]
            "The segments of this broker's replicas.";
        DISK_BYTES: Gauge "taffrail_disk_size_bytes" []
            "The size of the filesystem that holds the data directory.";
        DISK_FREE_BYTES: Gauge "taffrail_disk_available_bytes" []
            "What the broker may still use of it.";
        DISK_FULL: Gauge "taffrail_disk_full" []
            "1 while appends are refused for lack of space.";
        DISK_STALL: Gauge "taffrail_disk_stall_seconds" []
            "How long the write or sync under way has taken so far.";
        SYNC_SECONDS: Histogram "taffrail_sync_duration_seconds" []
            "One round of group commit.";
        DAMAGED: Gauge "taffrail_damaged_replicas" [topic]
            "Replicas whose damaged log is still in place.";
        DAMAGE_FOUND: Counter "taffrail_damage_found_total" []
            "Times that a replica was found damaged, repaired since or not.";
    }
    "metadata" {
        CONTROLLER: Gauge "kafka_controller_kafkacontroller_activecontrollercount" []
            "1 on the broker that holds the controller Lease.";
        LEASE_AGE: Gauge "taffrail_lease_age_seconds" []
            "Since this broker last renewed its Lease.";
        LEASE_DURATION: Gauge "taffrail_lease_duration_seconds" []
            "The age at which others may fence it.";
        LEASE_FAILURES: Counter "taffrail_lease_renewal_failures_total" []
            "Renewals that failed or timed out.";
        STORE_SILENCE: Gauge "taffrail_store_silence_seconds" []
            "Since the Kubernetes API, or the directory store, last answered.";
        ISOLATED: Gauge "taffrail_isolated" []
            "1 while the broker hears neither the store nor any peer, and turns clients away.";
        SEQUENCE: Gauge "taffrail_metadata_sequence" []
            "The number of the image that this broker acts on.";
        METADATA_STALL: Gauge "taffrail_metadata_stall_seconds" []
            "How long saving the image to the volume has failed or hung, or 0.";
        SWAPS: Counter "taffrail_metadata_swaps_total" []
            "Changes of the image that this broker made.";
        SWAP_ATTEMPTS: Counter "taffrail_metadata_swap_attempts_total" []
            "Swaps that it sent, whatever came of them.";
        SWAP_SECONDS: Counter "taffrail_metadata_swap_seconds_total" []
            "The time that those took.";
        SWAP_CONFLICTS: Counter "taffrail_metadata_swap_conflicts_total" []
            "Those that another writer came before.";
        METADATA_FAILURES: Counter "taffrail_metadata_failures_total" []
            "Reads and writes of the image that failed or timed out, in the store or on the volume.";
    }
    "process" {
        BUILD: Gauge "taffrail_build_info" [version]
            "Always 1.";
        CPU_SECONDS: Counter "process_cpu_seconds_total" []
            "Processor time, in user and kernel mode.";
        RESIDENT_BYTES: Gauge "process_resident_memory_bytes" []
            "Resident memory, with mapped indexes and without the page cache.";
        OPEN_FILES: Gauge "process_open_fds" []
            "Open file descriptors.";
        MAX_FILES: Gauge "process_max_fds" []
            "Their limit.";
        START_TIME: Gauge "process_start_time_seconds" []
            "When the broker started, in Unix time.";
    }
}
