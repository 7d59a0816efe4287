//! From flags, the environment and a properties file to connections.

mod connection;
mod properties;
mod security;
mod tls;

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result};
use rustls::pki_types::ServerName;
use taffrail_metadata::{BrokerId, Endpoint};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

pub use self::connection::Connection;
use self::connection::{Stream, stream_error};
use self::properties::Properties;
pub use self::security::read_password;
use self::security::{Login, Security};
use crate::Role;
use crate::failure::{Exit, fail};
use crate::kubernetes::{self, Cluster};
use crate::units::parse_duration;

const DEFAULT_PORT: u16 = 9092;
/// Where `taffrail-broker dev` listens, and a broker in its own pod.
const DEFAULT_BOOTSTRAP: &str = "127.0.0.1:9092";

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Options {
    /// Brokers to start from, between commas [env: TAFFRAIL_BOOTSTRAP] [default: 127.0.0.1:9092]
    #[arg(short, long, global = true, value_name = "HOST:PORT")]
    bootstrap: Option<String>,
    /// A KafkaCluster, reached through port-forwards [env: TAFFRAIL_CLUSTER]
    #[arg(short, long, global = true, value_name = "NAME")]
    cluster: Option<String>,
    /// Its namespace. If that has one KafkaCluster, --cluster may be left out
    #[arg(short, long, global = true, value_name = "NAME")]
    namespace: Option<String>,
    /// The kubeconfig context
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// The KafkaCluster's listener [default: the first that suits the credentials]
    #[arg(long, global = true, value_name = "NAME")]
    listener: Option<String>,
    /// A Kafka client's properties file. Flags override it
    #[arg(long, global = true, value_name = "FILE", env = "TAFFRAIL_CLIENT_CONFIG")]
    client_config: Option<PathBuf>,
    #[command(flatten)]
    security: security::Flags,
    /// How long to keep trying while the cluster is unavailable
    #[arg(long, global = true, value_name = "DURATION", default_value = "30s", value_parser = parse_duration)]
    pub timeout: Duration,
}

/// All that can be settled with no network.
#[derive(Clone)]
pub struct Settings {
    target: Target,
    security: Security,
    client_id: String,
    pub timeout: Duration,
}

#[derive(Clone)]
enum Target {
    Bootstrap(Vec<Endpoint>),
    Kubernetes { selection: kubernetes::Selection, listener: Option<String> },
}

/// A broker, or an address that leads to one.
#[derive(Clone)]
pub struct Node {
    pub id: Option<BrokerId>,
    pub endpoint: Endpoint,
}

pub struct Dialer {
    pub seeds: Vec<Node>,
    /// The cluster, and the port of its pods.
    forward: Option<(Cluster, u16)>,
    tls: Option<TlsConnector>,
    login: Option<Login>,
    client_id: String,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn read_file(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(|error| Exit::BadInput.because(format_args!("cannot read {path:?}: {error}")))
}

fn read_text(path: &Path) -> Result<String> {
    let Ok(text) = String::from_utf8(read_file(path)?) else { fail!(BadInput, "{path:?} is not UTF-8 text") };
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

pub fn parse_endpoint(text: &str) -> Result<Endpoint> {
    let address = text.split_once("://").map_or(text, |(_, address)| address);
    let (host, port) = match address.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')) {
        Some((host, port)) => (host, port.parse().ok()),
        None => (address, Some(DEFAULT_PORT)),
    };
    let bracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
    match (bracketed.or(Some(host).filter(|host| !host.is_empty() && !host.contains(':'))), port) {
        (Some(host), Some(port)) => Ok(Endpoint { host: host.to_owned(), port }),
        _ => fail!(BadInput, "{text:?} is not of the form HOST:PORT"),
    }
}

impl Options {
    pub fn settings(&self, role: Role) -> Result<Settings> {
        let file = self.client_config.as_deref().map(Properties::read).transpose()?.unwrap_or_default();
        Ok(Settings {
            target: self.target(role, &file)?,
            security: Security::new(&self.security, &file)?,
            client_id: file.get(&["client.id"]).unwrap_or("taffrail").to_owned(),
            timeout: self.timeout,
        })
    }

