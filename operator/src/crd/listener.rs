//! Doc comments on the types and fields of this file are what `kubectl explain` prints.

use std::collections::BTreeMap;

use k8s_openapi::api::networking::v1::NetworkPolicyPeer;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Authentication, MAX_REPLICAS, SecretRef, Tls};

/// A DNS name, or an IPv4 or IPv6 address.
const HOST: &str = r"^([A-Za-z0-9]([-.A-Za-z0-9]*[A-Za-z0-9])?|[0-9A-Fa-f]*:[0-9A-Fa-f]*:[0-9A-Fa-f:.]*)$";

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "self.type != 'Internal' || !(has(self.service) || has(self.bootstrap) || has(self.brokers))",
        "message": "service, bootstrap and brokers are for clients outside Kubernetes: remove them, \
                    or set type to NodePort or LoadBalancer",
    },
    {
        "rule": "self.type == 'LoadBalancer' || !has(self.service) || !has(self.service.loadBalancerClass)",
        "message": "service.loadBalancerClass needs type LoadBalancer: remove it, or change the type",
    },
    {
        "rule": "has(self.tls) || !has(self.authentication) || self.authentication.type.startsWith('SCRAM')",
        "message": "authentication by PLAIN or TLS needs an encrypted listener: add tls",
    },
]))]
pub struct Listener {
    /// At most 11 lower-case letters, digits and single hyphens.
    #[schemars(length(max = 11), pattern(r"^[a-z](-?[a-z0-9])*$"))]
    pub name: String,
    /// The port of the brokers and of their Services.
    #[schemars(with = "i32", range(min = 1024, max = 65535), extend("x-kubernetes-validations" = [{
        "rule": "self != 9091 && self != 9404",
        "message": "ports 9091 (replication) and 9404 (metrics) are taken: choose another",
    }]))]
    pub port: u16,
    /// Internal is for clients inside Kubernetes. NodePort and LoadBalancer add a Service of that type for each broker,
    /// and one for bootstrapping.
    #[serde(rename = "type", default)]
    pub type_: ListenerType,
    /// Encrypts the listener. A renewed or different certificate is loaded with no restart. Default: plaintext.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls: Option<Tls>,
    /// How clients prove who they are. Default: they do not, and are User:ANONYMOUS.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub authentication: Option<Authentication>,
    /// Who may connect, as in a NetworkPolicy. Default: anybody. Once any listener has this, a NetworkPolicy also
    /// closes the replication port to all but the brokers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 64))]
    pub allow_from: Vec<NetworkPolicyPeer>,
    /// Settings for all Services of a NodePort or LoadBalancer listener.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<ServiceSettings>,
    /// Settings for its bootstrap Service.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bootstrap: Option<BootstrapSettings>,
    /// Settings for single brokers. A broker whose address changes is restarted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_REPLICAS), extend(
        "x-kubernetes-list-type" = "map",
        "x-kubernetes-list-map-keys" = ["id"],
    ))]
    pub brokers: Vec<BrokerSettings>,
}

impl Listener {
    pub fn is_external(&self) -> bool {
        self.type_ != ListenerType::Internal
    }

    pub fn uses_own_ca(&self) -> bool {
        self.tls.is_some() && self.supplied_certificate().is_none()
    }

    pub fn supplied_certificate(&self) -> Option<&SecretRef> {
        self.tls.as_ref()?.secret_ref.as_ref()
    }

    pub fn client_ca(&self) -> Option<&SecretRef> {
        self.authentication.as_ref()?.client_ca_secret_ref.as_ref()
    }

    pub fn secrets(&self) -> impl Iterator<Item = &SecretRef> {
        self.supplied_certificate().into_iter().chain(self.client_ca())
    }

    pub fn broker(&self, id: u32) -> BrokerSettings {
        self.brokers.iter().find(|broker| broker.id == id).cloned().unwrap_or_default()
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
pub enum ListenerType {
    #[default]
    Internal,
    NodePort,
    LoadBalancer,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ServiceSettings {
    /// The Services' annotations.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    /// As in a Service. Kubernetes does not let it change: for another class, add another listener.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 317))]
    pub load_balancer_class: Option<String>,
    /// As in a Service. Local keeps the client's address, which an ipBlock in allowFrom needs. Default: Cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub external_traffic_policy: Option<TrafficPolicy>,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub enum TrafficPolicy {
    Cluster,
    Local,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BootstrapSettings {
    /// The host to show in status. Default: the load balancer's, or those of the brokers.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(HOST))]
    pub host: Option<String>,
    /// Default: one that Kubernetes picks.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 1, max = 65535))]
    pub node_port: Option<u16>,
    /// Added to service.annotations.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BrokerSettings {
    /// The broker id, which is its pod's ordinal.
    #[schemars(with = "i32", range(min = 0, max = MAX_REPLICAS - 1))]
    pub id: u32,
    /// The host to advertise. Default: the load balancer's, or the node's external address, or else its internal one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(HOST))]
    pub host: Option<String>,
    /// The port to advertise. Default: the listener's port for a load balancer, else the node port.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 1, max = 65535))]
    pub port: Option<u16>,
    /// Default: one that Kubernetes picks.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>", range(min = 1, max = 65535))]
    pub node_port: Option<u16>,
    /// Added to service.annotations.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}
