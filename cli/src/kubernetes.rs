//! A KafkaCluster: its resource, its pods' ports and its Secrets.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context as _, Error, Result};
use k8s_openapi::api::core::v1::{Pod, Secret};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams};
use kube::client::UpgradeConnectionError;
use kube::config::KubeConfigOptions;
use kube::{Api, Client, Config, ResourceExt};
use serde::Deserialize;
use serde_json::{Value, json};
use taffrail_metadata::{BrokerId, Endpoint};
use taffrail_store::KubeStore;
use taffrail_store::kubernetes::CLUSTER_LABEL;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::connect::parse_endpoint;
use crate::failure::{Exit, fail};
use crate::units::some_of;

#[derive(Clone)]
pub struct Selection {
    /// `None` is the only one in the namespace.
    pub name: Option<String>,
    pub namespace: Option<String>,
    pub context: Option<String>,
}

pub struct Cluster {
    api: Access,
    pub name: String,
    /// As it was found.
    pub resource: Resource,
}

struct Access {
    client: Client,
    namespace: String,
    timeout: Duration,
}

/// The fields that we read. Others are ignored, so that a newer operator does no harm.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Resource {
    pub spec: Spec,
    pub status: Status,
    #[serde(skip)]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Spec {
    pub replicas: i32,
    pub paused: bool,
    listeners: Vec<Listener>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Status {
    conditions: Vec<Condition>,
    replicas: i32,
    listeners: Vec<ListenerStatus>,
    pub restarted: Option<String>,
}

#[derive(Clone, Deserialize)]
pub struct Listener {
    name: String,
    pub port: u16,
    tls: Option<Value>,
    authentication: Option<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ListenerStatus {
    name: String,
    bootstrap_servers: Option<String>,
    ca_secret_ref: Option<Value>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Credential {
    None,
    Password,
    Certificate,
}

impl Listener {
    pub fn uses_tls(&self) -> bool {
        self.tls.is_some()
    }

    fn wants(&self) -> Credential {
        match &self.authentication {
            None => Credential::None,
            Some(authentication) if authentication["type"] == "TLS" => Credential::Certificate,
            Some(_) => Credential::Password,
        }
    }
}

impl Resource {
    fn of(object: DynamicObject) -> Result<Self> {
        let resource: Self = serde_json::from_value(object.data).context("the KafkaCluster is malformed")?;
        Ok(Self { annotations: object.metadata.annotations.unwrap_or_default(), ..resource })
    }

    fn condition(&self, name: &str) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| condition.type_ == name)
    }

    pub fn is(&self, condition: &str) -> bool {
        self.condition(condition).is_some_and(|condition| condition.status == "True")
    }

    /// A condition's reason and message.
    pub fn explain(&self, condition: &str) -> String {
        match self.condition(condition) {
            None => "the operator has written no status".to_owned(),
            Some(Condition { reason, message, .. }) if message.is_empty() => reason.clone(),
            Some(Condition { reason, message, .. }) => format!("{reason}: {message}"),
        }
    }
}

fn api_error(error: kube::Error) -> Error {
    let (code, message) = match error {
        kube::Error::Api(status) => (status.code, status.message),
        // A pod that is away may come back.
        kube::Error::UpgradeConnection(UpgradeConnectionError::ProtocolSwitch(code)) => {
            (if code == 404 { 503 } else { code.as_u16() }, format!("the port-forward got {code}"))
        }
        kube::Error::Auth(cause) => (401, cause.to_string()),
        other => (503, format!("Kubernetes does not answer: {}", Error::new(other).root_cause())),
    };
    let exit = match code {
        401 | 403 => Exit::Denied,
        404 => Exit::NotFound,
        422 => Exit::Failed,
        _ => Exit::Unavailable,
    };
    exit.because(message)
}

