//! One broker's Prometheus metrics.

use prometheus::core::Collector;
use prometheus::{Gauge, IntCounter, IntCounterVec, IntGauge, Opts, Registry, TextEncoder};
use taffrail_metadata::BrokerId;

use crate::api::APIS;
use crate::clock;
use crate::replica::Hosted;

/// What Kafka adds to `transaction.max.timeout.ms` before it calls a transaction late.
const LATE_MARGIN_MS: i64 = 300_000;

pub struct Metrics {
    registry: Registry,
    /// In the order of [`APIS`].
    requests: Vec<IntCounter>,
    connections: IntGauge,
    failed_logins: IntCounter,
    controller: IntGauge,
    offline: IntGauge,
    leaders: IntGauge,
    under_replicated: IntGauge,
    under_min_isr: IntGauge,
    image_sequence: IntGauge,
    oldest_transaction: Gauge,
    late_transactions: IntGauge,
}

/// Counts a connection for as long as it lives.
pub struct Counted(IntGauge);

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.dec();
    }
}

fn register<C: Collector + Clone + 'static>(
    registry: &Registry,
    metric: prometheus::Result<C>,
) -> prometheus::Result<C> {
    let metric = metric?;
    registry.register(Box::new(metric.clone()))?;
    Ok(metric)
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new();
        let gauge = |name: &str, help: &str| register(&registry, IntGauge::new(name, help));
        let requests = IntCounterVec::new(Opts::new("taffrail_requests_total", "Requests received."), &["api"]);
        let requests = register(&registry, requests)?;
        Ok(Self {
            requests: APIS.iter().map(|api| requests.with_label_values(&[api.name])).collect(),
            connections: gauge("taffrail_connections", "Open client connections.")?,
            failed_logins: register(&registry, IntCounter::new("taffrail_failed_logins_total", "SASL logins denied."))?,
            controller: gauge(
                "kafka_controller_kafkacontroller_activecontrollercount",
                "1 on the broker that holds the controller Lease.",
            )?,
            offline: gauge(
                "kafka_controller_kafkacontroller_offlinepartitionscount",
                "Partitions without a leader. Only the controller counts them.",
            )?,
            leaders: gauge("kafka_server_replicamanager_leadercount", "Partitions that this broker leads.")?,
            under_replicated: gauge(
                "kafka_server_replicamanager_underreplicatedpartitions",
                "Partitions that this broker leads with fewer in-sync replicas than their replication factor.",
            )?,
            under_min_isr: gauge(
                "kafka_server_replicamanager_underminisrpartitioncount",
                "Partitions that this broker leads with fewer in-sync replicas than min.insync.replicas.",
            )?,
            image_sequence: gauge("taffrail_metadata_sequence", "The number of the image that this broker acts on.")?,
            oldest_transaction: register(
                &registry,
                Gauge::new(
                    "taffrail_oldest_open_transaction_age_seconds",
                    "The age of the oldest transaction that is open in a partition which this broker leads, or 0.",
                ),
            )?,
            late_transactions: gauge(
                "kafka_server_replicamanager_partitionswithlatetransactionscount",
                "Partitions that this broker leads with a transaction open 5 minutes past transaction.max.timeout.ms.",
            )?,
            registry,
        })
    }

    pub fn count_request(&self, api: usize) {
        self.requests[api].inc();
    }

    pub fn count_connection(&self) -> Counted {
        self.connections.inc();
        Counted(self.connections.clone())
    }

    pub fn count_failed_login(&self) {
        self.failed_logins.inc();
    }

    pub fn set_controller(&self, is_controller: bool) {
        self.controller.set(is_controller.into());
    }

    pub fn render(&self, me: BrokerId, hosted: &Hosted) -> prometheus::Result<String> {
        let (image, now_ms) = (&hosted.image, clock::wall_ms());
        let positions =
            hosted.topics.values().flat_map(|topic| topic.views.iter().flatten()).map(|view| view.position());
        let open_since_ms = positions.filter(|position| position.leads()).filter_map(|position| position.open_since_ms);
        let ages_ms: Vec<i64> = open_since_ms.map(|since_ms| now_ms.saturating_sub(since_ms)).collect();
        let late_ms = image.number("transaction.max.timeout.ms") + LATE_MARGIN_MS;
        self.oldest_transaction.set(ages_ms.iter().copied().fold(0, i64::max) as f64 / 1000.0);
        self.late_transactions.set(ages_ms.iter().filter(|age_ms| **age_ms > late_ms).count() as i64);
        let led = image.health_of(|partition| partition.leader == Some(me));
        self.leaders.set(image.partitions().filter(|(_, partition)| partition.leader == Some(me)).count() as i64);
        self.under_replicated.set(led.under_replicated as i64);
        self.under_min_isr.set(led.under_min_isr as i64);
        self.offline.set(self.controller.get() * image.health().offline as i64);
        self.image_sequence.set(image.sequence as i64);
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }
}
