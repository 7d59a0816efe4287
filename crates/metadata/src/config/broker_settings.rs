use std::sync::LazyLock;

use super::Kind::{Double, Flag, Int, ListOf, Long, OneOf, Text};
use super::security_settings::{LISTENER_SETTINGS, SECURITY};
use super::{Kind, Scope, Setting, TOPIC_SETTINGS};

const NO_LIMIT: &str = "9223372036854775807";
const POSITIVE: Kind = Kind::int(1);
const FACTOR: Kind = Int { min: 1, max: i16::MAX as i32 };
const PARTITIONS: Kind = Int { min: 1, max: crate::MAX_PARTITIONS as i32 };

const CLUSTER: &[Setting] = &[
    Setting::new("auto.create.topics.enable", Flag, "true", "Create a topic when a client asks for its metadata."),
    Setting::new("auto.leader.rebalance.enable", Flag, "true", "Give partitions back to their preferred leaders."),
    Setting::unset(
        "default.replication.factor",
        FACTOR,
        "Replicas of a new topic. Unset: 3, or the number of brokers if that is less.",
    ),
    Setting::new("delete.topic.enable", Flag, "true", "Whether topics can be deleted."),
    Setting::new("fetch.max.bytes", Kind::int(1024), "57671680", "The most record bytes in one fetch response."),
    Setting::new(
        "follower.replication.throttled.rate",
        Long { min: 1 },
        NO_LIMIT,
        "Bytes a second that a broker receives for replicas that a reassignment adds to it.",
    )
    .per_broker(),
    Setting::new(
        "leader.replication.throttled.rate",
        Long { min: 1 },
        NO_LIMIT,
        "Bytes a second that a broker sends to replicas that a reassignment adds.",
    )
    .per_broker(),
    Setting::unset(
        "log.cleaner.io.max.bytes.per.second",
        Double { min: 1.0, max: f64::MAX },
        "Bytes a second that compaction reads and writes on one broker. Unset: no limit.",
    )
    .per_broker(),
    Setting::new(
        "log.scrub.interval.ms",
        Long { min: 1000 },
        "604800000",
        "How often a broker reads all its logs to check them for damage.",
    ),
    Setting::new(
        "log.scrub.io.max.bytes.per.second",
        Double { min: 1.0, max: f64::MAX },
        "20971520",
        "Bytes a second that one broker reads to check its logs.",
    )
    .per_broker(),
    Setting::new(
        "metrics.detail",
        OneOf(&["partition", "topic", "broker"]),
        "partition",
        "The smallest thing that has series of its own in /metrics.",
    ),
    Setting::new("num.partitions", PARTITIONS, "1", "Partitions of a new topic."),
    Setting::new("producer.id.expiration.ms", POSITIVE, "86400000", "Forget a producer that is silent for this long."),
    Setting::new(
        "producer.max.ids.per.broker",
        POSITIVE,
        "1000000",
        "Producer ids, summed over a broker's partitions.",
    ),
    Setting::new("producer.max.ids.per.partition", POSITIVE, "100000", "Producer ids that one partition remembers."),
    Setting::new(
        "replica.lag.time.max.ms",
        Kind::int(100),
        "10000",
        "Drop a follower from the ISR once it has been behind for this long.",
    ),
    Setting::new(
        "replica.selector.class",
        OneOf(&[
            "org.apache.kafka.common.replica.RackAwareReplicaSelector",
            "org.apache.kafka.common.replica.LeaderSelector",
        ]),
        "org.apache.kafka.common.replica.LeaderSelector",
        "The rack-aware selector sends a consumer that sets client.rack to an in-sync replica in its rack.",
    ),
];

