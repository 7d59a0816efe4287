//! Keeps the tables of docs/metrics.md equal to the code. `UPDATE_DOCS=1` rewrites them.

use taffrail_broker::metrics::BUCKETS_S;
use taffrail_broker::metrics::catalog::SECTIONS;

use crate::support::pages::{check_page, code, table};

fn row(name: &str, labels: &[&str], kind: &str, help: &str) -> [String; 4] {
    [code([name]), labels.join(", "), kind.into(), help.into()]
}

fn metrics(rows: impl IntoIterator<Item = [String; 4]>) -> String {
    table(["Metric", "Labels", "Type", "Meaning"], rows)
}

#[test]
fn the_metrics_page_lists_what_the_code_emits() {
    let brokers = SECTIONS.iter().map(|(section, families)| {
        (*section, metrics(families.iter().map(|one| row(one.name, one.labels, one.kind.name(), one.help))))
    });
    let buckets = BUCKETS_S.map(|bound| bound.to_string()).join(", ") + "\n";
    check_page("metrics.md", brokers.chain([("buckets", buckets)]));
}
