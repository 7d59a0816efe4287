//! Keeps the operator's table in docs/metrics.md equal to the code. `UPDATE_DOCS=1` rewrites it.

#[path = "../../../broker/tests/it/support/pages.rs"]
mod pages;

use prometheus::core::Collector;

use self::pages::{check_page, code, table};
use super::{Metrics, PREFIX};

#[test]
fn the_metrics_page_lists_what_the_operator_emits() {
    // The registry hides a metric that has no series yet. A new field fails to compile here.
    let Metrics {
        registry: _,
        leader,
        reconciles,
        reconcile_seconds,
        cluster_ready,
        cluster_rolling,
        cluster_blocked,
        broker_restarts,
        topics,
        users,
        writes,
    } = &Metrics::new().unwrap();
    let metrics: [&dyn Collector; _] = [
        leader,
        cluster_ready,
        cluster_rolling,
        cluster_blocked,
        broker_restarts,
        reconciles,
        reconcile_seconds,
        &topics.resources,
        &topics.passes,
        &users.resources,
        &users.passes,
        writes,
    ];
    let rows = metrics.map(|metric| {
        let (about, kind) = (metric.desc()[0], metric.collect()[0].get_field_type());
        let name = format!("{PREFIX}_{}", about.fq_name);
        [
            code([name.as_str()]),
            about.variable_labels.join(", "),
            format!("{kind:?}").to_lowercase(),
            about.help.clone(),
        ]
    });
    check_page("metrics.md", [("operator", table(["Metric", "Labels", "Type", "Meaning"], rows))]);
}
