//! Carries out a plan. It decides nothing.

use std::collections::BTreeMap;

use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::api::{self, ApiError, call};
use crate::build::{self, Manifest};
use crate::crd::{KafkaClusterStatus, Quantity};
use crate::events::Events;
use crate::head::{self, Proposal};
use crate::kind::Kind;
use crate::lean::LeanObject;
use crate::names::{CERTIFICATES_ANNOTATION, OPERATOR};
use crate::observe::Observed;
use crate::plan::{Removal, Renewal, Step};
use crate::secrets;
use crate::telemetry::Metrics;

/// An apply creates a missing object whatever resourceVersion it names, and refuses an existing one that has another.
/// No object has this one, so naming it cannot take over what somebody else created since we looked.
const ONLY_IF_ABSENT: &str = "1";

/// What we last sent for each object of a cluster, and the resourceVersion that resulted. While both are the same,
/// another apply would change nothing. Comparing fields could not tell: the server and its webhooks rewrite them.
#[derive(Default)]
pub struct Sent(BTreeMap<(Kind, String), ([u8; 32], String)>);

/// Returns the first refusal. Nothing is stored.
pub async fn try_out(client: &Client, namespace: &str, manifests: &[Manifest]) -> Result<Option<String>, ApiError> {
    for Manifest { kind, name, body } in manifests {
        let api = api::objects(client, namespace, &kind.resource());
        let (params, patch) = (PatchParams::apply(OPERATOR).force().dry_run(), Patch::Apply(body));
        match call(format!("apply {kind} {name}"), api.patch(name, &params, &patch)).await {
            Err(error) if error.is_refusal() => return Ok(Some(error.to_string())),
            answer => drop(answer?),
        }
    }
    Ok(None)
}

pub struct Writer<'a> {
    pub client: &'a Client,
    pub metrics: &'a Metrics,
    pub events: &'a Events,
    pub observed: &'a Observed,
}

