//! The settings of one broker process, from a file and from flags.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use taffrail_access::Policy;
use taffrail_metadata::config::{Configs, LISTENER_SETTINGS, find_broker_setting, list_items};
use taffrail_metadata::{BrokerId, Endpoint};

use crate::auth::Protocol;
use crate::limits::{client_memory_bytes, connection_limits};
use crate::net::ConnectionLimits;

const MAX_FILE_BYTES: u64 = 1 << 20;
const LISTENER_PREFIX: &str = "listener.name.";

#[derive(Clone, Debug)]
pub struct Settings {
    /// Everything that was set, in its normal form. The cluster-wide settings go on to the image.
    pub given: Configs,
    /// What was set for one listener alone, by its name.
    for_listeners: BTreeMap<String, Configs>,
    pub lease: Duration,
    pub max_request_bytes: usize,
    pub client_memory_bytes: usize,
    pub connections: ConnectionLimits,
    pub login_timeout: Duration,
    pub failed_login_delay: Duration,
    pub peer_protocol: Protocol,
    /// `None` without an authorizer.
    pub policy: Option<Arc<Policy>>,
    pub max_idle: Duration,
    pub fetch_session_slots: usize,
    pub network_threads: usize,
}

impl Settings {
    /// `overrides` are `name=value`, and win over the file.
    pub fn load(file: Option<&Path>, overrides: &[String]) -> Result<Self> {
        let mut given = Configs::new();
        if let Some(path) = file {
            let text = read_text(path).with_context(|| format!("cannot read {path:?}"))?;
            given = parse_file(&text).with_context(|| format!("{path:?}"))?;
        }
        for assignment in overrides {
            given.extend([parse_assignment(assignment)?]);
        }
        let mut for_listeners: BTreeMap<String, Configs> = BTreeMap::new();
        for (name, value) in given.extract_if(.., |name, _| split_listener(name).is_some()) {
            if let Some((listener, setting)) = split_listener(&name) {
                for_listeners.entry(listener.to_owned()).or_default().insert(setting.to_owned(), value);
            }
        }
        let client_memory_bytes = client_memory_bytes(value(&given, "queued.max.request.bytes")?)?;
        let overrides = given.get("max.connections.per.ip.overrides").map_or("", String::as_str);
        let (in_all, per_address) = (value(&given, "max.connections")?, value(&given, "max.connections.per.ip")?);
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Ok(Self {
            lease: Duration::from_millis(value(&given, "broker.session.timeout.ms")?),
            max_request_bytes: value::<usize>(&given, "socket.request.max.bytes")?.min(client_memory_bytes / 2),
            client_memory_bytes,
            connections: connection_limits(in_all, per_address, overrides)?,
            login_timeout: Duration::from_millis(value(&given, "connection.login.timeout.ms")?),
            failed_login_delay: Duration::from_millis(value(&given, "connection.failed.authentication.delay.ms")?),
            peer_protocol: value(&given, "security.inter.broker.protocol")?,
            policy: policy(&given)?,
            for_listeners,
            max_idle: Duration::from_millis(value(&given, "connections.max.idle.ms")?),
            fetch_session_slots: value(&given, "max.incremental.fetch.session.cache.slots")?,
            network_threads: value(&given, "num.network.threads").unwrap_or((cores / 2).clamp(1, 8)),
            given,
        })
    }

    pub fn listeners_with_own_settings(&self) -> impl Iterator<Item = &String> {
        self.for_listeners.keys()
    }

    /// The names of those that were set for this listener alone.
    pub fn own_settings(&self, listener: &str) -> impl Iterator<Item = &String> {
        self.for_listeners.get(listener).into_iter().flat_map(Configs::keys)
    }

    /// The listener's own value, or else the one for all.
    pub fn of_listener(&self, listener: &str, setting: &str) -> Option<&str> {
        let own = self.for_listeners.get(listener).and_then(|own| own.get(setting));
        own.or(self.given.get(setting)).map(String::as_str)
    }

    pub fn rack(&self) -> Option<String> {
        self.given.get("broker.rack").filter(|rack| !rack.is_empty()).cloned()
    }

    pub fn peer_listener(&self) -> Result<Option<Endpoint>> {
        self.given.get("peer.listener").map(|text| parse_endpoint(text).context("peer.listener")).transpose()
    }

    /// The value of `listeners` or `advertised.listeners`, in its order.
    pub fn listeners(&self, setting: &str, broker: BrokerId) -> Result<Vec<(String, Endpoint)>> {
        let list = self.given.get(setting).map_or("", String::as_str).replace("{id}", &broker.to_string());
        let parse = |item: &str| {
            let (name, address) =
                item.split_once("://").with_context(|| format!("{item:?} is not name://host:port"))?;
            anyhow::Ok((name.to_ascii_lowercase(), parse_endpoint(address)?))
        };
        let listeners: Vec<_> = list_items(&list).map(parse).collect::<Result<_>>().context(setting.to_owned())?;
        let distinct: BTreeMap<_, _> = listeners.iter().cloned().collect();
        ensure!(distinct.len() == listeners.len(), "{setting} has two listeners of one name");
        Ok(listeners)
    }
}

