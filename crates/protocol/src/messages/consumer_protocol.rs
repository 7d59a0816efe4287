//! What consumers put in the opaque bytes of JoinGroup and SyncGroup. Each is preceded by its version: see
//! [`Message::decode_versioned`](crate::Message::decode_versioned).

use bytes::Bytes;

use crate::messages;

messages! {
    pub struct ConsumerProtocolSubscription [0..=3] {
        topics: Vec<String>,
        user_data: Option<Bytes>,
        owned_partitions: Vec<TopicPartition> [1..],
        generation_id: i32 [2..] = -1,
        rack_id: Option<String> [3..],
    }

    pub struct TopicPartition {
        topic: String,
        partitions: Vec<i32>,
    }

    pub struct ConsumerProtocolAssignment [0..=3] {
        assigned_partitions: Vec<TopicPartition>,
        user_data: Option<Bytes>,
    }
}
