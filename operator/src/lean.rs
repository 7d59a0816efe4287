//! An object as a watch needs it: small, and readable whatever its author put into it.
//!
//! The API server stores free-form fields, and their `managedFields`, nested more deeply than serde_json will parse.
//! One such object would fail every list that holds it, and so stop the work on all its neighbours.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::Resource;
use kube::api::{ApiResource, ObjectMeta};
use kube::core::DynamicResourceScope;
use serde::de::{DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

const MAX_DEPTH: u8 = 8;

pub type LeanObject = Lean<false>;
/// The API server sends neither spec nor status.
pub type LeanMetadata = Lean<true>;

#[derive(Clone, Debug, Deserialize)]
pub struct Lean<const METADATA_ONLY: bool> {
    #[serde(deserialize_with = "identity")]
    pub metadata: ObjectMeta,
    /// Whatever lies deeper than [`MAX_DEPTH`] is left out.
    #[serde(default, deserialize_with = "shallow")]
    pub spec: Value,
    #[serde(default, deserialize_with = "shallow")]
    pub status: Value,
}

impl<const METADATA_ONLY: bool> Resource for Lean<METADATA_ONLY> {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn metadata_api() -> bool {
        METADATA_ONLY
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

fn identity<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ObjectMeta, D::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Identity {
        name: Option<String>,
        namespace: Option<String>,
        uid: Option<String>,
        resource_version: Option<String>,
        generation: Option<i64>,
        creation_timestamp: Option<Time>,
        deletion_timestamp: Option<Time>,
        labels: Option<BTreeMap<String, String>>,
    }
    let found = Identity::deserialize(deserializer)?;
    Ok(ObjectMeta {
        name: found.name,
        namespace: found.namespace,
        uid: found.uid,
        resource_version: found.resource_version,
        generation: found.generation,
        creation_timestamp: found.creation_timestamp,
        deletion_timestamp: found.deletion_timestamp,
        labels: found.labels,
        ..ObjectMeta::default()
    })
}

fn shallow<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Value, D::Error> {
    Levels(MAX_DEPTH).deserialize(deserializer)
}

/// Reads this many levels of a value. serde_json skips the rest without recursion.
#[derive(Clone, Copy)]
struct Levels(u8);

impl<'de> DeserializeSeed<'de> for Levels {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        match self.0 {
            0 => IgnoredAny::deserialize(deserializer).map(|_| Value::Null),
            levels => deserializer.deserialize_any(Levels(levels - 1)),
        }
    }
}

impl<'de> Visitor<'de> for Levels {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(self).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut map = Map::new();
        while let Some(key) = entries.next_key()? {
            map.insert(key, entries.next_value_seed(self)?);
        }
        Ok(map.into())
    }
}

#[cfg(test)]
mod tests {
    use kube::api::{DynamicObject, WatchEvent};
    use serde_json::json;

    use super::*;

    #[test]
    fn no_depth_makes_an_object_unreadable() {
        let deep = format!("{}1{}", r#"{"a":["#.repeat(500), "]}".repeat(500));
        let event = format!(
            r#"{{"type": "ADDED", "object": {{"metadata": {{"name": "n", "managedFields": [{{"fieldsV1": {deep}}}]}},
                "spec": {{"deep": {deep}, "plain": [1, -1, 0.5, "a\n", true, null, {{"b": []}}]}}}}}}"#
        );
        assert!(serde_json::from_str::<WatchEvent<DynamicObject>>(&event).is_err());
        let Ok(WatchEvent::<LeanObject>::Added(object)) = serde_json::from_str(&event) else { panic!("unreadable") };
        assert_eq!(object.metadata.name.as_deref(), Some("n"));
        assert_eq!(object.spec["plain"], json!([1, -1, 0.5, "a\n", true, null, {"b": []}]));
        assert!(object.spec["deep"].is_object());
    }
}
