//! The store on a real API server, named by KUBECONFIG.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::join_all;
use k8s_openapi::api::coordination::v1::Lease as KubeLease;
use k8s_openapi::api::core::v1::{Namespace, PersistentVolumeClaim};
use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{Patch, PatchParams};
use kube::core::NamespaceResourceScope;
use kube::{Api, Client, Config, CustomResourceExt, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use taffrail_store::kubernetes::{CLUSTER_LABEL, broker_lease_name, broker_policy_rules, controller_lease_name};
use taffrail_store::{
    Elector, Halt, KafkaMetadata, KubeStore, Lease, LeaseKeeper, LeaseName, Store, StoreError, VolumeNote, await_head,
    watch_expiry,
};

use crate::contract;
use crate::founding::blank;
use crate::support::*;

struct Space {
    config: Config,
    admin: Client,
    name: String,
}

impl Space {
    fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        Api::namespaced(self.admin.clone(), &self.name)
    }

    async fn create<K>(&self, object: Value) -> K
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
        K: Clone + std::fmt::Debug + Serialize + DeserializeOwned,
    {
        self.api().create(&Default::default(), &serde_json::from_value(object).unwrap()).await.unwrap()
    }

    /// Sets up a cluster of three as the operator does, and connects with no more than a broker's rights.
    async fn brokers_of(&self, cluster: &str) -> impl Fn() -> Arc<KubeStore> {
        let rules = broker_policy_rules(cluster, 3);
        let role: Role = self.create(json!({"metadata": {"name": cluster}, "rules": rules})).await;
        let group = "rbac.authorization.k8s.io";
        let user = format!("{}-{cluster}", self.name);
        let _: RoleBinding = self
            .create(json!({
                "metadata": {"name": cluster},
                "roleRef": {"apiGroup": group, "kind": "Role", "name": cluster},
                "subjects": [{"apiGroup": group, "kind": "User", "name": user}],
            }))
            .await;
        for name in (0..3).map(|id| broker_lease_name(cluster, id)).chain([controller_lease_name(cluster)]) {
            let metadata =
                json!({"name": name, "labels": {CLUSTER_LABEL: cluster}, "ownerReferences": [role.owner_ref(&())]});
            let _: KubeLease = self.create(json!({"metadata": metadata})).await;
        }
        let mut config = self.config.clone();
        config.auth_info.impersonate = Some(user);
        let connect = move || Arc::new(KubeStore::new(config.clone().try_into().unwrap(), &self.name, cluster));
        let store = connect();
        until(async || store.read_head().await.is_ok()).await;
        connect
    }
}

/// Whether it was missing.
async fn install_crd(admin: &Client) -> bool {
    let crds = Api::<CustomResourceDefinition>::all(admin.clone());
    let installed = match crds.create(&Default::default(), &KafkaMetadata::crd()).await {
        Err(kube::Error::Api(status)) if status.is_already_exists() => false,
        created => created.map(|_| true).unwrap(),
    };
    until(async || Api::<KafkaMetadata>::all(admin.clone()).list_metadata(&Default::default()).await.is_ok()).await;
    installed
}

/// Helm refuses to install over a definition that it does not own. One that others have begun to use stays.
async fn remove_crd(space: &Space) {
    let crds = Api::<CustomResourceDefinition>::all(space.admin.clone());
    let objects = Api::<KafkaMetadata>::all(space.admin.clone()).list_metadata(&Default::default()).await.unwrap();
    let unclaimed = crds.get(KafkaMetadata::crd_name()).await.unwrap().labels().is_empty();
    if unclaimed && objects.iter().all(|object| object.namespace().as_ref() == Some(&space.name)) {
        crds.delete(KafkaMetadata::crd_name(), &Default::default()).await.unwrap();
        until(async || crds.get_opt(KafkaMetadata::crd_name()).await.unwrap().is_none()).await;
    }
}