const GROUPS: &[Setting] = &[
    Setting::new(
        "group.consumer.assignors",
        ListOf(&["uniform", "range"]),
        "uniform,range",
        "The first is the default.",
    ),
    Setting::new("group.consumer.heartbeat.interval.ms", POSITIVE, "5000", "How often members of a group heartbeat."),
    Setting::new("group.consumer.max.heartbeat.interval.ms", POSITIVE, "15000", "The most for a group's own config."),
    Setting::new("group.consumer.max.session.timeout.ms", POSITIVE, "60000", "The most for a group's own config."),
    Setting::new("group.consumer.min.heartbeat.interval.ms", POSITIVE, "5000", "The least for a group's own config."),
    Setting::new("group.consumer.min.session.timeout.ms", POSITIVE, "45000", "The least for a group's own config."),
    Setting::new("group.consumer.max.size", Int { min: 1, max: 100_000 }, "10000", "Members of a consumer group."),
    Setting::new(
        "group.consumer.migration.policy",
        OneOf(&["bidirectional", "upgrade", "downgrade", "disabled"]),
        "bidirectional",
        "Which ways a group with members may move between the classic and the consumer protocol.",
    ),
    Setting::new("group.consumer.session.timeout.ms", POSITIVE, "45000", "Remove a member that is silent this long."),
    Setting::new(
        "group.initial.rebalance.delay.ms",
        Kind::int(0),
        "3000",
        "How long an empty classic group waits for more members before it assigns.",
    ),
    Setting::new("group.max.groups.per.partition", POSITIVE, "20000", "Groups in one partition of __consumer_offsets."),
    Setting::new("group.max.session.timeout.ms", POSITIVE, "1800000", "The longest session a classic member may ask."),
    Setting::new("group.max.size", Int { min: 1, max: 100_000 }, "10000", "Members of a classic group."),
    Setting::new(
        "group.min.session.timeout.ms",
        Kind::int(0),
        "6000",
        "The shortest session a classic member may ask.",
    ),
    Setting::new("offset.metadata.max.bytes", Int { min: 0, max: 32_767 }, "4096", "Metadata stored with an offset."),
    Setting::new("offsets.commit.timeout.ms", POSITIVE, "5000", "How long a commit waits for its replicas."),
    Setting::new("offsets.retention.check.interval.ms", Long { min: 1 }, "600000", "How often offsets are expired."),
    Setting::new("offsets.retention.minutes", POSITIVE, "10080", "Keep offsets this long after their last use."),
    Setting::new("offsets.topic.num.partitions", PARTITIONS, "50", "Partitions of __consumer_offsets, when created."),
    Setting::unset(
        "offsets.topic.replication.factor",
        FACTOR,
        "Replicas of __consumer_offsets, when created. Unset: 3, or the number of brokers if that is less.",
    ),
    Setting::new(
        "offsets.topic.segment.bytes",
        Kind::int(1024),
        "104857600",
        "Segment size of __consumer_offsets, when created.",
    ),
];

const TRANSACTIONS: &[Setting] = &[
    Setting::new(
        "transaction.max.ids.per.partition",
        POSITIVE,
        "100000",
        "Transactional ids in one partition of __transaction_state.",
    ),
    Setting::new("transaction.max.timeout.ms", POSITIVE, "900000", "The longest timeout that a producer may ask."),
    Setting::unset(
        "transaction.state.log.min.isr",
        POSITIVE,
        "min.insync.replicas of __transaction_state, when created. Unset: as for other topics.",
    ),
    Setting::new(
        "transaction.state.log.num.partitions",
        PARTITIONS,
        "50",
        "Partitions of __transaction_state, when created.",
    ),
    Setting::unset(
        "transaction.state.log.replication.factor",
        FACTOR,
        "Replicas of __transaction_state, when created. Unset: 3, or the number of brokers if that is less.",
    ),
    Setting::new(
        "transaction.state.log.segment.bytes",
        Kind::int(1024),
        "104857600",
        "Segment size of __transaction_state, when created.",
    ),
    Setting::new("transactional.id.expiration.ms", POSITIVE, "604800000", "Forget an id that is unused for this long."),
];

const PROCESS: &[Setting] = &[
    Setting::unset(
        "advertised.listeners",
        Text,
        "The addresses that clients are told, as name://host:port. {id} stands for the broker's id.",
    )
    .scope(Scope::Reserved),
    Setting::unset("broker.rack", Text, "Replicas of a partition are spread over racks.").scope(Scope::Reserved),
    Setting::new(
        "broker.session.timeout.ms",
        Int { min: 1000, max: 600_000 },
        "6000",
        "The duration of a broker's Lease.",
    )
    .scope(Scope::Broker),
    Setting::new("connections.max.idle.ms", Long { min: 1 }, "600000", "Close a client connection idle for this long.")
        .scope(Scope::Broker),
    Setting::unset("listeners", Text, "The addresses to bind for clients, as name://host:port.").scope(Scope::Reserved),
    Setting::new("max.incremental.fetch.session.cache.slots", Kind::int(0), "1000", "Fetch sessions on one broker.")
        .scope(Scope::Broker),
    Setting::unset(
        "num.network.threads",
        Int { min: 1, max: 256 },
        "Threads that serve connections. Unset: half of the cores, from 1 to 8.",
    )
    .scope(Scope::Broker),
    Setting::unset(
        "peer.listener",
        Text,
        "The host:port to bind for other brokers. Unset: a free port on loopback, or 9091 on Kubernetes.",
    )
    .scope(Scope::Reserved),
    Setting::new("socket.request.max.bytes", Kind::int(1024), "104857600", "The largest request.").scope(Scope::Broker),
];

