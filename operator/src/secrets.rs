//! Secrets, read and written one at a time and by name. The operator may list none.

use std::collections::BTreeMap;
use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kube::Client;
use kube::api::{DynamicObject, Patch, PatchParams, PostParams};
use serde_json::{Map, Value, json};

use crate::api::{self, ApiError, call};
use crate::build::Manifest;
use crate::kind::Kind;
use crate::names::OPERATOR;

/// A Secret's data. `Debug` shows only the keys.
#[derive(Clone, Default, PartialEq)]
pub struct Files(pub BTreeMap<String, Vec<u8>>);

impl Files {
    pub fn of(secret: &DynamicObject) -> Self {
        let data = secret.data["data"].as_object().into_iter().flatten();
        data.filter_map(|(key, value)| Some((key, STANDARD.decode(value.as_str()?).ok()?))).collect()
    }

    pub fn get(&self, key: &str) -> Option<&[u8]> {
        self.0.get(key).map(Vec::as_slice)
    }

    pub fn encode(&self) -> Map<String, Value> {
        self.0.iter().map(|(key, bytes)| (key.clone(), STANDARD.encode(bytes).into())).collect()
    }
}

impl<K: Into<String>, V: Into<Vec<u8>>> FromIterator<(K, V)> for Files {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(files: I) -> Self {
        Self(files.into_iter().map(|(key, bytes)| (key.into(), bytes.into())).collect())
    }
}

impl fmt::Debug for Files {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_set().entries(self.0.keys()).finish()
    }
}

/// A name becomes part of a URL, where a slash could lead to another namespace.
pub fn check_name(name: &str) -> Result<(), String> {
    let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-.".contains(&byte);
    let is_valid = (1..=253).contains(&name.len()) && name.bytes().all(allowed) && !name.starts_with(['.', '-']);
    if is_valid { Ok(()) } else { Err(format!("{:?} is not the name of a Secret", crate::clip(name, 80))) }
}

pub async fn read(client: &Client, namespace: &str, name: &str) -> Result<Option<DynamicObject>, ApiError> {
    let api = api::objects(client, namespace, &Kind::Secret.resource());
    call(format!("read Secret {name}"), api.get_opt(name)).await
}

/// Fails if somebody else has made one of that name since we looked.
pub async fn create(client: &Client, namespace: &str, manifest: Manifest) -> Result<(), ApiError> {
    let action = format!("create Secret {}", manifest.name);
    let secret = serde_json::from_value(manifest.body).map_err(|error| ApiError::new(&action, error))?;
    let params = PostParams { field_manager: Some(OPERATOR.to_owned()), ..PostParams::default() };
    call(action, api::objects(client, namespace, &Kind::Secret.resource()).create(&params, &secret)).await.map(drop)
}

/// Replaces the data of exactly the version that was read, and leaves its labels and annotations alone.
pub async fn update(
    client: &Client,
    namespace: &str,
    name: &str,
    (version, old): (&str, &Files),
    new: &Files,
) -> Result<(), ApiError> {
    let data: Map<_, _> = old.0.keys().map(|key| (key.clone(), Value::Null)).chain(new.encode()).collect();
    let patch = Patch::Merge(json!({"metadata": {"resourceVersion": version}, "data": data}));
    let params = PatchParams { field_manager: Some(OPERATOR.to_owned()), ..PatchParams::default() };
    let api = api::objects(client, namespace, &Kind::Secret.resource());
    call(format!("update Secret {name}"), api.patch(name, &params, &patch)).await.map(drop)
}