impl Writer<'_> {
    pub async fn run(&self, steps: &[Step], sent: &mut Sent) -> Result<(), ApiError> {
        for step in steps {
            match step {
                Step::Apply(manifest) => self.apply(manifest, sent).await?,
                Step::CreatePeerSecret => self.create_peer_secret().await?,
                Step::Certify(renewal) => self.certify(renewal).await?,
                Step::Remind { pod, version } => self.remind(pod, version).await?,
                Step::Delete { kind, name, how, why } => self.delete(*kind, name, *how, why).await?,
                Step::GrowClaim { name, size } => self.grow_claim(name, size).await?,
                Step::Propose(proposal) => self.propose(proposal).await?,
            }
        }
        Ok(())
    }

    async fn apply(&self, manifest: &Manifest, sent: &mut Sent) -> Result<(), ApiError> {
        let Manifest { kind, name, body } = manifest;
        let key = (*kind, name.clone());
        let digest: [u8; 32] = Sha256::digest(body.to_string()).into();
        let mut body = body.clone();
        match self.observed.find(*kind, name) {
            Some(found) if sent.0.get(&key) == Some(&(digest, found.resource_version.clone())) => return Ok(()),
            Some(found) => body["metadata"]["uid"] = json!(found.uid),
            None => body["metadata"]["resourceVersion"] = json!(ONLY_IF_ABSENT),
        }
        self.metrics.count_write(&kind.to_string());
        let api = api::objects(self.client, &self.observed.cluster.namespace, &kind.resource());
        let (params, patch) = (PatchParams::apply(OPERATOR).force(), Patch::Apply(body));
        let stored = call(format!("apply {kind} {name}"), api.patch(name, &params, &patch)).await?;
        tracing::debug!(%kind, name, "applied");
        sent.0.insert(key, (digest, stored.resource_version().unwrap_or_default()));
        Ok(())
    }

    async fn create_peer_secret(&self) -> Result<(), ApiError> {
        let (cluster, mut random) = (&self.observed.cluster, [0; 32]);
        getrandom::fill(&mut random).map_err(|error| ApiError::new("make a peer secret", error))?;
        self.metrics.count_write("Secret");
        secrets::create(self.client, &cluster.namespace, build::secret::build(cluster, random)).await
    }

    async fn certify(&self, renewal: &Renewal) -> Result<(), ApiError> {
        let (cluster, namespace) = (&self.observed.cluster, &self.observed.cluster.namespace);
        let made = renewal.carry_out(cluster, self.observed.now);
        for (name, files) in made.map_err(|error| ApiError::new("make a certificate", error))? {
            let stored = self.observed.find(Kind::Secret, &name).zip(self.observed.secrets.get(&name));
            if stored.is_some_and(|(_, old)| *old == files) {
                continue;
            }
            self.metrics.count_write("Secret");
            let Some((found, old)) = stored else {
                secrets::create(self.client, namespace, build::secret::with_files(cluster, name, &files)).await?;
                continue;
            };
            secrets::update(self.client, namespace, &name, (&found.resource_version, old), &files).await?;
            if name == cluster.ca_secret() {
                let note = format!("The CAs in Secret {name} have changed: give clients its new ca.crt");
                self.events.normal(cluster, "CAChanged", &note).await;
            }
        }
        for note in renewal.notes() {
            self.events.normal(cluster, "CertificateIssued", &note).await;
        }
        Ok(())
    }

    async fn remind(&self, pod: &str, version: &str) -> Result<(), ApiError> {
        let patch = Patch::Merge(json!({"metadata": {"annotations": {CERTIFICATES_ANNOTATION: version}}}));
        self.metrics.count_write("Pod");
        let api = api::objects(self.client, &self.observed.cluster.namespace, &Kind::Pod.resource());
        let params = PatchParams { field_manager: Some(OPERATOR.to_owned()), ..PatchParams::default() };
        call(format!("annotate Pod {pod}"), api.patch(pod, &params, &patch)).await.map(drop)
    }

    async fn propose(&self, proposal: &Proposal) -> Result<(), ApiError> {
        let cluster = &self.observed.cluster;
        self.metrics.count_write("KafkaMetadata");
        head::propose(self.client, cluster, proposal.clone()).await?;
        let (reason, note) = match proposal {
            Proposal::Declare { .. } => ("SettingsApplied", "The cluster-wide settings are in force".to_owned()),
            Proposal::Unregister(id) => (
                "BrokerRemoved",
                format!("Broker {id} is removed. Its claim {} is kept, and may be deleted", cluster.claim(*id)),
            ),
            Proposal::RaiseFormatLevel(level) => ("FormatLevelRaised", format!("The format level is {level}")),
            Proposal::Admit(..) | Proposal::Release(_) | Proposal::Rebalance => return Ok(()),
        };
        self.events.normal(cluster, reason, &note).await;
        Ok(())
    }

    async fn grow_claim(&self, name: &str, size: &Quantity) -> Result<(), ApiError> {
        let (cluster, kind) = (&self.observed.cluster, Kind::PersistentVolumeClaim);
        let Some(found) = self.observed.find(kind, name) else { return Ok(()) };
        let patch = Patch::Merge(json!({
            // Somebody may have asked for even more since.
            "metadata": {"resourceVersion": found.resource_version},
            "spec": {"resources": {"requests": {"storage": size}}},
        }));
        self.metrics.count_write(&kind.to_string());
        let api = api::objects(self.client, &cluster.namespace, &kind.resource());
        let params = PatchParams { field_manager: Some(OPERATOR.to_owned()), ..PatchParams::default() };
        call(format!("grow claim {name} to spec.storage.size"), api.patch(name, &params, &patch)).await?;
        self.events.normal(cluster, "ClaimGrown", &format!("Claim {name} now asks for {size}")).await;
        Ok(())
    }

    async fn delete(&self, kind: Kind, name: &str, how: Removal, why: &str) -> Result<(), ApiError> {
        let cluster = &self.observed.cluster;
        let Some(found) = self.observed.find(kind, name) else { return Ok(()) };
        // A pod that has become ready since, or a claim that has been bound, has another resourceVersion.
        let as_observed =
            Preconditions { uid: Some(found.uid.clone()), resource_version: Some(found.resource_version.clone()) };
        self.metrics.count_write(&kind.to_string());
        let api = api::objects(self.client, &cluster.namespace, &kind.resource());
        let params = match how {
            Removal::Plain => DeleteParams::background(),
            Removal::AtOnce => DeleteParams::background().grace_period(0),
            Removal::Orphaning => DeleteParams::orphan(),
            Removal::Evict => {
                let eviction = json!({
                    "apiVersion": "policy/v1",
                    "kind": "Eviction",
                    "metadata": {"name": name},
                    "deleteOptions": {"preconditions": {"uid": found.uid}},
                });
                let params = PostParams::default();
                call(
                    format!("evict Pod {name}"),
                    api.create_subresource::<_, Value>("eviction", name, &params, &eviction),
                )
                .await?;
                self.metrics.count_restart(cluster);
                self.events.normal(cluster, "PodEvicted", &format!("Evicted Pod {name}: {why}")).await;
                return Ok(());
            }
        };
        call(format!("delete {kind} {name}"), api.delete(name, &params.preconditions(as_observed))).await?;
        if kind == Kind::Pod {
            self.metrics.count_restart(cluster);
        }
        self.events.normal(cluster, &format!("{kind}Deleted"), &format!("Deleted {kind} {name}: {why}")).await;
        Ok(())
    }

    pub async fn write_status(&self, status: &KafkaClusterStatus) -> Result<(), ApiError> {
        let (cluster, resource) = (&self.observed.cluster, api::cluster_resource());
        let patch = Patch::Apply(json!({
            "apiVersion": resource.api_version,
            "kind": resource.kind,
            "metadata": {"uid": cluster.uid},
            "status": status,
        }));
        self.metrics.count_write("KafkaCluster");
        let api = Api::<LeanObject>::namespaced_with(self.client.clone(), &cluster.namespace, &resource);
        call("write status", api.patch_status(&cluster.name, &PatchParams::apply(OPERATOR).force(), &patch)).await?;
        Ok(())
    }
}
