//! Between Kubernetes objects and the store's values.

use std::time::Duration;

use bytes::Bytes;
use k8s_openapi::api::coordination::v1::{Lease as KubeLease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use k8s_openapi::jiff::Timestamp;

use super::KafkaMetadata;
use crate::{Lease, StoreError, Version, Versioned};

const RENEWALS_ANNOTATION: &str = "taffrail.io/renewals";
const NOTE_ANNOTATION: &str = "taffrail.io/note";

/// A version is the object's whole metadata. An update sends it back, which makes the UID and the resourceVersion
/// its preconditions, and keeps the labels, annotations, finalizers and owners that others put there.
pub fn version_of(metadata: ObjectMeta) -> Version {
    // The API server keeps managed fields that an update leaves out.
    let metadata = ObjectMeta { managed_fields: None, ..metadata };
    Version(serde_json::to_string(&metadata).unwrap_or_default())
}

pub fn metadata_at(version: &Version) -> Result<ObjectMeta, StoreError> {
    let metadata = serde_json::from_str::<ObjectMeta>(&version.0).ok().filter(|meta| meta.resource_version.is_some());
    metadata.ok_or_else(|| StoreError::Failed("the expected version is not one of this store's".into()))
}

pub fn head_from(object: KafkaMetadata) -> Versioned<Bytes> {
    Versioned { version: version_of(object.metadata), value: object.spec.into_bytes() }
}

pub fn lease_from(object: &KubeLease) -> Lease {
    let annotation = |key| object.metadata.annotations.as_ref()?.get(key);
    let spec = object.spec.as_ref();
    let seconds = spec.and_then(|spec| spec.lease_duration_seconds?.try_into().ok());
    Lease {
        holder: spec.and_then(|spec| spec.holder_identity.clone()).filter(|holder| !holder.is_empty()),
        duration: Duration::from_secs(seconds.unwrap_or(0)),
        renewals: annotation(RENEWALS_ANNOTATION).and_then(|count| count.parse().ok()).unwrap_or(0),
        note: annotation(NOTE_ANNOTATION).cloned(),
    }
}

pub fn lease_object(mut metadata: ObjectMeta, lease: &Lease) -> KubeLease {
    let annotations = metadata.annotations.get_or_insert_default();
    annotations.insert(RENEWALS_ANNOTATION.to_owned(), lease.renewals.to_string());
    match &lease.note {
        Some(note) => annotations.insert(NOTE_ANNOTATION.to_owned(), note.clone()),
        None => annotations.remove(NOTE_ANNOTATION),
    };
    let seconds = lease.duration.as_millis().div_ceil(1000).try_into().unwrap_or(i32::MAX);
    let spec = LeaseSpec {
        holder_identity: lease.holder.clone(),
        lease_duration_seconds: (seconds > 0).then_some(seconds),
        // For people only: nothing reads it (rule 9).
        renew_time: Some(MicroTime(Timestamp::now())),
        ..LeaseSpec::default()
    };
    KubeLease { metadata, spec: Some(spec) }
}
