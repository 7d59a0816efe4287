//! What one listener asks of its clients.

use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use taffrail_access::sasl::Mechanism;
use taffrail_metadata::Scram;
use taffrail_metadata::config::list_items;

use super::tls::{ClientCertificates, ServerTls};
use crate::settings::Settings;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Plaintext,
    Ssl,
    SaslPlaintext,
    SaslSsl,
}

impl FromStr for Protocol {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        Ok(match name.trim().to_ascii_uppercase().as_str() {
            "PLAINTEXT" => Self::Plaintext,
            "SSL" => Self::Ssl,
            "SASL_PLAINTEXT" => Self::SaslPlaintext,
            "SASL_SSL" => Self::SaslSsl,
            _ => bail!("{name:?} is not PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL"),
        })
    }
}

pub struct Listener {
    /// Decides the addresses that its clients are told.
    pub name: String,
    pub tls: Option<ServerTls>,
    /// Empty if clients do not log in.
    pub mechanisms: Vec<Mechanism>,
    pub login_lifetime: Option<Duration>,
}

/// A misspelt name must not leave a listener open that was meant to be protected.
fn protocol_of(name: &str, settings: &Settings) -> Result<Protocol> {
    let mut protocol = name.parse().ok();
    let Some(map) = settings.given.get("listener.security.protocol.map") else {
        return Ok(protocol.unwrap_or(Protocol::Plaintext));
    };
    for item in list_items(map) {
        let (listener, mapped) = item.split_once(':').with_context(|| format!("{item:?} is not name:protocol"))?;
        let mapped = mapped.parse()?;
        if listener.trim().eq_ignore_ascii_case(name) {
            protocol = Some(mapped);
        }
    }
    protocol.with_context(|| format!("it does not name the listener {name:?}"))
}

impl Listener {
    /// One for each name, in their order. Reads their certificates.
    pub fn load_all(names: &[&String], settings: &Settings) -> Result<Vec<Self>> {
        if let Some(stray) = settings.listeners_with_own_settings().find(|name| !names.contains(name)) {
            bail!("there are settings for a listener {stray:?}, but the listeners are {names:?}");
        }
        let load = |name: &&String| {
            let protocol = protocol_of(name, settings).context("listener.security.protocol.map")?;
            Self::load(name, protocol, settings).with_context(|| format!("the listener {name:?}"))
        };
        names.iter().map(load).collect()
    }

    fn load(name: &str, protocol: Protocol, settings: &Settings) -> Result<Self> {
        let get = |setting| settings.of_listener(name, setting);
        let path = |setting| get(setting).map(Into::into).with_context(|| format!("it needs {setting}"));
        let tls = if matches!(protocol, Protocol::Ssl | Protocol::SaslSsl) {
            let clients = match get("ssl.client.auth") {
                Some("required") => ClientCertificates::Required(path("ssl.truststore.location")?),
                Some("requested") => ClientCertificates::Requested(path("ssl.truststore.location")?),
                _ => ClientCertificates::NotAsked,
            };
            Some(ServerTls::load(path("ssl.keystore.location")?, clients)?)
        } else {
            None
        };
        let mut mechanisms = Vec::new();
        if matches!(protocol, Protocol::SaslPlaintext | Protocol::SaslSsl) {
            mechanisms = match get("sasl.enabled.mechanisms") {
                Some(list) => list_items(list).filter_map(|name| name.parse().ok()).collect(),
                None => {
                    Scram::ALL.map(Mechanism::Scram).into_iter().chain(tls.as_ref().map(|_| Mechanism::Plain)).collect()
                }
            };
            ensure!(!mechanisms.is_empty(), "sasl.enabled.mechanisms is empty");
            ensure!(
                tls.is_some() || !mechanisms.contains(&Mechanism::Plain),
                "PLAIN would send passwords unencrypted: use SASL_SSL, or take it out of sasl.enabled.mechanisms"
            );
        }
        let is_ignored =
            |setting: &&String| if setting.starts_with("ssl.") { tls.is_none() } else { mechanisms.is_empty() };
        if let Some(ignored) = settings.own_settings(name).find(is_ignored) {
            bail!("its {ignored} would have no effect: give it another protocol in listener.security.protocol.map");
        }
        let lifetime_ms = get("connections.max.reauth.ms").and_then(|ms| ms.parse().ok()).filter(|ms| *ms > 0);
        Ok(Self { name: name.to_owned(), tls, mechanisms, login_lifetime: lifetime_ms.map(Duration::from_millis) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(name: &str, settings: &[&str]) -> Result<Listener, String> {
        let settings = Settings::load(None, &settings.iter().map(|&text| text.into()).collect::<Vec<_>>()).unwrap();
        let loaded = Listener::load_all(&[&name.to_owned()], &settings);
        loaded.map(|mut all| all.remove(0)).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn a_listeners_own_settings_win() {
        let own = "listener.name.INNER.sasl.enabled.mechanisms=SCRAM-SHA-512";
        let map = "listener.security.protocol.map=CONTROLLER:PLAINTEXT, INNER:sasl_plaintext";
        let listener = load("inner", &[map, "sasl.enabled.mechanisms=PLAIN", own]).unwrap();
        assert_eq!(listener.mechanisms, [Mechanism::Scram(Scram::Sha512)]);
        assert_eq!(load("sasl_plaintext", &[]).unwrap().mechanisms, Scram::ALL.map(Mechanism::Scram));
    }

    #[test]
    fn a_listener_that_would_be_less_safe_than_it_looks_is_refused() {
        let cases: [(&str, &[&str], &str); 7] = [
            ("mutual", &["listener.name.mutual.ssl.client.auth=required"], "would have no effect"),
            ("ssl", &[], "it needs ssl.keystore.location"),
            ("ssl", &["ssl.client.auth=required"], "it needs ssl.truststore.location"),
            ("sasl_plaintext", &["sasl.enabled.mechanisms=PLAIN"], "would send passwords unencrypted"),
            ("public", &["listener.security.protocol.map=publc:SSL"], "does not name the listener"),
            ("public", &["listener.security.protocol.map=public:TLS"], "\"TLS\" is not PLAINTEXT"),
            ("public", &["listener.name.publc.ssl.client.auth=required"], "settings for a listener \"publc\""),
        ];
        for (name, settings, expected) in cases {
            let error = load(name, settings).err().unwrap();
            assert!(error.contains(expected), "{error}");
        }
    }
}
