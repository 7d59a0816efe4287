//! The cluster's settings for groups, read once for each image.

use taffrail_metadata::Image;
use taffrail_metadata::config::list_items;

use crate::assignor::Assignor;

pub(crate) struct Settings {
    pub max_groups: usize,
    pub classic_max_size: usize,
    pub classic_session_timeouts_ms: std::ops::RangeInclusive<i64>,
    pub initial_rebalance_delay_ms: i32,
    pub consumer_max_size: usize,
    pub consumer_session_timeout_ms: i32,
    pub consumer_heartbeat_interval_ms: i32,
    /// The first is the default.
    pub assignors: Vec<Assignor>,
    pub may_upgrade: bool,
    pub may_downgrade: bool,
    pub offset_metadata_max_len: usize,
    pub retention_ms: i64,
    pub retention_check_interval_ms: u64,
}

impl Settings {
    pub fn of(image: &Image) -> Self {
        let text = |name| image.setting::<String>(None, name).unwrap_or_default();
        let policy = text("group.consumer.migration.policy");
        Self {
            max_groups: image.number("group.max.groups.per.partition") as usize,
            classic_max_size: image.number("group.max.size") as usize,
            classic_session_timeouts_ms: image.number("group.min.session.timeout.ms")
                ..=image.number("group.max.session.timeout.ms"),
            initial_rebalance_delay_ms: image.number("group.initial.rebalance.delay.ms") as i32,
            consumer_max_size: image.number("group.consumer.max.size") as usize,
            consumer_session_timeout_ms: image.number("group.consumer.session.timeout.ms") as i32,
            consumer_heartbeat_interval_ms: image.number("group.consumer.heartbeat.interval.ms") as i32,
            assignors: list_items(&text("group.consumer.assignors")).filter_map(Assignor::named).collect(),
            may_upgrade: matches!(policy.as_str(), "bidirectional" | "upgrade"),
            may_downgrade: matches!(policy.as_str(), "bidirectional" | "downgrade"),
            offset_metadata_max_len: image.number("offset.metadata.max.bytes") as usize,
            retention_ms: image.number("offsets.retention.minutes").saturating_mul(60_000),
            retention_check_interval_ms: image.number("offsets.retention.check.interval.ms").max(1) as u64,
        }
    }
}
