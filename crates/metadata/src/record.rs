use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::config::Configs;
use crate::{
    Acl, BrokerId, BrokerList, Deletion, Entity, Flow, LogEnd, PartitionId, Registration, Scram, SealedCredential,
    TopicId, Trust,
};

/// One change of the image. The names here are stored: they and their meaning are frozen (rule 8).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Record {
    /// Replaces what the KafkaCluster, or the brokers' flags, say of the cluster.
    Declare {
        brokers: Option<u32>,
        settings: Configs,
    },
    /// Replaces the settings made through the admin API, for one broker or for all.
    SetBrokerConfigs {
        broker: Option<BrokerId>,
        configs: Configs,
    },
    /// Fences the broker's previous process, and admits a new one.
    Register {
        broker: BrokerId,
        registration: Box<Registration>,
        trust: Trust,
    },
    /// Takes the broker out of every ISR that has another active member.
    Stop {
        broker: BrokerId,
    },
    /// Takes the broker out of every ISR, and elects.
    Fence {
        broker: BrokerId,
    },
    Unfence {
        broker: BrokerId,
    },
    CreateTopic {
        id: TopicId,
        name: String,
        configs: Configs,
        assignment: Vec<BrokerList>,
    },
    AddPartitions {
        topic: TopicId,
        assignment: Vec<BrokerList>,
    },
    SetTopicConfigs {
        topic: TopicId,
        configs: Configs,
    },
    SetGroupConfigs {
        group: String,
        configs: Configs,
    },
    DeleteTopic {
        topic: TopicId,
    },
    /// The broker's volume no longer holds this data (rule 6).
    ConfirmDeletion {
        broker: BrokerId,
        deletion: Deletion,
    },
    ChangeIsr {
        partition: PartitionId,
        based_on_epoch: i32,
        isr: BrokerList,
    },
    /// After a change to `Disk`: every member of the ISR has synced all committed records.
    ConfirmSynced {
        partition: PartitionId,
    },
    Elect {
        partition: PartitionId,
        leader: BrokerId,
        election: Election,
    },
    /// One answer to the question of rule 19. The last answer elects.
    ReportLogEnd {
        partition: PartitionId,
        end: LogEnd,
    },
    /// The broker's copy is damaged: it no longer counts as holding any of the partition's records.
    Disown {
        partition: PartitionId,
        broker: BrokerId,
    },
    /// Starts moving a partition to `target`, in place of any move under way.
    Reassign {
        partition: PartitionId,
        target: BrokerList,
    },
    /// The head was made again from a volume's copy (rule 4). A person did without the volumes of `waived`.
    Restore {
        waived: Vec<BrokerId>,
    },
    /// `None` deletes it.
    SetCredential {
        user: String,
        scram: Scram,
        sealed: Option<SealedCredential>,
    },
    AddAcl(Box<Acl>),
    RemoveAcl(Box<Acl>),
    /// In bytes a second. `None` removes it.
    SetQuota {
        entity: Entity,
        flow: Flow,
        rate: Option<u64>,
    },
    ReserveProducerIds {
        count: i64,
    },
    /// Names the one broker that may be disrupted, or opens the gate again (rule 23).
    Admit {
        broker: Option<BrokerId>,
    },
    /// Forgets a broker that was removed, and opens the gate if it held it.
    Unregister {
        broker: BrokerId,
    },
    /// The replicas are spread over these brokers, in these racks.
    Balanced {
        racks: BTreeMap<BrokerId, Option<String>>,
    },
    RaiseFormatLevel {
        level: u16,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Election {
    /// The new leader is in the ISR, which stays.
    InSync,
    /// The new leader's log was found to hold every committed record (rule 19).
    Recovered,
    /// A person accepted that committed records may be lost.
    Unclean,
}

/// Marks a swap, so that its writer can tell later whether it landed (rule 2).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub counter: u64,
    /// Tells apart two processes that write under one name.
    pub nonce: u64,
}

/// The records of one replacement of the head.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Swap {
    pub writer: String,
    pub stamp: Stamp,
    pub records: Vec<Record>,
}
