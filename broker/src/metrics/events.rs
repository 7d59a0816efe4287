//! What is counted as it happens.

use std::sync::OnceLock;
use std::time::Instant;

use prometheus::core::Collector;
use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, Opts, Registry, Result, TextEncoder,
};
use taffrail_protocol::ErrorCode;

use super::catalog::{self, Family};
use super::page::Page;
use crate::api::APIS;

pub const BUCKETS_S: [f64; 16] =
    [0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0];

pub struct Events {
    registry: Registry,
    /// In the order of [`APIS`]. An API that nobody uses has no histogram.
    requests: Vec<(IntCounter, OnceLock<Histogram>)>,
    request_seconds: HistogramVec,
    errors: IntCounterVec,
    connections: IntGauge,
    pub failed_logins: IntCounter,
    pub controller: IntGauge,
    pub sync_seconds: Histogram,
    pub replication_seconds: HistogramVec,
    pub(super) elections: IntCounter,
    pub(super) isr_shrinks: IntCounter,
    pub(super) isr_expands: IntCounter,
}

/// Counts a connection for as long as it lives.
pub struct Counted(IntGauge);

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.dec();
    }
}

/// A request that has been counted, and is not answered yet.
pub struct Arrival {
    api: usize,
    at: Instant,
}

fn register<C: Collector + Clone + 'static>(registry: &Registry, metric: Result<C>) -> Result<C> {
    let metric = metric?;
    registry.register(Box::new(metric.clone()))?;
    Ok(metric)
}

impl Events {
    pub fn new() -> Result<Self> {
        let registry = Registry::new();
        let opts = |family: &Family| Opts::new(family.name, family.help);
        let timed = |family| HistogramOpts::from(opts(family)).buckets(BUCKETS_S.into());
        let gauge = |family| register(&registry, IntGauge::with_opts(opts(family)));
        let counter = |family| register(&registry, IntCounter::with_opts(opts(family)));
        let counters = |family| register(&registry, IntCounterVec::new(opts(family), family.labels));
        let histograms = |family| register(&registry, HistogramVec::new(timed(family), family.labels));
        let requests = counters(catalog::REQUESTS)?;
        Ok(Self {
            requests: APIS.iter().map(|api| (requests.with_label_values(&[api.name]), OnceLock::new())).collect(),
            request_seconds: histograms(catalog::REQUEST_SECONDS)?,
            errors: counters(catalog::ERRORS)?,
            connections: gauge(catalog::CONNECTIONS)?,
            failed_logins: counter(catalog::FAILED_LOGINS)?,
            controller: gauge(catalog::CONTROLLER)?,
            sync_seconds: register(&registry, Histogram::with_opts(timed(catalog::SYNC_SECONDS)))?,
            replication_seconds: histograms(catalog::REPLICATION_SECONDS)?,
            elections: counter(catalog::ELECTIONS)?,
            isr_shrinks: counter(catalog::ISR_SHRINKS)?,
            isr_expands: counter(catalog::ISR_EXPANDS)?,
            registry,
        })
    }

    /// `api` is a position in [`APIS`].
    pub fn count_request(&self, api: usize) -> Arrival {
        self.requests[api].0.inc();
        Arrival { api, at: Instant::now() }
    }

    pub fn count_answer(&self, Arrival { api, at }: Arrival) {
        let seconds = self.requests[api].1.get_or_init(|| self.request_seconds.with_label_values(&[APIS[api].name]));
        seconds.observe(at.elapsed().as_secs_f64());
    }

    pub fn count_error(&self, api: &str, error: ErrorCode) {
        self.errors.with_label_values(&[api, error.name()]).inc();
    }

    pub fn count_connection(&self) -> Counted {
        self.connections.inc();
        Counted(self.connections.clone())
    }

    pub(super) fn write(&self, page: &mut Page) -> Result<()> {
        TextEncoder::new().encode_utf8(&self.registry.gather(), &mut page.0)
    }
}