fn policy(given: &Configs) -> Result<Option<Arc<Policy>>> {
    let listed = given.get("super.users").map_or("", String::as_str).split(';').map(str::trim);
    let super_users: BTreeSet<String> = listed.filter(|name| !name.is_empty()).map(Into::into).collect();
    if let Some(bare) = super_users.iter().find(|name| !name.starts_with("User:")) {
        bail!("super.users: {bare:?} does not begin with User:");
    }
    let policy = Policy { super_users, is_open_by_default: value(given, "allow.everyone.if.no.acl.found")? };
    Ok(given.contains_key("authorizer.class.name").then(|| policy.into()))
}

fn value<T: FromStr>(given: &Configs, name: &str) -> Result<T> {
    let text = given.get(name).map(String::as_str).or(find_broker_setting(name)?.default);
    text.and_then(|text| text.parse().ok()).with_context(|| format!("{name} is not set"))
}

/// An empty host is every address of the machine.
pub fn parse_endpoint(text: &str) -> Result<Endpoint> {
    let parsed = text.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
    let (host, port) = parsed.with_context(|| format!("{text:?} is not HOST:PORT"))?;
    let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
    ensure!(host.len() <= 253 && !host.contains(char::is_whitespace), "{host:?} is not a host name or an address");
    Ok(Endpoint { host: host.to_owned(), port })
}

/// The listener and the setting, if the name has both.
fn split_listener(name: &str) -> Option<(&str, &str)> {
    name.strip_prefix(LISTENER_PREFIX)?.split_once('.')
}

fn parse_assignment(text: &str) -> Result<(String, String)> {
    let Some((name, value)) = text.split_once('=') else { bail!("{text:?} is not NAME=VALUE") };
    if let Some((listener, name)) = split_listener(name.trim()) {
        let setting = LISTENER_SETTINGS.iter().find(|setting| setting.name == name);
        let setting = setting.with_context(|| format!("{name:?} is not a setting that one listener can have"))?;
        return Ok((format!("{LISTENER_PREFIX}{}.{name}", listener.to_ascii_lowercase()), setting.check(value)?));
    }
    let setting = find_broker_setting(name.trim())?;
    Ok((setting.name.to_owned(), setting.check(value)?))
}

/// Editors on Windows save UTF-16 when asked for "Unicode". Old ones save Latin-1, which can only be in a comment.
pub fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it is larger than {MAX_FILE_BYTES} bytes");
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    Ok(match bytes.first_chunk() {
        Some([0xff, 0xfe]) => utf16(u16::from_le_bytes),
        Some([0xfe, 0xff]) => utf16(u16::from_be_bytes),
        _ => String::from_utf8_lossy(&bytes).into_owned(),
    })
}

/// The lines that are neither blank nor comments, trimmed, with their numbers.
pub fn meaningful_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = text.trim_start_matches('\u{feff}').lines().flat_map(|line| line.split('\r'));
    (1..).zip(lines.map(str::trim)).filter(|(_, line)| !line.is_empty() && !line.starts_with(['#', '!']))
}

fn parse_file(text: &str) -> Result<Configs> {
    meaningful_lines(text)
        .map(|(number, line)| parse_assignment(line).with_context(|| format!("line {number}")))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_as_people_save_them_read_like_clean_ones() {
        let clean = parse_file("num.partitions=6\ndurability=Disk\n").unwrap();
        assert_eq!(clean.len(), 2);
        let saved = "\u{feff}# made on Windows\r\n\r\n num.partitions = \"6\" \r\ndurability=disk";
        assert_eq!(parse_file(saved).unwrap(), clean);
    }

    #[test]
    fn a_bad_line_is_named_with_its_number() {
        let error = parse_file("num.partitions=6\r\nnum.partitons=3\r\n").unwrap_err();
        assert_eq!(format!("{error:#}"), r#"line 2: unknown setting "num.partitons""#);
    }

    #[test]
    fn listeners_take_the_brokers_id() {
        let load =
            |value: &str| Settings::load(None, &[format!("listeners={value}")]).unwrap().listeners("listeners", 2);
        let listeners = load("PLAIN://b-{id}.example:1, six://[::1]:2").unwrap();
        let shown: Vec<String> = listeners.iter().map(|(name, endpoint)| format!("{name} {endpoint}")).collect();
        assert_eq!(shown, ["plain b-2.example:1", "six [::1]:2"]);
    }
}
