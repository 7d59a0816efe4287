//! The fixed limits. Together they keep the largest batch under [`MAX_BATCH_BYTES`].

/// A group id, member id, instance id, rack, protocol type or protocol name. A longer client id is cut short.
pub const MAX_ID_BYTES: usize = taffrail_metadata::MAX_GROUP_ID_BYTES;
/// The protocols that one classic member offers.
pub const MAX_PROTOCOLS: usize = 100;
/// What is stored of one member: its ids, and its subscription or the metadata of its protocols.
pub const MAX_MEMBER_BYTES: usize = 1 << 20;
/// What is stored of all members of a group. The assignments of a classic group may take as much again.
pub const MAX_GROUP_BYTES: usize = 16 << 20;
/// The records of one offset commit.
pub const MAX_COMMIT_BYTES: usize = 16 << 20;
pub const MAX_BATCH_BYTES: usize = 48 << 20;

pub const MAX_REGEX_BYTES: usize = 4096;
pub const MAX_COMPILED_REGEX_BYTES: usize = 256 << 10;
/// The different subscriptions with a regular expression in one group.
pub const MAX_REGEX_SUBSCRIPTIONS: usize = 256;

/// With this many responses waiting for a commit, or this many bytes waiting to be appended, requests are turned away.
pub const MAX_HELD_RESPONSES: usize = 100_000;
pub const MAX_UNWRITTEN_BYTES: usize = 32 << 20;
