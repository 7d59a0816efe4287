//! Finds the value in force: a topic's own, then one from the admin API, then the declared one, then the default.

use std::borrow::Cow;
use std::str::FromStr;

use super::{Configs, Setting, find_broker_setting, find_topic_setting, list_items};
use crate::{BrokerId, Image};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// A replica counts toward the high watermark for what it has synced.
    Disk,
    /// A replica counts for what it has in its page cache.
    Replicated,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Topic,
    Group,
    OneBroker,
    AllBrokers,
    Declared,
    Default,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sourced<'a> {
    /// The name under which the value was set.
    pub name: &'static str,
    pub value: Cow<'a, str>,
    pub source: Source,
}

/// A topic's configs with the defaults filled in.
#[derive(Clone, Debug, PartialEq)]
pub struct TopicConfig {
    pub durability: Durability,
    /// See [`Partition::min_isr`](crate::Partition::min_isr) for the value in force.
    pub configured_min_isr: Option<usize>,
    pub unclean_leader_election: bool,
    pub flush_messages: i64,
    pub flush_ms: i64,
    pub max_message_bytes: usize,
    pub log_append_time: bool,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    pub segment_bytes: i64,
    pub segment_ms: i64,
    pub segment_index_bytes: i64,
    pub index_interval_bytes: i64,
    pub delete: bool,
    pub retention_ms: Option<i64>,
    pub retention_bytes: Option<i64>,
    pub compact: bool,
    pub delete_retention_ms: i64,
    pub min_compaction_lag_ms: i64,
    pub max_compaction_lag_ms: i64,
    pub min_cleanable_dirty_ratio: f64,
}

