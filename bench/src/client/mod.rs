//! The little of a Kafka client that the workloads need.
//!
//! Setting up retries, as any client does. Measuring does not: a leader that moves then spoils the figure.

mod connection;
mod topic;
mod transactions;
mod transport;

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::find_coordinator::FindCoordinatorRequest;
use taffrail_protocol::messages::init_producer_id::InitProducerIdRequest;

use self::connection::Call;
pub use self::connection::Connection;
pub use self::topic::{Durability, Leader, Topic, TopicSpec};
pub use self::transactions::Transactions;
pub use self::transport::Transport;
use crate::payload::ProducerId;

/// The longest wait for anything.
pub const PATIENCE: Duration = Duration::from_secs(60);
pub const PATIENCE_MS: i32 = PATIENCE.as_millis() as i32;
const RETRY_PAUSE: Duration = Duration::from_millis(2);

pub struct Cluster {
    pub bootstrap: String,
    transport: Transport,
}

impl Cluster {
    /// Keeps the first address that answers.
    pub fn connect(addresses: &[String], transport: &Transport) -> Result<Self> {
        let mut outcome = Err(anyhow::anyhow!("there is no address to connect to"));
        for address in addresses {
            let cluster = Self { bootstrap: address.clone(), transport: transport.clone() };
            outcome = outcome.or_else(|_| cluster.open(address).map(|_| cluster));
        }
        outcome
    }

    pub fn open(&self, address: &str) -> Result<Connection> {
        Connection::open(&self.transport, address)
    }

    pub fn new_producer(&self) -> Result<ProducerId> {
        retry(|| {
            let response = self.call(&InitProducerIdRequest { transactional_id: None, ..Default::default() })?;
            check(response.error_code).context("cannot get a producer id")?;
            Ok(ProducerId { id: response.producer_id, epoch: response.producer_epoch })
        })
    }

    pub fn coordinator(&self, group: &str) -> Result<Connection> {
        self.find_coordinator(0, group)
    }

    fn find_coordinator(&self, key_type: i8, key: &str) -> Result<Connection> {
        let response = self.call(&FindCoordinatorRequest { key: key.to_owned(), key_type, ..Default::default() })?;
        check(response.error_code).context("cannot find the coordinator")?;
        self.open(&address(&response.host, response.port))
    }

    fn call<R: Call>(&self, request: &R) -> Result<R::Response> {
        self.open(&self.bootstrap)?.call(request)
    }
}

/// A name for a topic or group that no earlier run has used.
pub fn unique_name() -> String {
    format!("taffrail-bench-{:08x}", fastrand::u32(..))
}

pub fn check(code: ErrorCode) -> Result<(), ErrorCode> {
    if code.is_ok() { Ok(()) } else { Err(code) }
}

/// Tries again after each error that Kafka calls retriable.
pub fn retry<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + PATIENCE;
    let is_retriable =
        |error: &anyhow::Error| error.downcast_ref::<ErrorCode>().is_some_and(|code| code.is_retriable());
    loop {
        match attempt() {
            Err(error) if is_retriable(&error) && Instant::now() < deadline => thread::sleep(RETRY_PAUSE),
            outcome => return outcome,
        }
    }
}

fn address(host: &str, port: i32) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}