    /// Flags count first, then the environment, then the plugin's name, then the file.
    fn target(&self, role: Role, file: &Properties) -> Result<Target> {
        let names_kubernetes = [&self.cluster, &self.namespace, &self.context, &self.listener].map(Option::is_some);
        let name = self.cluster.clone().or_else(|| variable("TAFFRAIL_CLUSTER"));
        let bootstrap = match (&self.bootstrap, names_kubernetes.contains(&true)) {
            (Some(_), true) => fail!(BadInput, "--bootstrap excludes --cluster, --namespace, --context and --listener"),
            (Some(given), false) => Some(given.clone()),
            (None, true) => None,
            (None, false) => match variable("TAFFRAIL_BOOTSTRAP") {
                Some(_) if name.is_some() => fail!(BadInput, "TAFFRAIL_BOOTSTRAP and TAFFRAIL_CLUSTER are both set"),
                None if name.is_none() && role == Role::Command => {
                    Some(file.get(&["bootstrap.servers", "metadata.broker.list"]).unwrap_or(DEFAULT_BOOTSTRAP).into())
                }
                given => given,
            },
        };
        let Some(bootstrap) = bootstrap else {
            let (namespace, context) = (self.namespace.clone(), self.context.clone());
            let selection = kubernetes::Selection { name, namespace, context };
            return Ok(Target::Kubernetes { selection, listener: self.listener.clone() });
        };
        let addresses = bootstrap.split([',', ' ']).filter(|address| !address.is_empty());
        match addresses.map(parse_endpoint).collect::<Result<Vec<_>>>()? {
            none if none.is_empty() => fail!(BadInput, "the list of bootstrap brokers is empty"),
            endpoints => Ok(Target::Bootstrap(endpoints)),
        }
    }
}

impl Settings {
    /// `None` if the brokers are given by address.
    pub async fn cluster(&self) -> Result<Option<Cluster>> {
        match &self.target {
            Target::Bootstrap(_) => Ok(None),
            Target::Kubernetes { selection, .. } => Cluster::find(selection, self.timeout).await.map(Some),
        }
    }

    pub async fn dialer(&self) -> Result<Dialer> {
        let mut security = self.security.clone();
        let (seeds, forward) = match &self.target {
            Target::Bootstrap(endpoints) => {
                (endpoints.iter().map(|endpoint| Node { id: None, endpoint: endpoint.clone() }).collect(), None)
            }
            Target::Kubernetes { selection, listener } => {
                let cluster = Cluster::find(selection, self.timeout).await?;
                let listener = security.fit(&cluster, listener.as_deref()).await?;
                // The name that the certificate is checked against.
                let endpoint = cluster.bootstrap_endpoint(&listener);
                let seeds = cluster.broker_ids().map(|id| Node { id: Some(id), endpoint: endpoint.clone() });
                (seeds.collect(), Some((cluster, listener.port)))
            }
        };
        let (tls, login) = (security.connector()?, security.login()?);
        Ok(Dialer { seeds, forward, tls, login, client_id: self.client_id.clone() })
    }
}

impl Dialer {
    pub fn cluster(&self) -> Option<&Cluster> {
        self.forward.as_ref().map(|(cluster, _)| cluster)
    }

    pub async fn dial(&self, node: &Node) -> Result<Connection> {
        let mut connection = self.greet(node).await?;
        if let Some(login) = &self.login {
            login.perform(&mut connection).await?;
        }
        Ok(connection)
    }

    /// A broker that wants a login just closes the connection of a client that goes on without one.
    pub async fn misses_login(&self, node: &Node) -> bool {
        self.login.is_none()
            && async { security::offers_login(&mut self.greet(node).await.ok()?).await }.await.is_some()
    }

    async fn greet(&self, node: &Node) -> Result<Connection> {
        let Endpoint { host, port } = &node.endpoint;
        let mut stream: Box<dyn Stream> = match (&self.forward, node.id) {
            (Some((cluster, port)), Some(id)) => Box::new(cluster.forward(id, *port).await?),
            _ => {
                let socket = TcpStream::connect((host.as_str(), *port)).await.map_err(stream_error)?;
                socket.set_nodelay(true).map_err(stream_error)?;
                Box::new(socket)
            }
        };
        if let Some(tls) = &self.tls {
            let name = ServerName::try_from(host.clone()).with_context(|| format!("{host:?} is not a host name"))?;
            stream = Box::new(tls.connect(name, stream).await.map_err(stream_error).context("no TLS handshake")?);
        }
        Connection::open(stream, self.client_id.clone()).await
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.id {
            Some(id) => write!(f, "broker {id} at {}", self.endpoint),
            None => self.endpoint.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_as_kafkas_clients_write_them() {
        for (text, read) in [("a", "a:9092"), ("SSL://a:1", "a:1"), ("[::1]:2", "[::1]:2"), ("[::1]", "[::1]:9092")] {
            assert_eq!(parse_endpoint(text).unwrap().to_string(), read);
        }
        for text in [":1", "a:", "a:70000", "::1"] {
            assert!(parse_endpoint(text).is_err(), "{text}");
        }
    }
}
