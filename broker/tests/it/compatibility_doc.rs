//! Keeps the tables of docs/compatibility.md equal to the code. `UPDATE_DOCS=1` rewrites them.

use std::collections::BTreeMap;

use taffrail_broker::api::APIS;
use taffrail_metadata::config::{Effect, Kind, Scope, Setting, TOPIC_SETTINGS, broker_settings};

use crate::support::pages::{check_page, code, table};

fn default(setting: &Setting) -> String {
    match setting.default {
        None => "unset".into(),
        Some(value) if value == i64::MAX.to_string() => "2^63 - 1".into(),
        Some(value) => code([value]),
    }
}

fn values(setting: &Setting) -> String {
    match setting.kind {
        Kind::Int { min, max: i32::MAX } => format!("int, from {min}"),
        Kind::Int { min, max } => format!("int, {min} to {max}"),
        Kind::Long { min: i64::MIN } => "long".into(),
        Kind::Long { min } => format!("long, from {min}"),
        Kind::Text => "text".into(),
        other => other.describe(),
    }
}

fn apis() -> String {
    let by_key: BTreeMap<_, _> = APIS.iter().map(|api| (api.key, api)).collect();
    let rows = by_key.values().map(|api| {
        let (first, last) = (api.versions.start(), api.versions.end());
        [
            api.key.to_string(),
            api.name.into(),
            if first == last { first.to_string() } else { format!("{first}-{last}") },
        ]
    });
    table(["Key", "API", "Versions"], rows)
}

fn topic_configs() -> String {
    let rows = TOPIC_SETTINGS.iter().filter(|config| config.effect == Effect::Works).map(|config| {
        let inherited = code(config.inherits.iter().map(|(name, _)| *name));
        [code([config.name]), default(config), values(config), inherited, config.doc.into()]
    });
    table(["Config", "Default", "Values", "Broker setting", "Meaning"], rows)
}

fn settings(is_listed: impl Fn(&Setting) -> bool) -> String {
    let is_topic_default =
        |name| TOPIC_SETTINGS.iter().flat_map(|config| config.inherits).any(|(inherited, _)| *inherited == name);
    let listed =
        broker_settings().iter().filter(|s| s.effect == Effect::Works && !is_topic_default(s.name) && is_listed(s));
    let rows = listed.map(|setting| {
        let note = match setting.scope {
            Scope::Reserved => " On Kubernetes the operator sets it.",
            _ if setting.per_broker => " A broker can have its own value.",
            _ => "",
        };
        [code([setting.name]), default(setting), values(setting), format!("{}{note}", setting.doc)]
    });
    table(["Setting", "Default", "Values", "Meaning"], rows)
}

fn without_effect(all: &[Setting]) -> String {
    let mut by_reason: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for setting in all.iter().filter(|setting| setting.effect == Effect::None) {
        by_reason.entry(setting.doc).or_default().push(setting.name);
    }
    table(["Why it has no effect", "Names"], by_reason.into_iter().map(|(why, names)| [why.into(), code(names)]))
}

#[test]
fn the_compatibility_page_lists_what_the_code_serves() {
    let sections = [
        ("APIs", apis()),
        ("topic configs", topic_configs()),
        ("topic configs without effect", without_effect(TOPIC_SETTINGS)),
        ("cluster settings", settings(|setting| setting.scope == Scope::Cluster)),
        ("process settings", settings(|setting| setting.scope != Scope::Cluster)),
        ("broker settings without effect", without_effect(broker_settings())),
    ];
    check_page("compatibility.md", sections);
}
