//! What a classic member says of itself in JoinGroup, in either kind of group.

use std::collections::BTreeMap;

use bytes::Bytes;
use taffrail_metadata::Image;
use taffrail_protocol::messages::consumer_protocol::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, TopicPartition,
};
use taffrail_protocol::messages::join_group::JoinGroupRequest;
use taffrail_protocol::{ErrorCode, Message};

use crate::context::{Caller, Client, Context, Id};
use crate::limits::{MAX_ID_BYTES, MAX_MEMBER_BYTES, MAX_PROTOCOLS};
use crate::topics::{Partitions, by_known_topic, partitions_of};

/// The protocol type of consumers, whose metadata and assignments we can read.
pub(crate) const CONSUMER: &str = "consumer";

/// Names and metadata, the most wanted first. No name appears twice.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Protocols(pub Vec<(String, Bytes)>);

impl Protocols {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(name, _)| name.as_str())
    }

    pub fn metadata(&self, name: &str) -> Option<&Bytes> {
        self.0.iter().find(|(known, _)| known == name).map(|(_, metadata)| metadata)
    }

    pub fn size_bytes(&self) -> usize {
        self.0.iter().map(|(name, metadata)| name.len() + metadata.len() + 8).sum()
    }

    /// The first protocol's metadata as a consumer's subscription, with its version.
    pub fn subscription(&self) -> Option<(i16, ConsumerProtocolSubscription)> {
        let (_, metadata) = self.0.first()?;
        // Some clients give a version whose added fields they leave out.
        let oldest = || ConsumerProtocolSubscription::decode(metadata.slice(2.min(metadata.len())..), 0).ok();
        ConsumerProtocolSubscription::decode_versioned(metadata.clone()).ok().or_else(|| Some((0, oldest()?)))
    }

    /// An assignment in a version that this member reads.
    pub fn encode_assignment(&self, partitions: &Partitions, image: &Image) -> Bytes {
        let version = self.subscription().map_or(0, |(version, _)| version);
        let topics = by_known_topic(partitions, image)
            .map(|(topic, partitions)| TopicPartition { topic: topic.name.clone(), partitions });
        // Not every client reads null user data.
        let assignment =
            ConsumerProtocolAssignment { assigned_partitions: topics.collect(), user_data: Some(Bytes::new()) };
        assignment.encode_versioned(version.min(ConsumerProtocolAssignment::MAX_VERSION))
    }
}

/// Those of the named partitions that exist.
pub(crate) fn existing_partitions(named: &[TopicPartition], image: &Image) -> Partitions {
    let by_id = named.iter().filter_map(|one| Some(partitions_of(image.topic_named(&one.topic)?.id, &one.partitions)));
    by_id.flatten().filter(|id| image.partition(*id).is_some()).collect()
}

/// How many of a group's classic members offer each protocol.
#[derive(Default)]
pub(crate) struct Support {
    pub members: usize,
    counts: BTreeMap<String, usize>,
}

impl Support {
    pub fn add(&mut self, protocols: &Protocols) {
        self.members += 1;
        protocols.names().for_each(|name| *self.counts.entry(name.to_owned()).or_default() += 1);
    }

    pub fn remove(&mut self, protocols: &Protocols) {
        self.members -= 1;
        for name in protocols.names() {
            match self.counts.get_mut(name) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(self.counts.remove(name)),
            }
        }
    }

    pub fn is_common(&self, name: &str) -> bool {
        self.counts.get(name) == Some(&self.members)
    }

    /// Whether all would still share a protocol if `new` were added, in place of `old`.
    pub fn admits(&self, new: &Protocols, old: Option<&Protocols>) -> bool {
        let others = self.members - usize::from(old.is_some());
        new.names().any(|name| {
            let own = usize::from(old.is_some_and(|old| old.metadata(name).is_some()));
            self.counts.get(name).copied().unwrap_or(0) - own == others
        })
    }
}