/// Kafka's settings that tune a part which Taffrail does not have, by the reason.
const WITHOUT_EFFECT: &[(&str, &[&str])] = &[
    (
        "Leaders push to their followers.",
        &[
            "num.replica.fetchers",
            "replica.fetch.backoff.ms",
            "replica.fetch.max.bytes",
            "replica.fetch.min.bytes",
            "replica.fetch.response.max.bytes",
            "replica.fetch.wait.max.ms",
            "replica.high.watermark.checkpoint.interval.ms",
            "replica.socket.receive.buffer.bytes",
            "replica.socket.timeout.ms",
        ],
    ),
    (
        "Threads, queues and buffers size themselves.",
        &[
            "background.threads",
            "delete.records.purgatory.purge.interval.requests",
            "fetch.purgatory.purge.interval.requests",
            "group.coordinator.threads",
            "log.cleaner.dedupe.buffer.size",
            "log.cleaner.io.buffer.load.factor",
            "log.cleaner.io.buffer.size",
            "log.cleaner.threads",
            "num.io.threads",
            "num.recovery.threads.per.data.dir",
            "offsets.load.buffer.size",
            "producer.purgatory.purge.interval.requests",
            "queued.max.requests",
            "socket.listen.backlog.size",
            "socket.receive.buffer.bytes",
            "socket.send.buffer.bytes",
            "transaction.state.log.load.buffer.size",
        ],
    ),
    (
        "This work starts as soon as it is due.",
        &[
            "add.partitions.to.txn.retry.backoff.max.ms",
            "add.partitions.to.txn.retry.backoff.ms",
            "group.coordinator.append.linger.ms",
            "leader.imbalance.check.interval.seconds",
            "leader.imbalance.per.broker.percentage",
            "log.cleaner.backoff.ms",
            "log.flush.offset.checkpoint.interval.ms",
            "log.flush.scheduler.interval.ms",
            "log.flush.start.offset.checkpoint.interval.ms",
            "log.initial.task.delay.ms",
            "log.retention.check.interval.ms",
            "producer.id.expiration.check.interval.ms",
            "transaction.abort.timed.out.transaction.cleanup.interval.ms",
            "transaction.remove.expired.transaction.cleanup.interval.ms",
            "unclean.leader.election.interval.ms",
        ],
    ),
    (
        "This is always on.",
        &[
            "controlled.shutdown.enable",
            "eligible.leader.replicas.enable",
            "group.coordinator.new.enable",
            "group.coordinator.rebalance.protocols",
            "log.cleaner.enable",
            "transaction.partition.verification.enable",
        ],
    ),
    (
        "Replication throttles keep no window of samples.",
        &["replication.quota.window.num", "replication.quota.window.size.seconds"],
    ),
    (
        "Kerberos is not served, so there is no ticket to renew.",
        &[
            "sasl.kerberos.min.time.before.relogin",
            "sasl.kerberos.ticket.renew.jitter",
            "sasl.kerberos.ticket.renew.window.factor",
        ],
    ),
    ("Offsets are stored uncompressed.", &["offsets.topic.compression.codec"]),
    (
        "There is no controller quorum, and no replica has a disk of its own to move between.",
        &[
            "broker.heartbeat.interval.ms",
            "controlled.shutdown.max.retries",
            "controlled.shutdown.retry.backoff.ms",
            "controller.socket.timeout.ms",
            "inter.broker.protocol.version",
            "num.replica.alter.log.dirs.threads",
            "replica.alter.log.dirs.io.max.bytes.per.second",
        ],
    ),
];

fn in_unit(default: &'static str, factor: i64) -> &'static str {
    match default.parse::<i64>() {
        Ok(number) if factor != 1 => (number / factor).to_string().leak(),
        _ => default,
    }
}

/// All broker settings, by name.
pub fn broker_settings() -> &'static [Setting] {
    static ALL: LazyLock<Vec<Setting>> = LazyLock::new(|| {
        let topic_defaults = TOPIC_SETTINGS.iter().flat_map(|config| {
            config.inherits.iter().map(|&(name, factor)| {
                // As in Kafka, only the name that yields to all others has a default: tools take the first with a value.
                let is_last = config.inherits.last().is_some_and(|(last, _)| *last == name);
                let default = config.default.filter(|_| is_last).map(|default| in_unit(default, factor));
                Setting { name, default, inherits: &[], ..*config }
            })
        });
        let without_effect = WITHOUT_EFFECT
            .iter()
            .flat_map(|(why, names)| names.iter().map(|name| Setting::unset(name, Text, why).without_effect()));
        let mut all = [CLUSTER, GROUPS, TRANSACTIONS, PROCESS, SECURITY, LISTENER_SETTINGS].concat();
        all.extend(topic_defaults.chain(without_effect));
        all.sort_by_key(|setting| setting.name);
        all
    });
    &ALL
}
