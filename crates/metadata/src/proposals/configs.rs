//! Changing settings.

use super::Proposed;
use crate::config::{self, Configs, Effect, GROUP_HEARTBEAT_INTERVAL, GROUP_SESSION_TIMEOUT, Kind, Scope, Setting};
use crate::{BrokerId, Image, MAX_GROUP_ID_BYTES, Reason, Record, Refusal};

const MAX_CONFIGURED_GROUPS: usize = 5_000;
/// The broker settings for a group config: its default, its least value and its greatest.
const SESSION_SETTINGS: [&str; 3] = [
    "group.consumer.session.timeout.ms",
    "group.consumer.min.session.timeout.ms",
    "group.consumer.max.session.timeout.ms",
];
const HEARTBEAT_SETTINGS: [&str; 3] = [
    "group.consumer.heartbeat.interval.ms",
    "group.consumer.min.heartbeat.interval.ms",
    "group.consumer.max.heartbeat.interval.ms",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ConfigEdit {
    /// Drops every override, as the older AlterConfigs does before it sets its own.
    Clear,
    Set(String, String),
    Delete(String),
    /// Adds to a list.
    Append(String, String),
    /// Removes from a list.
    Subtract(String, String),
}

/// Replaces the declared settings. Those that are not cluster-wide are passed over.
pub fn declare(image: &Image, brokers: Option<u32>, settings: Configs) -> Proposed {
    let mut checked = Configs::new();
    for (name, value) in settings {
        let setting = config::find_broker_setting(&name)?;
        let value = setting.check(&value)?;
        if setting.scope == Scope::Cluster {
            checked.insert(name, value);
        }
    }
    let same = image.declared_brokers == brokers && image.declared_settings == checked;
    Ok((!same).then_some(Record::Declare { brokers, settings: checked }).into_iter().collect())
}

/// Adds to the declared settings, so that a broker started without flags erases nothing.
pub fn declare_more(image: &Image, brokers: Option<u32>, settings: &Configs) -> Proposed {
    let mut merged = image.declared_settings.clone();
    merged.extend(settings.clone());
    declare(image, brokers.or(image.declared_brokers), merged)
}

pub fn alter_topic_configs(image: &Image, name: &str, edits: &[ConfigEdit]) -> Proposed {
    crate::check_topic_name(name)?;
    let unknown = || Reason::UnknownTopicOrPartition.because(format!("there is no topic {name:?}"));
    let topic = image.topic_named(name).ok_or_else(unknown)?;
    let inherited = |setting| image.topic_value(&Configs::new(), setting).map(|found| found.value.into_owned());
    let configs = edit(&topic.configs, edits, |name| Ok(config::find_topic_setting(name)?), inherited)?;
    let changed = configs != topic.configs;
    Ok(changed.then_some(Record::SetTopicConfigs { topic: topic.id, configs }).into_iter().collect())
}

/// The group need not exist.
pub fn alter_group_configs(image: &Image, group: &str, edits: &[ConfigEdit]) -> Proposed {
    if !(1..=MAX_GROUP_ID_BYTES).contains(&group.len()) {
        return Err(Reason::InvalidRequest.because(format!("a group id has 1 to {MAX_GROUP_ID_BYTES} bytes")));
    }
    let before = image.group_configs.get(group).cloned().unwrap_or_default();
    let configs = edit(&before, edits, |name| Ok(config::find_group_setting(name)?), |_| None)?;
    if configs == before {
        return Ok(Vec::new());
    }
    if before.is_empty() && image.group_configs.len() >= MAX_CONFIGURED_GROUPS {
        return Err(Reason::LimitReached.because(format!("at most {MAX_CONFIGURED_GROUPS} groups have configs")));
    }
    if !configs.is_empty() {
        check_group_timing(image, &configs)?;
    }
    Ok(vec![Record::SetGroupConfigs { group: group.to_owned(), configs }])
}

fn check_group_timing(image: &Image, configs: &Configs) -> Result<(), Refusal> {
    let in_force = |name: &str, [inherited, least, most]: [&str; 3]| {
        let Some(own) = configs.get(name).and_then(|value| value.parse::<i64>().ok()) else {
            return Ok(image.number(inherited));
        };
        let (min, max) = (image.number(least), image.number(most));
        let why = || format!("{name} must be from {min} to {max} ({least}, {most}), not {own}");
        if (min..=max).contains(&own) { Ok(own) } else { Err(Reason::InvalidConfig.because(why())) }
    };
    if in_force(GROUP_SESSION_TIMEOUT, SESSION_SETTINGS)? <= in_force(GROUP_HEARTBEAT_INTERVAL, HEARTBEAT_SETTINGS)? {
        let why = format!("{GROUP_SESSION_TIMEOUT} must be more than {GROUP_HEARTBEAT_INTERVAL}");
        return Err(Reason::InvalidConfig.because(why));
    }
    Ok(())
}

/// `broker` is `None` for the whole cluster.
pub fn alter_broker_configs(image: &Image, broker: Option<BrokerId>, edits: &[ConfigEdit]) -> Proposed {
    if let Some(id) = broker.filter(|id| !image.brokers.contains_key(id)) {
        return Err(Reason::InvalidRequest.because(format!("there is no broker {id}")));
    }
    let find = |name: &str| {
        let setting = config::find_broker_setting(name)?;
        let fault = match setting.scope {
            Scope::Broker | Scope::Reserved => "is read when a broker starts, and cannot be changed while it runs",
            Scope::Cluster if broker.is_none() || setting.per_broker || setting.effect == Effect::None => {
                return Ok(setting);
            }
            Scope::Cluster => "is the same for all brokers: set it as the cluster-wide default",
        };
        Err(Reason::InvalidRequest.because(format!("{name} {fault}")))
    };
    let before = match broker {
        Some(id) => image.broker_configs.get(&id).cloned().unwrap_or_default(),
        None => image.cluster_configs.clone(),
    };
    let inherited = |setting| image.broker_values(None, setting).last().map(|found| found.value.into_owned());
    let configs = edit(&before, edits, find, inherited)?;
    Ok((configs != before).then_some(Record::SetBrokerConfigs { broker, configs }).into_iter().collect())
}

fn edit(
    before: &Configs,
    edits: &[ConfigEdit],
    find: impl Fn(&str) -> Result<&'static Setting, Refusal>,
    inherited: impl Fn(&'static Setting) -> Option<String>,
) -> Result<Configs, Refusal> {
    let mut configs = before.clone();
    for step in edits {
        match step {
            ConfigEdit::Clear => configs.clear(),
            ConfigEdit::Delete(name) => {
                configs.remove(find(name)?.name);
            }
            ConfigEdit::Set(name, value) => {
                configs.insert(name.clone(), find(name)?.check(value)?);
            }
            ConfigEdit::Append(name, value) | ConfigEdit::Subtract(name, value) => {
                let setting = find(name)?;
                if !matches!(setting.kind, Kind::ListOf(_) | Kind::Replicas) {
                    return Err(Reason::InvalidConfig.because(format!("{name} is not a list")));
                }
                let current = configs.get(name).cloned().or_else(|| inherited(setting)).unwrap_or_default();
                let given: std::collections::BTreeSet<&str> = config::list_items(value).collect();
                let mut items: Vec<&str> = config::list_items(&current).filter(|item| !given.contains(item)).collect();
                if matches!(step, ConfigEdit::Append(..)) {
                    items.extend(config::list_items(value));
                }
                configs.insert(name.clone(), setting.check(&items.join(","))?);
            }
        }
    }
    Ok(configs)
}
