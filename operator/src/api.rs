//! The API server, as the operator uses it: untyped, and with a deadline on every call (rule 13).

use std::time::Duration;

use kube::api::{ApiResource, DynamicObject};
use kube::{Api, Client};

use crate::crd::KafkaCluster;

const DEADLINE: Duration = Duration::from_secs(15);

/// Any object, of which the API server sends only the metadata.
pub type MetadataOnly = crate::lean::LeanMetadata;

#[derive(Debug, thiserror::Error)]
#[error("cannot {action}: {cause}")]
pub struct ApiError {
    action: String,
    cause: String,
    code: Option<u16>,
}

impl ApiError {
    pub fn new(action: impl Into<String>, cause: impl ToString) -> Self {
        Self { action: action.into(), cause: cause.to_string(), code: None }
    }

    pub fn race(action: impl Into<String>, cause: impl ToString) -> Self {
        Self { code: Some(409), ..Self::new(action, cause) }
    }

    /// Validation or admission will not have the object.
    pub fn is_refusal(&self) -> bool {
        matches!(self.code, Some(400 | 403 | 422))
    }

    /// Asking again would get the same answer.
    pub fn is_forbidden_or_absent(&self) -> bool {
        matches!(self.code, Some(403 | 404))
    }

    /// The object changed between our read and our write. Looking again is the whole cure.
    pub fn is_race(&self) -> bool {
        matches!(self.code, Some(404 | 409))
    }
}

/// `action` follows "cannot".
pub async fn call<T>(action: impl Into<String>, request: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
    match tokio::time::timeout(DEADLINE, request).await {
        Ok(Ok(answer)) => Ok(answer),
        Ok(Err(kube::Error::Api(status))) => {
            Err(ApiError { code: Some(status.code), ..ApiError::new(action, status.message) })
        }
        Ok(Err(error)) => Err(ApiError::new(action, error)),
        Err(_) => Err(ApiError::new(action, format!("the API server did not answer within {DEADLINE:?}"))),
    }
}

pub fn objects(client: &Client, namespace: &str, resource: &ApiResource) -> Api<DynamicObject> {
    Api::namespaced_with(client.clone(), namespace, resource)
}

pub fn cluster_resource() -> ApiResource {
    ApiResource::erase::<KafkaCluster>(&())
}
