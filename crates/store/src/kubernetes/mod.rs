//! The store on the Kubernetes API: KafkaMetadata objects and Leases in one namespace.

mod names;
mod objects;
mod resource;
mod watch;

use std::collections::BTreeMap;
use std::error::Error;
use std::fmt::Debug;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use k8s_openapi::api::coordination::v1::Lease as KubeLease;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, ObjectMeta, PostParams};
use kube::{Api, Client, Config, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use taffrail_metadata::BrokerId;

pub use self::names::{
    CLUSTER_LABEL, RESTORE_ANNOTATION, broker_lease_name, broker_policy_rules, claim_name, controller_lease_name,
};
use self::objects::{head_from, lease_from, lease_object, metadata_at, version_of};
pub use self::resource::{KafkaMetadata, KafkaMetadataSpec, Role};
use crate::contact::Patience;
use crate::{ChunkName, Contact, Lease, LeaseName, OpenError, Store, StoreError, Version, Versioned};

/// Rule 13: kube sets no read timeout.
const CALL_DEADLINE: Duration = Duration::from_secs(5);
const FIELD_MANAGER: &str = "taffrail-store";

pub struct KubeStore {
    cluster: String,
    metadata: Api<KafkaMetadata>,
    leases: Api<KubeLease>,
    claims: Api<PersistentVolumeClaim>,
    clusters: Api<DynamicObject>,
    contact: Contact,
}

impl KubeStore {
    pub fn new(client: Client, namespace: impl AsRef<str>, cluster: impl AsRef<str>) -> Self {
        let namespace = namespace.as_ref();
        let clusters = ApiResource::from_gvk(&GroupVersionKind::gvk("taffrail.io", "v1alpha1", "KafkaCluster"));
        Self {
            cluster: cluster.as_ref().to_owned(),
            metadata: Api::namespaced(client.clone(), namespace),
            leases: Api::namespaced(client.clone(), namespace),
            claims: Api::namespaced(client.clone(), namespace),
            clusters: Api::namespaced_with(client, namespace, &clusters),
            contact: Contact::default(),
        }
    }

    /// Uses the pod's service account. Call it within a tokio runtime.
    pub fn in_cluster(namespace: impl AsRef<str>, cluster: impl AsRef<str>) -> Result<Self, OpenError> {
        let mut config = Config::incluster().map_err(|cause| OpenError::Kubernetes(describe(&cause)))?;
        // Callers retry by themselves, and must see each failure (rule 9).
        config.default_retry = false;
        let client = Client::try_from(config).map_err(|cause| OpenError::Kubernetes(describe(&cause)))?;
        Ok(Self::new(client, namespace, cluster))
    }

    /// The UID of a PersistentVolumeClaim, which tells a broker's own volume from a replacement (rule 19).
    pub async fn claim_uid(&self, claim_name: &str) -> Result<String, StoreError> {
        let uid = get(&self.claims, claim_name).await?.and_then(|claim| claim.metadata.uid);
        uid.ok_or_else(|| StoreError::Failed(format!("there is no PersistentVolumeClaim {claim_name:?}")))
    }

    /// The value of the KafkaCluster's [`RESTORE_ANNOTATION`].
    pub async fn restore_request(&self) -> Result<Option<String>, StoreError> {
        let cluster = Patience::HEAD.call(self, get(&self.clusters, &self.cluster)).await?;
        Ok(cluster.and_then(|cluster| cluster.metadata.annotations?.remove(RESTORE_ANNOTATION)))
    }

    fn chunk_name(&self, name: ChunkName) -> String {
        format!("{}.{name}", self.cluster)
    }

    fn lease_name(&self, name: &LeaseName) -> String {
        match name {
            LeaseName::Broker(id) => broker_lease_name(&self.cluster, *id),
            LeaseName::Controller => controller_lease_name(&self.cluster),
            LeaseName::Named(name) => name.clone(),
        }
    }

    fn labelled(&self, mut metadata: ObjectMeta) -> ObjectMeta {
        metadata.labels.get_or_insert_default().insert(CLUSTER_LABEL.to_owned(), self.cluster.clone());
        metadata
    }

    fn selector(&self) -> ListParams {
        ListParams::default().labels(&format!("{CLUSTER_LABEL}={}", self.cluster))
    }
}

#[async_trait]
impl Store for KubeStore {
    async fn read_head(&self) -> Result<Option<Versioned<Bytes>>, StoreError> {
        Ok(get(&self.metadata, &self.cluster).await?.map(head_from))
    }

    async fn write_head(&self, expected: Option<&Version>, sequence: u64, head: Bytes) -> Result<Version, StoreError> {
        let metadata = self.labelled(metadata_for(self.cluster.clone(), expected)?);
        put(&self.metadata, KafkaMetadata { metadata, spec: KafkaMetadataSpec::new(Role::Head, sequence, &head) }).await
    }

    fn watch_head(&self) -> BoxStream<'static, Option<Versioned<Bytes>>> {
        watch::watch_head(self.metadata.clone(), &self.cluster)
    }

    async fn put_chunk(&self, name: ChunkName, chunk: Bytes) -> Result<(), StoreError> {
        let metadata = self.labelled(metadata_for(self.chunk_name(name), None)?);
        let spec = KafkaMetadataSpec::new(Role::Chunk, name.sequence, &chunk);
        put(&self.metadata, KafkaMetadata { metadata, spec }).await.map(drop)
    }

    async fn get_chunk(&self, name: ChunkName) -> Result<Option<Bytes>, StoreError> {
        Ok(get(&self.metadata, &self.chunk_name(name)).await?.map(|chunk| chunk.spec.into_bytes()))
    }

    async fn list_chunks(&self) -> Result<Vec<ChunkName>, StoreError> {
        let objects = within_deadline(self.metadata.list_metadata(&self.selector())).await.map_err(Trouble::of_read)?;
        let parse = |name: String| ChunkName::parse(name.strip_prefix(&self.cluster)?.strip_prefix('.')?);
        let mut chunks: Vec<_> = objects.iter().filter_map(|object| parse(object.name_any())).collect();
        chunks.sort_unstable();
        Ok(chunks)
    }

    async fn delete_chunk(&self, name: ChunkName) -> Result<(), StoreError> {
        match within_deadline(self.metadata.delete(&self.chunk_name(name), &DeleteParams::default())).await {
            Ok(_) | Err(Trouble::NoSuchObject(_)) => Ok(()),
            Err(trouble) => Err(trouble.of_write()),
        }
    }

    async fn get_lease(&self, name: &LeaseName) -> Result<Option<Versioned<Lease>>, StoreError> {
        let object = get(&self.leases, &self.lease_name(name)).await?;
        Ok(object.map(|object| Versioned { value: lease_from(&object), version: version_of(object.metadata) }))
    }

    async fn list_broker_leases(&self) -> Result<BTreeMap<BrokerId, Lease>, StoreError> {
        let objects = within_deadline(self.leases.list(&self.selector())).await.map_err(Trouble::of_read)?;
        let broker = |name: String| {
            let id = name.rsplit_once('-')?.1.parse().ok()?;
            (name == broker_lease_name(&self.cluster, id)).then_some(id)
        };
        Ok(objects.iter().filter_map(|object| Some((broker(object.name_any())?, lease_from(object)))).collect())
    }

    async fn write_lease(
        &self,
        name: &LeaseName,
        expected: Option<&Version>,
        lease: &Lease,
    ) -> Result<Version, StoreError> {
        let metadata = metadata_for(self.lease_name(name), expected)?;
        let metadata = if matches!(name, LeaseName::Named(_)) { metadata } else { self.labelled(metadata) };
        put(&self.leases, lease_object(metadata, lease)).await
    }

    fn contact(&self) -> &Contact {
        &self.contact
    }
}