impl Image {
    /// Every value that a broker setting has, the one in force first.
    pub fn broker_values(
        &self,
        broker: Option<BrokerId>,
        setting: &'static Setting,
    ) -> impl Iterator<Item = Sourced<'_>> {
        let name = setting.name;
        let layers = [
            (broker.and_then(|id| self.broker_configs.get(&id)), Source::OneBroker),
            (Some(&self.cluster_configs), Source::AllBrokers),
            (Some(&self.declared_settings), Source::Declared),
        ];
        let set = layers.into_iter().filter_map(move |(layer, source)| Some((layer?.get(name)?.as_str(), source)));
        set.chain(setting.default.map(|value| (value, Source::Default))).map(move |(value, source)| Sourced {
            name,
            value: value.into(),
            source,
        })
    }

    /// Every value that a topic config has, in the config's own unit, the one in force first.
    pub fn topic_values<'a>(
        &'a self,
        overrides: &'a Configs,
        setting: &'static Setting,
    ) -> impl Iterator<Item = Sourced<'a>> {
        self.values_over_inherited(Some(overrides), Source::Topic, setting)
    }

    /// The same for a group config.
    pub fn group_values<'a>(
        &'a self,
        group: &str,
        setting: &'static Setting,
    ) -> impl Iterator<Item = Sourced<'a>> + use<'a> {
        self.values_over_inherited(self.group_configs.get(group), Source::Group, setting)
    }

    fn values_over_inherited<'a>(
        &'a self,
        overrides: Option<&'a Configs>,
        own_source: Source,
        setting: &'static Setting,
    ) -> impl Iterator<Item = Sourced<'a>> {
        let sourced = |value: &'a str, source| Sourced { name: setting.name, value: value.into(), source };
        let layers = [(&self.cluster_configs, Source::AllBrokers), (&self.declared_settings, Source::Declared)];
        let inherited = layers.into_iter().flat_map(move |(layer, source)| {
            setting.inherits.iter().filter_map(move |&(name, factor)| {
                let value = layer.get(name)?;
                let value = match value.parse::<i64>() {
                    Ok(number @ 1..) if factor != 1 => number.saturating_mul(factor).to_string().into(),
                    _ => value.into(),
                };
                Some(Sourced { name, value, source })
            })
        });
        let own = overrides.and_then(|own| own.get(setting.name)).map(|value| sourced(value, own_source));
        own.into_iter().chain(inherited).chain(setting.default.map(|value| sourced(value, Source::Default)))
    }

    pub fn topic_value<'a>(&'a self, overrides: &'a Configs, setting: &'static Setting) -> Option<Sourced<'a>> {
        self.topic_values(overrides, setting).next()
    }

    /// A broker setting's value in force, unless it is unset.
    pub fn setting<T: FromStr>(&self, broker: Option<BrokerId>, name: &str) -> Option<T> {
        let setting = find_broker_setting(name);
        debug_assert!(setting.is_ok(), "{name} is missing from the broker settings");
        self.broker_values(broker, setting.ok()?).find_map(|found| found.value.parse().ok())
    }

    /// A cluster-wide setting that has a default.
    pub fn number(&self, name: &str) -> i64 {
        self.setting(None, name).unwrap_or_default()
    }

    pub fn flag(&self, name: &str) -> bool {
        self.setting(None, name).unwrap_or_default()
    }

    /// Follows the declared number of brokers, however many are running (rule 5).
    pub fn automatic_replication_factor(&self) -> usize {
        self.assignable_brokers().len().clamp(1, 3)
    }

    pub fn default_replication_factor(&self) -> usize {
        self.setting(None, "default.replication.factor").unwrap_or_else(|| self.automatic_replication_factor())
    }

    fn parsed<T: FromStr>(&self, overrides: &Configs, name: &str) -> Option<T> {
        let setting = find_topic_setting(name);
        debug_assert!(setting.is_ok(), "{name} is missing from the topic configs");
        self.topic_values(overrides, setting.ok()?).find_map(|found| found.value.parse().ok())
    }

    pub fn configured_min_isr(&self, overrides: &Configs) -> Option<usize> {
        self.parsed(overrides, "min.insync.replicas")
    }

    pub fn durability(&self, overrides: &Configs) -> Durability {
        match self.parsed::<String>(overrides, "durability").as_deref() {
            Some("Replicated") => Durability::Replicated,
            _ => Durability::Disk,
        }
    }

    pub fn topic_config(&self, overrides: &Configs) -> TopicConfig {
        let number = |name| self.parsed::<i64>(overrides, name).unwrap_or_default();
        let has =
            |name, item| self.parsed::<String>(overrides, name).is_some_and(|v| list_items(&v).any(|i| i == item));
        TopicConfig {
            durability: self.durability(overrides),
            configured_min_isr: self.configured_min_isr(overrides),
            unclean_leader_election: has("unclean.leader.election.enable", "true"),
            flush_messages: number("flush.messages"),
            flush_ms: number("flush.ms"),
            max_message_bytes: number("max.message.bytes") as usize,
            log_append_time: has("message.timestamp.type", "LogAppendTime"),
            timestamp_before_max_ms: number("message.timestamp.before.max.ms"),
            timestamp_after_max_ms: number("message.timestamp.after.max.ms"),
            segment_bytes: number("segment.bytes"),
            segment_ms: number("segment.ms"),
            segment_index_bytes: number("segment.index.bytes"),
            index_interval_bytes: number("index.interval.bytes"),
            delete: has("cleanup.policy", "delete"),
            retention_ms: Some(number("retention.ms")).filter(|ms| *ms >= 0),
            retention_bytes: Some(number("retention.bytes")).filter(|bytes| *bytes >= 0),
            compact: has("cleanup.policy", "compact"),
            delete_retention_ms: number("delete.retention.ms"),
            min_compaction_lag_ms: number("min.compaction.lag.ms"),
            max_compaction_lag_ms: number("max.compaction.lag.ms"),
            min_cleanable_dirty_ratio: self.parsed(overrides, "min.cleanable.dirty.ratio").unwrap_or_default(),
        }
    }
}
