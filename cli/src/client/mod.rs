//! A small Kafka client: connections by broker id, and retries.

mod configs;
mod fetch;
mod groups;
mod moves;
mod offsets;
mod topics;

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Error, Result};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use serde::Serialize;
use taffrail_metadata::{BrokerId, Endpoint};
use taffrail_protocol::Request;
use taffrail_protocol::messages::metadata::MetadataRequest;
use tokio::time::sleep;

pub use self::configs::Subject;
pub use self::fetch::Fetch;
pub use self::groups::Group;
pub use self::moves::Election;
pub use self::offsets::{Isolation, Offsets};
pub use self::topics::{Broker, Disk, Topic, leaders};
use crate::connect::{Connection, Dialer, Node, Settings};
use crate::failure::{Exit, fail, is_passing};
use crate::kubernetes::Cluster;

/// A broker that is silent for this long is given up, so that there is time to try its successor.
const MAX_ATTEMPT: Duration = Duration::from_secs(10);
/// The head start of each bootstrap address. The first normally wins, so a command sees what the one before it wrote.
const STAGGER: Duration = Duration::from_millis(200);
pub const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// A partition, by its topic's name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Place {
    pub topic: String,
    pub partition: i32,
}

impl Place {
    pub fn new(topic: &str, partition: i32) -> Self {
        Self { topic: topic.to_owned(), partition }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.partition)
    }
}

pub fn grouped<K: Ord, T>(items: impl IntoIterator<Item = (K, T)>) -> BTreeMap<K, Vec<T>> {
    let mut groups: BTreeMap<K, Vec<T>> = BTreeMap::new();
    items.into_iter().for_each(|(key, item)| groups.entry(key).or_default().push(item));
    groups
}

/// Tries again while the cluster is unavailable, for about `timeout`.
pub async fn retry<T>(timeout: Duration, mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        match attempt().await {
            Err(error) if is_passing(&error) && start.elapsed() < timeout => sleep(RETRY_PAUSE).await,
            outcome => return outcome,
        }
    }
}

/// What some brokers answered, and why others did not.
#[derive(Default)]
pub struct Partial<T> {
    pub found: T,
    pub error: Option<Error>,
}

impl<T> Partial<T> {
    /// Keeps an error that retrying cannot mend over one that it can.
    pub fn note<V>(&mut self, outcome: Result<V>) -> Option<V> {
        let keep = |error| self.error = self.error.take().filter(|kept| !is_passing(kept)).or(Some(error));
        outcome.map_err(keep).ok()
    }

    pub fn whole(self) -> Result<T> {
        self.error.map_or(Ok(self.found), Err)
    }
}

type Link = (Node, Connection);

pub struct Client {
    dialer: Dialer,
    pub timeout: Duration,
    /// How long one request may take.
    pub attempt: Duration,
    endpoints: Mutex<BTreeMap<BrokerId, Endpoint>>,
    /// Those not in use, by broker. `None` is whichever broker answered first.
    idle: Mutex<BTreeMap<Option<BrokerId>, Vec<Link>>>,
}

impl Client {
    /// Fails at once if no broker answers.
    pub async fn connect(settings: &Settings) -> Result<Self> {
        let (dialer, timeout) = (settings.dialer().await?, settings.timeout);
        let (endpoints, idle) = Default::default();
        let client = Self { dialer, timeout, attempt: timeout.min(MAX_ATTEMPT), endpoints, idle };
        let first = client.bootstrap().await.map_err(|error| match client.cluster() {
            Some(cluster) if is_passing(&error) && !cluster.resource.is("Ready") => {
                Exit::Unavailable.because(format_args!("{}: {}", cluster.title(), cluster.resource.explain("Ready")))
            }
            _ => error,
        })?;
        client.idle.lock().insert(None, vec![first]);
        Ok(client)
    }

    /// For a caller that has its own loop of retries.
    pub fn impatient(self) -> Self {
        Self { timeout: Duration::ZERO, ..self }
    }

