use super::Kind::{Double, Flag, Int, ListOf, Long, OneOf, Replicas, Text};
use super::{Kind, Setting};

const NEVER: &str = "9223372036854775807";
const MINUTE_MS: i64 = 60_000;
const HOUR_MS: i64 = 3_600_000;
const ANY_LONG: Kind = Long { min: i64::MIN };
const AS_PRODUCED: &str = "Batches are stored as the producer compressed them.";
const NO_TIERS: &str = "There is no tiered storage.";
const ALL_MOVES: &str = "The throttle rates apply to every replica that a reassignment adds.";
const ONLY_V2: &str = "Only record format 2 is stored and served.";

pub static TOPIC_SETTINGS: &[Setting] = &[
    Setting::new("cleanup.policy", ListOf(&["compact", "delete"]), "delete", "How old records are removed.")
        .inherits(&[("log.cleanup.policy", 1)]),
    Setting::new("delete.retention.ms", Long { min: 0 }, "86400000", "How long compaction keeps a tombstone.")
        .inherits(&[("log.cleaner.delete.retention.ms", 1)]),
    Setting::new(
        "durability",
        OneOf(&["Disk", "Replicated"]),
        "Disk",
        "Whether a replica counts toward an acknowledgement once it has synced a record, or once it has received it.",
    )
    .inherits(&[("durability", 1)]),
    Setting::new("flush.messages", Long { min: 1 }, NEVER, "Under Replicated, sync after this many records.")
        .inherits(&[("log.flush.interval.messages", 1)]),
    Setting::new("flush.ms", Long { min: 0 }, NEVER, "Under Replicated, sync a record within this time.")
        .inherits(&[("log.flush.interval.ms", 1)]),
    Setting::new("index.interval.bytes", Kind::int(0), "4096", "Bytes of log between two index entries.")
        .inherits(&[("log.index.interval.bytes", 1)]),
    Setting::new("max.compaction.lag.ms", Long { min: 1 }, NEVER, "Compact once a record has waited this long.")
        .inherits(&[("log.cleaner.max.compaction.lag.ms", 1)]),
    Setting::new("max.message.bytes", Kind::int(0), "1048588", "The largest batch, as compressed.")
        .inherits(&[("message.max.bytes", 1)]),
    Setting::new(
        "message.timestamp.after.max.ms",
        Long { min: 0 },
        "3600000",
        "How far a CreateTime may lie ahead of the broker's clock.",
    )
    .inherits(&[("log.message.timestamp.after.max.ms", 1)]),
    Setting::new(
        "message.timestamp.before.max.ms",
        Long { min: 0 },
        NEVER,
        "How far a CreateTime may lie behind the broker's clock.",
    )
    .inherits(&[("log.message.timestamp.before.max.ms", 1)]),
    Setting::new(
        "message.timestamp.type",
        OneOf(&["CreateTime", "LogAppendTime"]),
        "CreateTime",
        "Whether records carry the producer's time or the leader's.",
    )
    .inherits(&[("log.message.timestamp.type", 1)]),
    Setting::new(
        "min.cleanable.dirty.ratio",
        Double { min: 0.0, max: 1.0 },
        "0.5",
        "Compact once this share of the log has not been compacted.",
    )
    .inherits(&[("log.cleaner.min.cleanable.ratio", 1)]),
    Setting::new("min.compaction.lag.ms", Long { min: 0 }, "0", "Compaction leaves younger records alone.")
        .inherits(&[("log.cleaner.min.compaction.lag.ms", 1)]),
    Setting::unset(
        "min.insync.replicas",
        Kind::int(1),
        "In-sync replicas needed to commit a record, capped by the replication factor. \
         Unset: 2 from replication factor 3 up, otherwise 1.",
    )
    .inherits(&[("min.insync.replicas", 1)]),
    Setting::new("retention.bytes", ANY_LONG, "-1", "Delete old segments beyond this size per partition; -1: never.")
        .inherits(&[("log.retention.bytes", 1)]),
    Setting::new("retention.ms", Long { min: -1 }, "604800000", "Delete segments older than this; -1: never.")
        .inherits(&[("log.retention.ms", 1), ("log.retention.minutes", MINUTE_MS), ("log.retention.hours", HOUR_MS)]),
    Setting::new("segment.bytes", Kind::int(1024), "1073741824", "Start a new segment at this size.")
        .inherits(&[("log.segment.bytes", 1)]),
    Setting::new("segment.index.bytes", Kind::int(4), "10485760", "Start a new segment when an index is this large.")
        .inherits(&[("log.index.size.max.bytes", 1)]),
    Setting::new("segment.ms", Long { min: 1 }, "604800000", "Start a new segment at this age.")
        .inherits(&[("log.roll.ms", 1), ("log.roll.hours", HOUR_MS)]),
    Setting::new(
        "unclean.leader.election.enable",
        Flag,
        "false",
        "After 30 s without a leader, elect any running replica, even if that loses acknowledged records.",
    )
    .inherits(&[("unclean.leader.election.enable", 1)]),
    Setting::new("compression.gzip.level", Int { min: -1, max: 9 }, "-1", AS_PRODUCED)
        .inherits(&[("compression.gzip.level", 1)])
        .without_effect(),
    Setting::new("compression.lz4.level", Int { min: 1, max: 17 }, "9", AS_PRODUCED)
        .inherits(&[("compression.lz4.level", 1)])
        .without_effect(),
    Setting::new(
        "compression.type",
        OneOf(&["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"]),
        "producer",
        AS_PRODUCED,
    )
    .inherits(&[("compression.type", 1)])
    .without_effect(),
    Setting::new("compression.zstd.level", Int { min: -131_072, max: 22 }, "3", AS_PRODUCED)
        .inherits(&[("compression.zstd.level", 1)])
        .without_effect(),
    Setting::new("file.delete.delay.ms", Long { min: 0 }, "60000", "Readers keep a deleted segment open.")
        .inherits(&[("log.segment.delete.delay.ms", 1)])
        .without_effect(),
    Setting::new("follower.replication.throttled.replicas", Replicas, "", ALL_MOVES).without_effect(),
    Setting::new("leader.replication.throttled.replicas", Replicas, "", ALL_MOVES).without_effect(),
    Setting::new("local.retention.bytes", Long { min: -2 }, "-2", NO_TIERS)
        .inherits(&[("log.local.retention.bytes", 1)])
        .without_effect(),
    Setting::new("local.retention.ms", Long { min: -2 }, "-2", NO_TIERS)
        .inherits(&[("log.local.retention.ms", 1)])
        .without_effect(),
    Setting::new("message.downconversion.enable", Flag, "false", ONLY_V2)
        .inherits(&[("log.message.downconversion.enable", 1)])
        .without_effect(),
    Setting::new("message.format.version", Text, "3.0-IV1", ONLY_V2)
        .inherits(&[("log.message.format.version", 1)])
        .without_effect(),
    Setting::new(
        "message.timestamp.difference.max.ms",
        Long { min: 0 },
        NEVER,
        "Replaced by message.timestamp.before.max.ms and message.timestamp.after.max.ms.",
    )
    .inherits(&[("log.message.timestamp.difference.max.ms", 1)])
    .without_effect(),
    Setting::new("preallocate", Flag, "false", "Segments grow as they are written.")
        .inherits(&[("log.preallocate", 1)])
        .without_effect(),
    Setting::new("remote.log.copy.disable", Flag, "false", NO_TIERS).without_effect(),
    Setting::new("remote.log.delete.on.disable", Flag, "false", NO_TIERS).without_effect(),
    Setting::new("remote.storage.enable", OneOf(&["false"]), "false", NO_TIERS).without_effect(),
    Setting::new("segment.jitter.ms", Long { min: 0 }, "0", "Segments roll at their exact age.")
        .inherits(&[("log.roll.jitter.ms", 1), ("log.roll.jitter.hours", HOUR_MS)])
        .without_effect(),
];