async fn configure(context: Option<String>) -> Result<Config> {
    let is_chosen = context.is_some() || std::env::var_os("KUBECONFIG").is_some();
    match Config::from_kubeconfig(&KubeConfigOptions { context, ..Default::default() }).await {
        Ok(config) => Ok(config),
        Err(error) => match (!is_chosen).then(Config::incluster) {
            Some(Ok(config)) => Ok(config),
            _ => fail!(BadInput, "cannot use the kubeconfig: {error}"),
        },
    }
}

impl Access {
    fn custom(&self, kind: &str) -> Api<DynamicObject> {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("taffrail.io", "v1alpha1", kind));
        Api::namespaced_with(self.client.clone(), &self.namespace, &resource)
    }

    fn pods(&self) -> Api<Pod> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    async fn call<T>(&self, call: impl Future<Output = kube::Result<T>>) -> Result<T> {
        let Ok(answer) = tokio::time::timeout(self.timeout, call).await else {
            fail!(Unavailable, "Kubernetes gave no answer in {:?}", self.timeout);
        };
        answer.map_err(api_error)
    }

    async fn get(&self, kind: &str, name: &str) -> Result<DynamicObject> {
        // It becomes part of a URL.
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c)) {
            fail!(BadInput, "{name:?} cannot be the name of a {kind}");
        }
        let found = self.call(self.custom(kind).get(name)).await;
        found.with_context(|| format!("cannot read the {kind} {}/{name}", self.namespace))
    }

    async fn secret(&self, name: &str, key: &str) -> Result<Option<String>> {
        let secret = self.call(Api::<Secret>::namespaced(self.client.clone(), &self.namespace).get(name)).await?;
        Ok(secret.data.unwrap_or_default().get(key).map(|value| String::from_utf8_lossy(&value.0).into_owned()))
    }
}