/// A classic member's own description.
#[derive(Clone, Debug)]
pub(crate) struct ClassicProfile {
    pub instance_id: Option<String>,
    pub client: Client,
    pub session_timeout_ms: i32,
    pub rebalance_timeout_ms: i32,
    pub protocols: Protocols,
}

impl ClassicProfile {
    pub fn size_bytes(&self, group_id: &str, member_id: &str) -> usize {
        member_base_bytes(group_id, member_id, self.instance_id.as_deref(), &self.client) + self.protocols.size_bytes()
    }
}

/// What any member takes in the log. In a consumer group it has three records, whose keys hold both ids.
pub(crate) fn member_base_bytes(group_id: &str, member_id: &str, instance_id: Option<&str>, client: &Client) -> usize {
    3 * (group_id.len() + member_id.len() + 32) + instance_id.map_or(0, str::len) + client.id.len() + client.host.len()
}

/// A JoinGroup that is well-formed and within the limits.
pub(crate) struct Joiner {
    /// Empty until the member has been given one.
    pub member_id: String,
    pub protocol_type: String,
    pub profile: ClassicProfile,
    pub version: i16,
}

impl Joiner {
    pub fn check(request: &JoinGroupRequest, caller: Caller<'_>, cx: &Context) -> Result<Self, ErrorCode> {
        if !cx.settings.classic_session_timeouts_ms.contains(&request.session_timeout_ms.into()) {
            return Err(ErrorCode::INVALID_SESSION_TIMEOUT);
        }
        if request.protocol_type.is_empty() || request.protocols.is_empty() {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }
        let names = request.protocols.iter().map(|protocol| &protocol.name);
        let mut ids = names.chain([&request.member_id, &request.protocol_type]).chain(&request.group_instance_id);
        if request.protocols.len() > MAX_PROTOCOLS || ids.any(|id| id.len() > MAX_ID_BYTES) {
            return Err(ErrorCode::INVALID_REQUEST);
        }
        let mut protocols = Protocols::default();
        for protocol in &request.protocols {
            if protocols.metadata(&protocol.name).is_none() {
                // Decoding has copied the metadata out of the request's buffer.
                protocols.0.push((protocol.name.clone(), protocol.metadata.clone()));
            }
        }
        if protocols.size_bytes() > MAX_MEMBER_BYTES {
            return Err(ErrorCode::MESSAGE_TOO_LARGE);
        }
        let profile = ClassicProfile {
            instance_id: request.group_instance_id.clone(),
            client: Client::of(caller),
            session_timeout_ms: request.session_timeout_ms,
            // Version 0 has one timeout for both.
            rebalance_timeout_ms: match request.rebalance_timeout_ms {
                ..0 => request.session_timeout_ms,
                given => given,
            },
            protocols,
        };
        let (member_id, protocol_type) = (request.member_id.clone(), request.protocol_type.clone());
        Ok(Self { member_id, protocol_type, profile, version: caller.version })
    }

    /// Whether it must come back with an id first, so that a client that gives up leaves no member behind (KIP-394).
    pub fn must_fetch_id(&self) -> bool {
        self.member_id.is_empty() && self.profile.instance_id.is_none() && self.version >= 4
    }

    pub fn id_prefix(&self) -> &str {
        self.profile.instance_id.as_deref().unwrap_or(&self.profile.client.id)
    }
}

/// Checks that an instance id, if one is given, belongs to this member id.
pub(crate) fn check_instance(
    instances: &BTreeMap<String, Id>,
    member_id: &str,
    instance_id: Option<&str>,
) -> Result<(), ErrorCode> {
    match instance_id.map(|instance_id| instances.get(instance_id)) {
        Some(None) => Err(ErrorCode::UNKNOWN_MEMBER_ID),
        Some(Some(holder)) if **holder != *member_id => Err(ErrorCode::FENCED_INSTANCE_ID),
        _ => Ok(()),
    }
}
