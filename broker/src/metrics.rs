//! One broker's Prometheus metrics.

use prometheus::core::Collector;
use prometheus::{IntCounter, IntCounterVec, IntGauge, Opts, Registry, TextEncoder};
use taffrail_metadata::{BrokerId, Image};

use crate::api::APIS;

pub struct Metrics {
    registry: Registry,
    /// In the order of [`APIS`].
    requests: Vec<IntCounter>,
    connections: IntGauge,
    controller: IntGauge,
    offline: IntGauge,
    leaders: IntGauge,
    under_replicated: IntGauge,
    under_min_isr: IntGauge,
    image_sequence: IntGauge,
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

    pub fn set_controller(&self, is_controller: bool) {
        self.controller.set(is_controller.into());
    }

    pub fn render(&self, me: BrokerId, image: &Image) -> prometheus::Result<String> {
        let led = image.health_of(|partition| partition.leader == Some(me));
        self.leaders.set(image.partitions().filter(|(_, partition)| partition.leader == Some(me)).count() as i64);
        self.under_replicated.set(led.under_replicated as i64);
        self.under_min_isr.set(led.under_min_isr as i64);
        self.offline.set(self.controller.get() * image.health().offline as i64);
        self.image_sequence.set(image.sequence as i64);
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }
}
