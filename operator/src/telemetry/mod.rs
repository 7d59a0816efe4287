//! Probes and metrics. They read local state only (rule 13).

#[cfg(test)]
mod metrics_doc;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use prometheus::core::Collector;
use prometheus::{Histogram, HistogramOpts, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, TextEncoder};
use tokio::net::TcpListener;

use crate::claims::Claimant;
use crate::names::Cluster;
use crate::plan::Report;
use crate::user::Users;

const PREFIX: &str = "taffrail_operator";
const CLUSTER: [&str; 2] = ["cluster_namespace", "cluster_name"];

pub struct Metrics {
    registry: Registry,
    pub leader: IntGauge,
    pub reconciles: IntCounterVec,
    pub reconcile_seconds: Histogram,
    cluster_ready: IntGaugeVec,
    cluster_rolling: IntGaugeVec,
    cluster_blocked: IntGaugeVec,
    broker_restarts: IntCounterVec,
    topics: ClaimMetrics,
    users: ClaimMetrics,
    writes: IntCounterVec,
}

/// Of KafkaTopics, or of KafkaUsers.
pub(crate) struct ClaimMetrics {
    pub passes: IntCounterVec,
    resources: IntGaugeVec,
}

impl ClaimMetrics {
    pub fn count(&self, namespace: &str, cluster: &str, ready: usize, not_ready: usize) {
        self.resources.with_label_values(&[namespace, cluster, "true"]).set(ready as i64);
        self.resources.with_label_values(&[namespace, cluster, "false"]).set(not_ready as i64);
    }

    pub fn forget(&self, namespace: &str, cluster: &str) {
        for ready in ["true", "false"] {
            // An error means that there was no such series.
            let _ = self.resources.remove_label_values(&[namespace, cluster, ready]);
        }
    }
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        fn add<C: Collector + Clone + 'static>(registry: &Registry, metric: C) -> prometheus::Result<C> {
            registry.register(Box::new(metric.clone())).map(|()| metric)
        }
        let registry = Registry::new_custom(Some(PREFIX.to_owned()), None)?;
        let reconciles = Opts::new("reconciles_total", "Passes over one KafkaCluster.");
        let seconds = HistogramOpts::new("reconcile_duration_seconds", "How long a pass takes.");
        let ready = Opts::new("cluster_ready", "1 if the KafkaCluster's Ready condition is true.");
        let rolling = Opts::new("cluster_rolling", "1 during a roll of the brokers, also one that is held up.");
        let blocked =
            Opts::new("cluster_blocked", "1 while a spec is refused or a step is held up, but not for a pause.");
        let restarts = Opts::new("broker_restarts_total", "Broker pods that the operator has evicted or deleted.");
        let claims = |noun: &str, kind: &str| -> prometheus::Result<ClaimMetrics> {
            let passes =
                Opts::new(format!("{noun}_passes_total"), format!("Passes over all the {kind}s of one cluster."));
            let resources = Opts::new(format!("{noun}s"), format!("{kind}s, by their Ready condition."));
            Ok(ClaimMetrics {
                passes: add(&registry, IntCounterVec::new(passes, &["result"])?)?,
                resources: add(&registry, IntGaugeVec::new(resources, &[CLUSTER[0], CLUSTER[1], "ready"])?)?,
            })
        };
        let writes = Opts::new("writes_total", "Writes sent to the API server, Events and our own Lease aside.");
        Ok(Self {
            leader: add(&registry, IntGauge::new("leader", "1 in the replica that holds the Lease.")?)?,
            reconciles: add(&registry, IntCounterVec::new(reconciles, &["result"])?)?,
            reconcile_seconds: add(&registry, Histogram::with_opts(seconds)?)?,
            cluster_ready: add(&registry, IntGaugeVec::new(ready, &CLUSTER)?)?,
            cluster_rolling: add(&registry, IntGaugeVec::new(rolling, &CLUSTER)?)?,
            cluster_blocked: add(&registry, IntGaugeVec::new(blocked, &CLUSTER)?)?,
            broker_restarts: add(&registry, IntCounterVec::new(restarts, &CLUSTER)?)?,
            topics: claims("topic", "KafkaTopic")?,
            users: claims("user", "KafkaUser")?,
            writes: add(&registry, IntCounterVec::new(writes, &["kind"])?)?,
            registry,
        })
    }

    pub(crate) fn show_cluster(&self, cluster: &Cluster, report: &Report) {
        let labels = [&cluster.namespace, &cluster.name];
        self.cluster_ready.with_label_values(&labels).set(report.not_ready.is_none().into());
        self.cluster_rolling.with_label_values(&labels).set(report.is_rolling.into());
        self.cluster_blocked.with_label_values(&labels).set(report.is_blocked.into());
        // `increase()` misses a series' first step unless it has begun at zero.
        self.broker_restarts.with_label_values(&labels);
    }

    pub(crate) fn count_restart(&self, cluster: &Cluster) {
        self.broker_restarts.with_label_values(&[&cluster.namespace, &cluster.name]).inc();
    }

    pub(crate) fn forget_cluster(&self, namespace: &str, name: &str) {
        // An error means that there was no such series.
        for gauge in self.cluster_gauges() {
            let _ = gauge.remove_label_values(&[namespace, name]);
        }
        let _ = self.broker_restarts.remove_label_values(&[namespace, name]);
    }

    /// Only the leader knows how things stand.
    pub(crate) fn stand_by(&self) {
        self.leader.set(0);
        self.cluster_gauges()
            .into_iter()
            .chain([&self.topics.resources, &self.users.resources])
            .for_each(IntGaugeVec::reset);
    }

    fn cluster_gauges(&self) -> [&IntGaugeVec; 3] {
        [&self.cluster_ready, &self.cluster_rolling, &self.cluster_blocked]
    }

    pub(crate) fn of<K: Claimant>(&self) -> &ClaimMetrics {
        if K::NOUN == Users::NOUN { &self.users } else { &self.topics }
    }

    pub fn count_write(&self, kind: &str) {
        self.writes.with_label_values(&[kind]).inc();
    }
}

/// The probes share the reconciler's only thread, so an answer shows that it is not stuck. A replica that stands by
/// is ready too: otherwise a rolling update would wait for a Lease that the old replica never gives up.
pub async fn serve(listener: TcpListener, metrics: Arc<Metrics>) -> std::io::Result<()> {
    let routes = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(async || "ok\n"))
        .route("/metrics", get(render))
        .with_state(metrics);
    axum::serve(listener, routes).await
}

async fn render(State(metrics): State<Arc<Metrics>>) -> impl IntoResponse {
    let text = TextEncoder::new().encode_to_string(&metrics.registry.gather());
    text.map(|text| ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
        .map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
}