#[tokio::test]
#[ignore = "needs a Kubernetes cluster; run by make e2e"]
async fn the_kubernetes_store_keeps_the_contract() {
    assert!(std::env::var_os("KUBECONFIG").is_some(), "set KUBECONFIG to the cluster to test on");
    let config = Config::from_kubeconfig(&Default::default()).await.unwrap();
    let admin = Client::try_from(config.clone()).unwrap();
    let installed_crd = install_crd(&admin).await;
    let namespaces = Api::<Namespace>::all(admin.clone());
    let namespace = serde_json::from_value(json!({"metadata": {"generateName": "taffrail-store-"}})).unwrap();
    let name = namespaces.create(&Default::default(), &namespace).await.unwrap().name_any();
    let space = Space { config, admin, name };

    // The clusters share the namespace, and their names begin alike.
    let checks = AssertUnwindSafe(async {
        contract::check_bytes(|| Arc::new(KubeStore::new(space.admin.clone(), &space.name, "a-broker"))).await;
        let connect = space.brokers_of("a").await;
        contract::check_metadata(|| connect()).await;
        brokers_live_on_their_role(&space, &connect).await;
        other_peoples_metadata_is_kept(&space).await;
    });
    let checked = checks.catch_unwind().await;
    namespaces.delete(&space.name, &Default::default()).await.unwrap();
    if installed_crd {
        remove_crd(&space).await;
    }
    checked.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

async fn brokers_live_on_their_role(space: &Space, connect: impl Fn() -> Arc<KubeStore>) {
    let (store, duration) = (connect(), seconds(3));
    assert_eq!(store.list_broker_leases().await, Ok([0, 1, 2].map(|id| (id, Lease::default())).into()));
    let keepers = [0, 1].map(|id| LeaseKeeper::start(connect(), id, "process", VolumeNote::Blank, duration));
    soon(join_all(keepers.iter().map(LeaseKeeper::held))).await;
    let first = Elector::start(connect(), LeaseName::Controller, "first", duration);
    soon(first.is_leader().wait_for(|leads| *leads)).await.unwrap();
    let second = Elector::start(connect(), LeaseName::Controller, "second", duration);
    let expiry = watch_expiry(store.clone(), duration);

    let [lost, stopping] = keepers;
    drop((lost, first));
    until(async || stopping.release().await.is_ok()).await;
    soon(expiry.subscribe().wait_for(|expired| expired.len() == 3)).await.unwrap();
    soon(second.is_leader().wait_for(|leads| *leads)).await.unwrap();

    let spec = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": "", "resources": {"requests": {"storage": "1Mi"}}});
    let claim: PersistentVolumeClaim = space.create(json!({"metadata": {"name": "data-a-2"}, "spec": spec})).await;
    assert_eq!(store.claim_uid("data-a-2").await.ok(), claim.uid());
    assert!(store.claim_uid("data-a-1").await.unwrap_err().to_string().contains("there is no"));
    assert!(store.claim_uid("data-a-3").await.unwrap_err().to_string().contains("forbidden"));
    let foreign = store.get_lease(&LeaseName::Named("a-broker-controller".into())).await;
    assert!(foreign.unwrap_err().to_string().contains("forbidden"));
}

async fn other_peoples_metadata_is_kept(space: &Space) {
    let connect = space.brokers_of("b").await;
    let ids = soon(join_all((0..3).map(|broker| await_head(connect(), blank(broker, Some(3)))))).await;
    let (store, cluster) = (connect(), ids[0].clone().unwrap());
    assert_eq!(ids, [Ok(cluster), Ok(cluster), Ok(cluster)]);
    let metadata = start(store.clone(), "broker-0").await;
    let keeper = LeaseKeeper::start(store.clone(), 0, "process", VolumeNote::Cluster(cluster), seconds(3));
    soon(keeper.held()).await;

    let (heads, leases) = (space.api::<KafkaMetadata>(), space.api::<KubeLease>());
    let edit = Patch::Merge(json!({"metadata": {"labels": {"team": "x"}, "annotations": {"example.com/a": "y"}}}));
    heads.patch("b", &PatchParams::default(), &edit).await.unwrap();
    let edited = leases.patch("b-broker-0", &PatchParams::default(), &edit).await.unwrap();
    commit(&metadata, noise(1, 40_000)).await;
    until(async || leases.get("b-broker-0").await.unwrap().spec != edited.spec).await;

    let (head, lease) = (heads.get("b").await.unwrap(), leases.get("b-broker-0").await.unwrap());
    for kept in [&head.metadata, &lease.metadata] {
        let labels = [("team".to_owned(), "x".to_owned()), (CLUSTER_LABEL.to_owned(), "b".to_owned())];
        assert_eq!(kept.labels, Some(labels.into()));
        assert_eq!(kept.annotations.as_ref().unwrap()["example.com/a"], "y");
    }
    assert_eq!(lease.owner_references().len(), 1);
    let chunk = heads.get(&format!("b.{}", store.list_chunks().await.unwrap()[0])).await.unwrap();
    assert!(head.owner_references().is_empty() && chunk.owner_references().is_empty());
    assert_eq!((head.spec.sequence, chunk.spec.sequence), (2, 2));

    let last = store.read_head().await.unwrap().unwrap();
    heads.delete("b", &Default::default()).await.unwrap();
    assert_eq!(soon(metadata.halted()).await, Halt::HeadMissing { cluster });
    assert_eq!(store.write_head(Some(&last.version), 3, last.value).await, Err(StoreError::Conflict));
}

#[test]
fn no_rule_widens_to_every_object_when_there_are_no_brokers() {
    let rules = broker_policy_rules("demo", 0);
    assert!(rules.iter().all(|rule| rule.resource_names.as_ref().is_none_or(|names| !names.is_empty())));
}