fn metadata_for(name: String, expected: Option<&Version>) -> Result<ObjectMeta, StoreError> {
    Ok(ObjectMeta { name: Some(name), ..expected.map(metadata_at).transpose()?.unwrap_or_default() })
}

/// A get with no resourceVersion is a consistent read.
async fn get<K: Clone + Debug + DeserializeOwned>(api: &Api<K>, name: &str) -> Result<Option<K>, StoreError> {
    match within_deadline(api.get(name)).await {
        Ok(object) => Ok(Some(object)),
        Err(Trouble::NoSuchObject(_)) => Ok(None),
        Err(trouble) => Err(trouble.of_read()),
    }
}

/// Updates the object at its resourceVersion, or creates it if it has none.
async fn put<K>(api: &Api<K>, object: K) -> Result<Version, StoreError>
where
    K: Resource + Clone + Debug + Serialize + DeserializeOwned,
{
    let params = PostParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PostParams::default() };
    let written = match object.meta().resource_version {
        Some(_) => match within_deadline(api.replace(&object.name_any(), &params, &object)).await {
            Err(Trouble::NoSuchObject(cause)) => Err(Trouble::Conflict(cause)),
            other => other,
        },
        None => within_deadline(api.create(&params, &object)).await,
    };
    written.map(|mut object| version_of(std::mem::take(object.meta_mut()))).map_err(Trouble::of_write)
}

enum Trouble {
    NoSuchObject(String),
    Conflict(String),
    Other(String),
}

impl Trouble {
    fn of_read(self) -> StoreError {
        let (Self::NoSuchObject(cause) | Self::Conflict(cause) | Self::Other(cause)) = self;
        StoreError::Failed(cause)
    }

    /// Even a plain refusal is not definite: by default kube repeats a request that got a 504, which may yet land.
    fn of_write(self) -> StoreError {
        match self {
            Self::Conflict(_) => StoreError::Conflict,
            Self::NoSuchObject(cause) | Self::Other(cause) => StoreError::Unknown(cause),
        }
    }
}

async fn within_deadline<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T, Trouble> {
    match tokio::time::timeout(CALL_DEADLINE, call).await {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(kube::Error::Api(status))) => {
            let cause = format!("the Kubernetes API answered {}: {}", status.code, status.message.trim());
            // A 404 that names no object comes from a proxy, or from an API server that does not serve the resource
            // at the moment. Taking that for a missing head would halt every broker.
            let names_object = status.details.as_ref().is_some_and(|details| !details.name.is_empty());
            Err(match status.code {
                404 if names_object => Trouble::NoSuchObject(cause),
                409 => Trouble::Conflict(cause),
                _ => Trouble::Other(cause),
            })
        }
        Ok(Err(cause)) => Err(Trouble::Other(format!("cannot reach the Kubernetes API: {}", describe(&cause)))),
        Err(_) => Err(Trouble::Other(format!("no answer from the Kubernetes API within {CALL_DEADLINE:?}"))),
    }
}

/// The error with its root cause, which kube's own messages leave out.
fn describe(error: &(dyn Error + 'static)) -> String {
    match std::iter::successors(error.source(), |cause| (*cause).source()).last() {
        Some(root) => format!("{error}: {root}"),
        None => error.to_string(),
    }
}
