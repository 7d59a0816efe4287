//! Probes and metrics. They read local state only (rule 13).

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use prometheus::core::Collector;
use prometheus::{Histogram, HistogramOpts, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, TextEncoder};
use tokio::net::TcpListener;

pub struct Metrics {
    registry: Registry,
    pub leader: IntGauge,
    pub reconciles: IntCounterVec,
    pub reconcile_seconds: Histogram,
    pub cluster_ready: IntGaugeVec,
    pub topic_passes: IntCounterVec,
    pub topics: IntGaugeVec,
    writes: IntCounterVec,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        fn add<C: Collector + Clone + 'static>(registry: &Registry, metric: C) -> prometheus::Result<C> {
            registry.register(Box::new(metric.clone())).map(|()| metric)
        }
        let registry = Registry::new_custom(Some("taffrail_operator".to_owned()), None)?;
        let reconciles = Opts::new("reconciles_total", "Passes over one KafkaCluster.");
        let seconds = HistogramOpts::new("reconcile_duration_seconds", "How long a pass takes.");
        let ready = Opts::new("cluster_ready", "1 if the KafkaCluster's Ready condition is true.");
        let topic_passes = Opts::new("topic_passes_total", "Passes over all the KafkaTopics of one cluster.");
        let topics = Opts::new("topics", "KafkaTopics, by their Ready condition.");
        let writes = Opts::new("writes_total", "Writes sent to the API server, Events and our own Lease aside.");
        Ok(Self {
            leader: add(&registry, IntGauge::new("leader", "1 in the replica that holds the Lease.")?)?,
            reconciles: add(&registry, IntCounterVec::new(reconciles, &["result"])?)?,
            reconcile_seconds: add(&registry, Histogram::with_opts(seconds)?)?,
            cluster_ready: add(&registry, IntGaugeVec::new(ready, &["cluster_namespace", "cluster_name"])?)?,
            topic_passes: add(&registry, IntCounterVec::new(topic_passes, &["result"])?)?,
            topics: add(&registry, IntGaugeVec::new(topics, &["cluster_namespace", "cluster_name", "ready"])?)?,
            writes: add(&registry, IntCounterVec::new(writes, &["kind"])?)?,
            registry,
        })
    }

    pub fn count_topics(&self, namespace: &str, cluster: &str, ready: usize, not_ready: usize) {
        self.topics.with_label_values(&[namespace, cluster, "true"]).set(ready as i64);
        self.topics.with_label_values(&[namespace, cluster, "false"]).set(not_ready as i64);
    }

    pub fn forget_topics(&self, namespace: &str, cluster: &str) {
        for ready in ["true", "false"] {
            // An error means that there was no such series.
            let _ = self.topics.remove_label_values(&[namespace, cluster, ready]);
        }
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