    pub fn cluster(&self) -> Option<&Cluster> {
        self.dialer.cluster()
    }

    /// For a request's own `timeout_ms`: the broker should give up before we do.
    pub fn request_timeout_ms(&self) -> i32 {
        (self.attempt.as_millis() as i32 / 4 * 3).max(1)
    }

    pub async fn retry<T>(&self, attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
        retry(self.timeout, attempt).await
    }

    /// Sends to any broker until `read` accepts the answer, or fails for good.
    pub async fn admin<R: Request, T>(&self, request: &R, read: impl Fn(R::Response) -> Result<T>) -> Result<T> {
        self.retry(async || read(self.ask(None, request).await?)).await
    }

    /// One attempt, at this broker or at any.
    pub async fn ask<R: Request>(&self, broker: Option<BrokerId>, request: &R) -> Result<R::Response> {
        let (node, mut connection) = self.take(broker).await?;
        let answer = self.in_time(connection.call(request)).await;
        let mut idle = self.idle.lock();
        match answer {
            Ok(_) => idle.entry(broker).or_default().push((node.clone(), connection)),
            // The others have most likely ended with it.
            Err(_) => drop(idle.remove(&broker)),
        }
        answer.with_context(|| format!("no answer from {node}"))
    }

    async fn take(&self, broker: Option<BrokerId>) -> Result<Link> {
        let idle = self.idle.lock().get_mut(&broker).and_then(Vec::pop);
        if let Some(usable) = idle.filter(|(_, connection)| connection.expires.is_none_or(|end| Instant::now() < end)) {
            return Ok(usable);
        }
        let Some(id) = broker else { return self.bootstrap().await };
        let Some(endpoint) = self.endpoints.lock().get(&id).cloned() else { fail!(Unavailable, "broker {id} is down") };
        let node = Node { id: broker, endpoint };
        let connection = self.in_time(self.dialer.dial(&node)).await.with_context(|| format!("cannot reach {node}"))?;
        Ok((node, connection))
    }

    async fn in_time<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let late = |_| Err(Exit::Unavailable.because(format_args!("it was silent for {:?}", self.attempt)));
        tokio::time::timeout(self.attempt, work).await.unwrap_or_else(late)
    }

    async fn bootstrap(&self) -> Result<Link> {
        let known = self.endpoints.lock().clone().into_iter().map(|(id, endpoint)| Node { id: Some(id), endpoint });
        let nodes = self.dialer.seeds.iter().cloned().chain(known).zip(0..);
        let mut attempts: FuturesUnordered<_> = nodes
            .map(async |(node, rank)| {
                sleep(STAGGER * rank.min(10)).await;
                let connection = self.in_time(self.first_contact(&node)).await;
                Ok((node.clone(), connection.with_context(|| format!("cannot reach {node}"))?))
            })
            .collect();
        let mut first_error = None;
        while let Some(outcome) = attempts.next().await {
            match outcome {
                Err(error) if is_passing(&error) => first_error = first_error.or(Some(error)),
                settled => return settled,
            }
        }
        Err(first_error.context("there is no broker to try")?)
    }

    async fn first_contact(&self, node: &Node) -> Result<Connection> {
        let mut connection = self.dialer.dial(node).await?;
        match connection.call(&MetadataRequest::default()).await {
            Ok(answer) => answer.brokers.iter().for_each(|found| self.learn(found.node_id, &found.host, found.port)),
            Err(_) if self.dialer.misses_login(node).await => fail!(Denied, "it asks for a login: give --sasl-user"),
            Err(error) => return Err(error),
        }
        Ok(connection)
    }

    fn learn(&self, broker: BrokerId, host: &str, port: i32) {
        if let Ok(port) = u16::try_from(port) {
            self.endpoints.lock().insert(broker, Endpoint { host: host.to_owned(), port });
        }
    }
}
