//! The records of `__consumer_offsets`, in Kafka's layouts. They are frozen.
//!
//! A key is an `i16` type, the group id, and what the type adds. A value is an `i16` version and a message, or null
//! for a deletion. What Kafka's layouts have no field for goes in a record header, which their readers ignore.

use bytes::Bytes;
use taffrail_protocol::messages;
use uuid::Uuid;

/// On an offset: the 16 bytes of its topic's id, which tell a topic from a later one of the same name.
pub(crate) const TOPIC_ID_HEADER: &[u8] = b"topic.id";
/// On a classic group in the middle of a rebalance: Kafka's name for its state.
pub(crate) const STATE_HEADER: &[u8] = b"state";

/// The newest version of [`OffsetValue`] and [`ClassicGroupValue`] that lag monitors read.
pub(crate) const WIDELY_READ_VERSION: i16 = 3;
/// The only version of [`OffsetValue`] with an expiry time.
pub(crate) const EXPIRING_OFFSET_VERSION: i16 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Key<'a> {
    Offset { topic: &'a str, partition: i32 },
    ClassicGroup,
    GroupEpoch,
    Topics,
    Profile { member_id: &'a str },
    TargetEpoch,
    Target { member_id: &'a str },
    Current { member_id: &'a str },
}

impl<'a> Key<'a> {
    pub fn encode(self, group_id: &str, out: &mut Vec<u8>) {
        let (kind, text, number): (i16, _, _) = match self {
            Self::Offset { topic, partition } => (1, Some(topic), Some(partition)),
            Self::ClassicGroup => (2, None, None),
            Self::GroupEpoch => (3, None, None),
            Self::Topics => (4, None, None),
            Self::Profile { member_id } => (5, Some(member_id), None),
            Self::TargetEpoch => (6, None, None),
            Self::Target { member_id } => (7, Some(member_id), None),
            Self::Current { member_id } => (8, Some(member_id), None),
        };
        out.extend(kind.to_be_bytes());
        for text in [group_id].into_iter().chain(text) {
            out.extend((text.len() as i16).to_be_bytes());
            out.extend(text.as_bytes());
        }
        out.extend(number.into_iter().flat_map(i32::to_be_bytes));
    }

    /// The group id and the key, unless the bytes are no key that we write.
    pub fn decode(bytes: &'a [u8]) -> Option<(&'a str, Self)> {
        let (kind, mut rest) = bytes.split_first_chunk()?;
        let group_id = take_text(&mut rest)?;
        let key = match i16::from_be_bytes(*kind) {
            1 => Self::Offset { topic: take_text(&mut rest)?, partition: i32::from_be_bytes(*rest.first_chunk()?) },
            2 => Self::ClassicGroup,
            3 => Self::GroupEpoch,
            4 => Self::Topics,
            5 => Self::Profile { member_id: take_text(&mut rest)? },
            6 => Self::TargetEpoch,
            7 => Self::Target { member_id: take_text(&mut rest)? },
            8 => Self::Current { member_id: take_text(&mut rest)? },
            _ => return None,
        };
        Some((group_id, key))
    }
}

fn take_text<'a>(bytes: &mut &'a [u8]) -> Option<&'a str> {
    let (len, rest) = bytes.split_first_chunk()?;
    let (text, rest) = rest.split_at_checked(u16::from_be_bytes(*len).into())?;
    *bytes = rest;
    str::from_utf8(text).ok()
}

messages! {
    pub(crate) struct OffsetValue [0..=3] {
        offset: i64,
        leader_epoch: i32 [3..] = -1,
        metadata: String,
        commit_timestamp: i64,
        expire_timestamp: i64 [1] = -1,
    }

    pub(crate) struct ClassicGroupValue [3..=3] {
        protocol_type: String,
        generation: i32,
        protocol: Option<String>,
        leader: Option<String>,
        state_timestamp: i64,
        members: Vec<ClassicMemberValue>,
    }

    pub(crate) struct ClassicMemberValue {
        member_id: String,
        instance_id: Option<String>,
        client_id: String,
        client_host: String,
        rebalance_timeout_ms: i32,
        session_timeout_ms: i32,
        subscription: Bytes,
        assignment: Bytes,
    }

    /// For both [`Key::GroupEpoch`] and [`Key::TargetEpoch`].
    pub(crate) struct EpochValue [0..=0, flexible 0..] {
        epoch: i32,
    }

    /// The topics that the target assignment was made for.
    pub(crate) struct TopicsValue [0..=0, flexible 0..] {
        topics: Vec<TopicValue>,
    }

    pub(crate) struct TopicValue {
        topic_id: Uuid,
        name: String,
        partition_count: i32,
        // Always empty, as in Kafka.
        racks: Vec<PartitionRacks>,
    }

    pub(crate) struct PartitionRacks {
        partition: i32,
        racks: Vec<String>,
    }

    pub(crate) struct ProfileValue [0..=0, flexible 0..] {
        instance_id: Option<String>,
        rack_id: Option<String>,
        client_id: String,
        client_host: String,
        topic_names: Vec<String>,
        topic_regex: Option<String>,
        rebalance_timeout_ms: i32,
        assignor: Option<String>,
        classic: Option<ClassicProfileValue> [0.., tag 0],
    }

    pub(crate) struct ClassicProfileValue {
        session_timeout_ms: i32,
        protocols: Vec<ProtocolValue>,
    }

    pub(crate) struct ProtocolValue {
        name: String,
        metadata: Bytes,
    }

    pub(crate) struct TargetValue [0..=0, flexible 0..] {
        topics: Vec<PartitionsValue>,
    }

    pub(crate) struct CurrentValue [0..=0, flexible 0..] {
        epoch: i32,
        previous_epoch: i32,
        progress: i8,
        assigned: Vec<PartitionsValue>,
        revoking: Vec<PartitionsValue>,
    }

    pub(crate) struct PartitionsValue {
        topic_id: Uuid,
        partitions: Vec<i32>,
    }
}
