//! When to reconcile, and the pass itself: observe, plan, apply, report.

use std::collections::HashMap;
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::jiff::Timestamp;
use kube::api::ApiResource;
use kube::runtime::controller::{self, Action, Controller};
use kube::runtime::reflector::ObjectRef;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Client, ResourceExt};
use parking_lot::Mutex;
use taffrail_store::kubernetes::KafkaMetadata;

use crate::api::{ApiError, MetadataOnly, cluster_resource};
use crate::apply::{Sent, Writer, try_out};
use crate::events::Events;
use crate::kind::Kind;
use crate::names::{CLUSTER_LABEL, MANAGED_BY_LABEL, OPERATOR};
use crate::observe::observe;
use crate::plan::{self, Finding, Step};
use crate::scope::Scope;
use crate::status;
use crate::telemetry::Metrics;

/// Secrets are not watched: that would take the right to list every Secret.
const WATCHED: [Kind; 10] = [
    Kind::PodDisruptionBudget,
    Kind::NetworkPolicy,
    Kind::StatefulSet,
    Kind::Pod,
    Kind::PersistentVolumeClaim,
    Kind::Service,
    Kind::ConfigMap,
    Kind::ServiceAccount,
    Kind::Role,
    Kind::RoleBinding,
];

/// These find what no watch reports: a changed Secret, a certificate that is due, a foreign object that has gone,
/// a pod that was refused, a change of a node or a volume.
const RECHECK_READY: Duration = Duration::from_secs(60);
const RECHECK_NOT_READY: Duration = Duration::from_secs(5);
/// By then the kubelets have heard of the new Secret, and can be reminded of it.
const RECHECK_CERTIFIED: Duration = Duration::from_secs(1);
const RETRY_RACE: Duration = Duration::from_millis(500);
const DEBOUNCE: Duration = Duration::from_millis(100);
const CONCURRENT_CLUSTERS: u16 = 4;

struct Context {
    client: Client,
    default_image: String,
    metrics: Arc<Metrics>,
    events: Events,
    /// By namespace and name. A pass takes its cluster's entry out while it runs.
    sent: Mutex<HashMap<(String, String), Sent>>,
}

/// Reconciles every KafkaCluster in `scope` until the future is dropped, which also cancels the passes under way.
pub async fn run(client: Client, scope: &Scope, default_image: String, instance: String, metrics: Arc<Metrics>) {
    // The watches carry only metadata, which always parses: one malformed resource cannot break them.
    let all = |resource: &ApiResource| scope.api::<MetadataOnly>(&client, resource);
    let ours = watcher::Config::default().labels(&format!("{MANAGED_BY_LABEL}={OPERATOR}"));
    let cluster_of = |object: &MetadataOnly, name: &str| {
        Some(ObjectRef::new_with(name, cluster_resource()).within(&object.namespace()?))
    };

    let mut controller = Controller::new_with(all(&cluster_resource()), watcher::Config::default(), cluster_resource())
        .with_config(controller::Config::default().debounce(DEBOUNCE).concurrency(CONCURRENT_CLUSTERS));
    for resource in WATCHED.map(Kind::resource) {
        controller = controller.watches_with(all(&resource), resource, ours.clone(), move |object| {
            cluster_of(&object, object.labels().get(CLUSTER_LABEL)?)
        });
    }
    let heads = ApiResource::erase::<KafkaMetadata>(&());
    controller = controller
        .watches_with(all(&heads), heads, watcher::Config::default(), move |head| cluster_of(&head, &head.name_any()));
    // Leases change with every renewal, and only a deletion concerns us.
    let leases = watcher(all(&Kind::Lease.resource()), ours).default_backoff();
    controller = controller.reconcile_all_on(
        leases.filter_map(|event| ready(matches!(event, Ok(watcher::Event::Delete(_))).then_some(()))),
    );

    let events = Events::new(client.clone(), instance);
    let context = Arc::new(Context { client, default_image, metrics, events, sent: Mutex::default() });
    let mut results = controller.run(reconcile, retry, context.clone()).boxed();
    while let Some(result) = results.next().await {
        match result {
            // Every cluster has a recheck pending, so this follows every deletion.
            Err(controller::Error::ObjectNotFound(gone)) => {
                context.forget(gone.namespace.as_deref().unwrap_or_default(), &gone.name);
            }
            Err(controller::Error::QueueError(error)) => tracing::warn!(%error, "a watch failed, and is retried"),
            _ => {}
        }
    }
}

impl Context {
    fn forget(&self, namespace: &str, name: &str) {
        self.sent.lock().remove(&(namespace.to_owned(), name.to_owned()));
        self.metrics.forget_cluster(namespace, name);
    }
}

async fn reconcile(resource: Arc<MetadataOnly>, context: Arc<Context>) -> Result<Action, ApiError> {
    let _timer = context.metrics.reconcile_seconds.start_timer();
    let key = (resource.namespace().unwrap_or_default(), resource.name_any());
    let mut sent = context.sent.lock().remove(&key).unwrap_or_default();
    let result = pass(&context, &key.0, &key.1, &mut sent).await;
    context.sent.lock().insert(key, sent);
    context.metrics.reconciles.with_label_values(&[if result.is_ok() { "ok" } else { "error" }]).inc();
    result.map(Action::requeue)
}

/// Returns when to look again.
async fn pass(context: &Context, namespace: &str, name: &str, sent: &mut Sent) -> Result<Duration, ApiError> {
    let Context { client, metrics, events, .. } = context;
    let Some(mut observed) = observe(client, namespace, name).await? else { return Ok(RECHECK_NOT_READY) };
    let mut plan = plan::plan(&observed, &context.default_image);
    observed.spec_refusal = try_out(client, namespace, &plan.trial).await?;
    if observed.spec_refusal.is_some() {
        plan = plan::plan(&observed, &context.default_image);
    }

    let writer = Writer { client, metrics, events, observed: &observed };
    let outcome = match writer.run(&plan.steps, sent).await {
        Err(error) if error.is_race() => return Err(error),
        outcome => outcome,
    };
    if let Err(error) = &outcome {
        plan.report.not_ready = Some(Finding::new("ApplyFailed", error.to_string()));
        (plan.report.progressing, plan.report.is_blocked) = (None, true);
        // What the plan meant to apply may not be in force.
        plan.applied = observed.stateful_set_record.clone().and_then(Result::ok);
    }

    let status = status::build(&observed, plan.applied.as_ref(), &plan.report, Timestamp::now());
    if observed.status.as_ref() != Some(&status) {
        writer.write_status(&status).await?;
        for condition in status::news(observed.status.as_ref(), &status) {
            events.condition(&observed.cluster, condition).await;
        }
    }
    let is_settled = plan.report.not_ready.is_none() || plan.report.hibernated;
    metrics.show_cluster(&observed.cluster, &plan.report);
    let recheck = if is_settled { RECHECK_READY } else { RECHECK_NOT_READY };
    let has_certified = plan.steps.iter().any(|step| matches!(step, Step::Certify(_)));
    outcome.map(|()| if has_certified { RECHECK_CERTIFIED } else { recheck })
}

fn retry(resource: Arc<MetadataOnly>, error: &ApiError, _: Arc<Context>) -> Action {
    let (namespace, cluster) = (resource.namespace(), resource.name_any());
    if error.is_race() {
        tracing::debug!(namespace, cluster, %error, "an object changed under a pass");
        return Action::requeue(RETRY_RACE);
    }
    tracing::warn!(namespace, cluster, %error, "a pass failed, and is retried");
    Action::requeue(RECHECK_NOT_READY)
}
