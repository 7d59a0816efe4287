//! Reconciles only while this replica holds the operators' Lease.

use std::sync::Arc;
use std::time::Duration;

use futures::future::{join, join_all, join3};
use kube::Client;
use taffrail_store::{Elector, KubeStore, LeaseName};

use crate::claims::Claims;
use crate::controller;
use crate::names::OPERATOR;
use crate::scope::Scope;
use crate::telemetry::Metrics;
use crate::topic::Topics;
use crate::user::Users;

/// Longer than a broker's: no client waits for the operator, and each renewal is a write to etcd.
const LEASE_DURATION: Duration = Duration::from_secs(15);

pub struct Options {
    /// The namespace and the name of the Lease.
    pub namespace: String,
    pub lease: String,
    /// This replica's name.
    pub instance: String,
    pub default_image: String,
    pub scopes: Vec<Scope>,
}

/// Runs until `stop`, and then frees the Lease so that another replica need not wait for it to expire.
pub async fn run(client: Client, options: Options, metrics: Arc<Metrics>, stop: impl Future<Output = ()>) {
    let Options { namespace, lease, instance, default_image, scopes } = options;
    let store = Arc::new(KubeStore::new(client.clone(), namespace, OPERATOR));
    let elector = Elector::start(store, LeaseName::Named(lease), &instance, LEASE_DURATION);
    let mut leading = elector.is_leader();
    let reconcile =
        |scope| controller::run(client.clone(), scope, default_image.clone(), instance.clone(), metrics.clone());
    let topics: Vec<_> =
        scopes.iter().map(|scope| Claims::<Topics>::new(&client, scope, &metrics, &instance)).collect();
    let users: Vec<_> = scopes.iter().map(|scope| Claims::<Users>::new(&client, scope, &metrics, &instance)).collect();
    let serve = async {
        // Losing the Lease only sends us back to wait: exiting would turn an API outage into a crash loop.
        while leading.wait_for(|leads| *leads).await.is_ok() {
            metrics.leader.set(1);
            let work = join3(
                join_all(scopes.iter().map(reconcile)),
                join_all(topics.iter().map(Claims::reconcile)),
                join_all(users.iter().map(Claims::reconcile)),
            );
            tokio::select! {
                _ = leading.wait_for(|leads| !leads) => {}
                _ = work => {}
            }
            metrics.stand_by();
        }
    };
    tokio::select! {
        () = serve => {}
        _ = join(join_all(topics.iter().map(Claims::watch)), join_all(users.iter().map(Claims::watch))) => {}
        () = stop => {}
    }
    if let Err(error) = elector.release().await {
        tracing::warn!(%error, "cannot free the Lease, which will expire instead");
    }
}
