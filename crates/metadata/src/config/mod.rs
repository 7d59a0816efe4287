//! Every setting that Taffrail knows, under Kafka's name wherever Kafka has one.

mod broker_settings;
mod group_settings;
mod resolve;
mod security_settings;
mod setting;
mod topic_settings;

use std::collections::BTreeMap;

pub use broker_settings::broker_settings;
pub use group_settings::{GROUP_HEARTBEAT_INTERVAL, GROUP_SESSION_TIMEOUT, GROUP_SETTINGS};
pub use resolve::{Durability, Source, Sourced, TopicConfig};
pub use security_settings::LISTENER_SETTINGS;
pub use setting::{ConfigError, Effect, Kind, Scope, Setting, list_items};
pub use topic_settings::TOPIC_SETTINGS;

pub type Configs = BTreeMap<String, String>;

pub fn find_topic_setting(name: &str) -> Result<&'static Setting, ConfigError> {
    TOPIC_SETTINGS.iter().find(|setting| setting.name == name).ok_or_else(|| ConfigError::unknown("topic config", name))
}

pub fn find_group_setting(name: &str) -> Result<&'static Setting, ConfigError> {
    GROUP_SETTINGS.iter().find(|setting| setting.name == name).ok_or_else(|| ConfigError::unknown("group config", name))
}

pub fn find_broker_setting(name: &str) -> Result<&'static Setting, ConfigError> {
    let all = broker_settings();
    let found = all.binary_search_by_key(&name, |setting| setting.name);
    found.map(|position| &all[position]).map_err(|_| ConfigError::unknown("setting", name))
}

pub fn check_broker_setting(name: &str, value: &str) -> Result<Scope, ConfigError> {
    let setting = find_broker_setting(name)?;
    setting.check(value).map(|_| setting.scope)
}

/// Returns the configs with each value in its normal form.
pub fn check_topic_configs(configs: &Configs) -> Result<Configs, ConfigError> {
    configs.iter().map(|(name, value)| Ok((name.clone(), find_topic_setting(name)?.check(value)?))).collect()
}