impl Cluster {
    pub async fn find(selection: &Selection, timeout: Duration) -> Result<Self> {
        let config = configure(selection.context.clone()).await?;
        let namespace = selection.namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
        if namespace.is_empty() || !namespace.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
            fail!(BadInput, "{namespace:?} cannot be the name of a namespace");
        }
        let client = Client::try_from(config).map_err(|error| Exit::BadInput.because(error));
        let api = Access { client: client.context("cannot use the kubeconfig")?, namespace, timeout };
        let object = match &selection.name {
            Some(name) => api.get("KafkaCluster", name).await?,
            None => {
                let (namespace, listed) =
                    (&api.namespace, api.call(api.custom("KafkaCluster").list(&Default::default())).await);
                let mut all = listed.with_context(|| format!("cannot list the KafkaClusters in {namespace}"))?.items;
                match all.iter().map(ResourceExt::name_any).collect::<Vec<_>>().as_slice() {
                    [] => fail!(NotFound, "the namespace {namespace} has no KafkaCluster"),
                    [_] => all.remove(0),
                    names => fail!(BadInput, "the namespace {namespace} has {}: give --cluster", some_of(names)),
                }
            }
        };
        Ok(Self { api, name: object.name_any(), resource: Resource::of(object)? })
    }

    pub fn title(&self) -> String {
        format!("{}/{}", self.api.namespace, self.name)
    }

    pub async fn read(&self) -> Result<Resource> {
        Resource::of(self.api.get("KafkaCluster", &self.name).await?)
    }

    /// `None` removes the annotation.
    pub async fn annotate(&self, key: &str, value: Option<&str>) -> Result<()> {
        let patch = Patch::Merge(json!({"metadata": {"annotations": {key: value}}}));
        let patched =
            self.api.call(self.api.custom("KafkaCluster").patch(&self.name, &PatchParams::default(), &patch)).await;
        patched.map(drop).with_context(|| format!("cannot annotate the KafkaCluster {}", self.title()))
    }

    /// Whether each pod is ready, by its uid.
    pub async fn pods(&self) -> Result<BTreeMap<String, bool>> {
        let selector = ListParams::default().labels(&format!("{CLUSTER_LABEL}={}", self.name));
        let pods = self.api.call(self.api.pods().list(&selector)).await.context("cannot list the pods")?;
        let state = |pod: Pod| {
            let conditions = pod.status.and_then(|status| status.conditions).unwrap_or_default();
            let is_ready = conditions.iter().any(|condition| condition.type_ == "Ready" && condition.status == "True");
            (pod.metadata.uid.unwrap_or_default(), is_ready && pod.metadata.deletion_timestamp.is_none())
        };
        Ok(pods.into_iter().map(state).collect())
    }

    pub fn store(&self) -> KubeStore {
        KubeStore::new(self.api.client.clone(), &self.api.namespace, &self.name)
    }

    pub fn broker_ids(&self) -> impl Iterator<Item = BrokerId> + use<> {
        0..self.resource.spec.replicas.max(self.resource.status.replicas).max(1)
    }

    /// The named one, or else the first that takes what is `held`.
    pub fn listener(&self, name: Option<&str>, held: Credential, prefers_tls: bool) -> Result<Listener> {
        let default = [Listener { name: "plain".to_owned(), port: 9092, tls: None, authentication: None }];
        let all = Some(self.resource.spec.listeners.as_slice()).filter(|all| !all.is_empty()).unwrap_or(&default);
        let named = all.iter().filter(|listener| name.is_none_or(|name| listener.name == name));
        let misfit = |listener: &&Listener| (listener.wants() != held, listener.uses_tls() != prefers_tls);
        let Some(listener) = named.min_by_key(misfit) else {
            let names: Vec<_> = all.iter().map(|listener| &listener.name).collect();
            fail!(NotFound, "{} has no listener {:?}, only {}", self.title(), name.unwrap_or(""), some_of(&names));
        };
        let need = match listener.wants() {
            wanted if wanted == held => return Ok(listener.clone()),
            Credential::None => "takes no login or client certificate",
            Credential::Password => "asks for a login: give --sasl-user",
            Credential::Certificate => "asks for a client certificate and no login: give --tls-cert",
        };
        fail!(Denied, "the listener {} of {} {need}", listener.name, self.title())
    }

    fn status_of(&self, listener: &Listener) -> Option<&ListenerStatus> {
        self.resource.status.listeners.iter().find(|status| status.name == listener.name)
    }

    pub fn bootstrap_endpoint(&self, listener: &Listener) -> Endpoint {
        let servers = self.status_of(listener).and_then(|status| status.bootstrap_servers.as_deref());
        let published = servers.and_then(|servers| parse_endpoint(servers.split(',').next()?).ok());
        let host = format!("{}-bootstrap.{}.svc", self.name, self.api.namespace);
        published.unwrap_or(Endpoint { host, port: listener.port })
    }

    /// The listener's CA in PEM, unless it is a public one.
    pub async fn authority(&self, listener: &Listener) -> Result<Option<String>> {
        match self.status_of(listener).and_then(|status| status.ca_secret_ref.as_ref()?["name"].as_str()) {
            Some(name) => self.api.secret(name, "ca.crt").await,
            None => Ok(None),
        }
    }

    /// From the Secret of the KafkaUser of that name.
    pub async fn password(&self, user: &str) -> Result<String> {
        let resource = self.api.get("KafkaUser", user).await?.data;
        if resource["spec"]["clusterRef"]["name"] != self.name.as_str() {
            fail!(NotFound, "the KafkaUser of that name belongs to another cluster");
        }
        let name = resource["status"]["secretRef"]["name"].as_str().context("its KafkaUser has no Secret yet")?;
        self.api.secret(name, "password").await?.with_context(|| format!("the Secret {name} has no password"))
    }

    /// A stream to a port of a broker's pod. No local port is opened.
    pub async fn forward(&self, broker: BrokerId, port: u16) -> Result<impl AsyncRead + AsyncWrite + use<>> {
        let pod = format!("{}-{broker}", self.name);
        let forwarder = self.api.call(self.api.pods().portforward(&pod, &[port])).await;
        forwarder.with_context(|| format!("pod {pod}"))?.take_stream(port).context("the port-forward has no stream")
    }
}
