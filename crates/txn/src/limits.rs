//! The fixed limits.

pub const MAX_ID_BYTES: usize = 1024;
/// What is stored of one transaction's partitions: each topic's name and 6 bytes, and 4 bytes for each partition.
pub const MAX_PARTITIONS_BYTES: usize = 1 << 20;
/// With this many requests waiting in one coordinator, further ones are turned away.
pub const MAX_WAITING_REQUESTS: usize = 100_000;
/// How long a request waits for the markers of the transaction before, until it gets `CONCURRENT_TRANSACTIONS`.
pub const MAX_WAIT_MS: u64 = 1_000;
