use super::{Kind, Setting};

pub const GROUP_HEARTBEAT_INTERVAL: &str = "consumer.heartbeat.interval.ms";
pub const GROUP_SESSION_TIMEOUT: &str = "consumer.session.timeout.ms";

/// The configs of one group. They apply to its members on the consumer protocol.
pub const GROUP_SETTINGS: &[Setting] = &[
    Setting::new(GROUP_HEARTBEAT_INTERVAL, Kind::int(1), "5000", "How often the group's members heartbeat.")
        .inherits(&[("group.consumer.heartbeat.interval.ms", 1)]),
    Setting::new(GROUP_SESSION_TIMEOUT, Kind::int(1), "45000", "Remove a member that is silent this long.")
        .inherits(&[("group.consumer.session.timeout.ms", 1)]),
];
