//! Settings of a log and of a volume.

const DAY_MS: i64 = 24 * 60 * 60 * 1000;

/// The topic configs that concern storage. The defaults are Kafka's.
#[derive(Clone, Debug, PartialEq)]
pub struct LogConfig {
    /// Values above `i32::MAX` count as that. A segment always takes its first batch.
    pub segment_bytes: u64,
    /// Counts from the segment's first append, on the broker's clock.
    pub segment_ms: i64,
    pub index_interval_bytes: u64,
    pub segment_index_bytes: u64,
    pub retention_ms: Option<i64>,
    pub retention_bytes: Option<u64>,
    /// Whether `cleanup.policy` holds `delete`. Without it, retention does nothing.
    pub delete: bool,
    /// Whether `cleanup.policy` holds `compact`.
    pub compact: bool,
    pub delete_retention_ms: i64,
    pub min_compaction_lag_ms: i64,
    pub max_compaction_lag_ms: i64,
    pub min_cleanable_dirty_ratio: f64,
    pub producer_id_expiration_ms: i64,
    /// There is room for a new producer while the log knows fewer than this, and all logs fewer than the next.
    pub max_producers: usize,
    pub max_volume_producers: usize,
}

impl Default for LogConfig {
    fn default() -> Self {
        Self {
            segment_bytes: 1 << 30,
            segment_ms: 7 * DAY_MS,
            index_interval_bytes: 4096,
            segment_index_bytes: 10 << 20,
            retention_ms: Some(7 * DAY_MS),
            retention_bytes: None,
            delete: true,
            compact: false,
            delete_retention_ms: DAY_MS,
            min_compaction_lag_ms: 0,
            max_compaction_lag_ms: i64::MAX,
            min_cleanable_dirty_ratio: 0.5,
            producer_id_expiration_ms: DAY_MS,
            max_producers: usize::MAX,
            max_volume_producers: usize::MAX,
        }
    }
}

impl LogConfig {
    /// An index entry holds its position in 31 bits.
    pub(crate) fn max_segment_bytes(&self) -> u64 {
        self.segment_bytes.min(i32::MAX as u64)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VolumeOptions {
    /// The least size of a new volume's journal, rounded up to 4 KiB and at least 32 KiB. A volume keeps its first size.
    pub journal_bytes: u64,
    /// It is up to this many times as large, as far as a 32nd of the free space goes. Each half lap costs a sync of
    /// every log that was written.
    pub journal_growth: u64,
    /// A log with at least this much waiting syncs its own segment, in place of a copy in the journal.
    pub direct_sync_bytes: u64,
    /// How many segments stay open between uses. Each costs a descriptor and up to two maps. A segment that has
    /// unflushed writes, or a live [`Slice`](crate::Slice), keeps its descriptor regardless.
    pub max_open_segments: usize,
    /// How many distinct keys one compaction pass remembers, at about 30 bytes each.
    pub compaction_keys: usize,
    /// The most that compaction and lookups by time unpack from one batch.
    pub max_decompressed_bytes: usize,
    /// Appends are refused once the disk has less than this free, plus a 1024th of it for each log. With 0, only the
    /// filesystem refuses them.
    pub headroom_bytes: u64,
}

impl Default for VolumeOptions {
    fn default() -> Self {
        Self {
            journal_bytes: 64 << 20,
            journal_growth: 4,
            // About where copying costs as much processor time as a sync of its own.
            direct_sync_bytes: 128 << 10,
            max_open_segments: 4096,
            compaction_keys: 900_000,
            max_decompressed_bytes: 256 << 20,
            headroom_bytes: 16 << 20,
        }
    }
}
