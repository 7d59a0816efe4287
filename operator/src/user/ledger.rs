//! The record of which users have their grants from a KafkaUser: a ConfigMap that exists while there are any.
//!
//! It is kept beside the image, whose records older brokers must all understand (rule 8), and like the image it outlives
//! the KafkaCluster.

use kube::api::{DeleteParams, DynamicObject, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::plan::Holders;
use crate::api::{self, ApiError, call};
use crate::build::Manifest;
use crate::claims::{ClusterKey, Obstacle};
use crate::kind::Kind;
use crate::names::{Cluster, LEDGER_LABEL, OPERATOR, ledger_name};

const KEY: &str = "users.json";
const VERSION: u64 = 1;

pub struct Ledger {
    api: Api<DynamicObject>,
    cluster: Cluster,
    /// `None` while there is no ConfigMap.
    resource_version: Option<String>,
    pub holders: Holders,
}

impl Ledger {
    pub async fn read(client: &Client, cluster: &Cluster) -> Result<Result<Self, Obstacle>, ApiError> {
        let (api, name) =
            (api::objects(client, &cluster.namespace, &Kind::ConfigMap.resource()), ledger_name(&cluster.name));
        let found = call(format!("read ConfigMap {name}"), api.get_opt(&name)).await?;
        let holders = found.as_ref().map_or(Ok(Holders::new()), |found| decode(&name, found));
        let resource_version = found.and_then(|found| found.resource_version());
        Ok(holders.map(|holders| Self { api, cluster: cluster.clone(), resource_version, holders }))
    }

    /// For when the cluster cannot be reached.
    pub async fn exists(client: &Client, key: &ClusterKey) -> Result<bool, ApiError> {
        let (api, name) = (api::objects(client, &key.namespace, &Kind::ConfigMap.resource()), ledger_name(&key.name));
        Ok(call(format!("read ConfigMap {name}"), api.get_opt(&name)).await?.is_some())
    }

    /// Fails if anybody else has written it since it was read.
    pub async fn write(&mut self, holders: &Holders) -> Result<(), ApiError> {
        let name = ledger_name(&self.cluster.name);
        let (action, data) = (format!("write ConfigMap {name}"), encode(holders));
        let field_manager = Some(OPERATOR.to_owned());
        self.resource_version = match self.resource_version.clone() {
            Some(version) if holders.is_empty() => {
                let as_read = Preconditions { resource_version: Some(version), uid: None };
                call(action, self.api.delete(&name, &DeleteParams::default().preconditions(as_read))).await?;
                None
            }
            Some(version) => {
                let patch = Patch::Merge(json!({"metadata": {"resourceVersion": version}, "data": data}));
                let params = PatchParams { field_manager, ..PatchParams::default() };
                call(action, self.api.patch(&name, &params, &patch)).await?.resource_version()
            }
            None => {
                let mut body = Manifest::retained(&self.cluster, Kind::ConfigMap, name, json!({"data": data})).body;
                body["metadata"]["labels"][LEDGER_LABEL] = json!("users");
                let object = serde_json::from_value(body).map_err(|error| ApiError::new(&action, error))?;
                let params = PostParams { field_manager, ..PostParams::default() };
                call(action, self.api.create(&params, &object)).await?.resource_version()
            }
        };
        self.holders = holders.clone();
        Ok(())
    }
}

fn encode(holders: &Holders) -> Value {
    json!({KEY: json!({"version": VERSION, "users": holders}).to_string()})
}

fn decode(name: &str, object: &DynamicObject) -> Result<Holders, Obstacle> {
    if !object.labels().contains_key(LEDGER_LABEL) {
        let message = format!("the operator did not create the ConfigMap {name}, and will not take it over: delete it");
        return Err(Obstacle::new("NameTaken", message));
    }
    let record = object.data["data"][KEY].as_str().and_then(|text| serde_json::from_str::<Value>(text).ok());
    let current = record.filter(|record| record["version"] == VERSION);
    current.and_then(|mut record| serde_json::from_value(record["users"].take()).ok()).ok_or_else(|| {
        let message = format!("the ConfigMap {name} is damaged, or not of version {VERSION}: upgrade, or delete it");
        Obstacle::new("RecordUnreadable", message)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(labels: Value, data: Value) -> Result<Holders, &'static str> {
        let object = serde_json::from_value(json!({"metadata": {"labels": labels}, "data": data})).unwrap();
        decode("ledger", &object).map_err(|obstacle| obstacle.reason)
    }

    #[test]
    fn version_1_is_frozen_and_nothing_else_is_read() {
        let (ours, stored) = (|| json!({LEDGER_LABEL: "users"}), r#"{"users":{"CN=a,O=b":"uid"},"version":1}"#);
        let holders = read(ours(), json!({KEY: stored})).unwrap();
        assert_eq!(encode(&holders), json!({KEY: stored}));
        assert_eq!(read(json!({}), json!({KEY: stored})), Err("NameTaken"));
        for text in [stored.replace(":1", ":2"), "[".to_owned(), r#"{"version":1}"#.to_owned()] {
            assert_eq!(read(ours(), json!({KEY: text})), Err("RecordUnreadable"));
        }
    }
}
