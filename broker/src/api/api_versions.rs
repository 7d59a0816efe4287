use futures::FutureExt;
use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::api_versions::{ApiVersion, ApiVersionsRequest, ApiVersionsResponse};

use super::{APIS, Call, Pending, Serve, encode};

fn response(error_code: ErrorCode) -> ApiVersionsResponse {
    let mut api_keys: Vec<ApiVersion> = APIS
        .iter()
        .map(|api| ApiVersion {
            api_key: api.key,
            min_version: *api.versions.start(),
            max_version: *api.versions.end(),
        })
        .collect();
    api_keys.sort_by_key(|api| api.api_key);
    ApiVersionsResponse { error_code, api_keys, ..Default::default() }
}

/// A client newer than we are gets our ranges in the oldest layout, and asks again.
pub(super) fn refuse(correlation_id: i32) -> Pending {
    let chunks = encode::<ApiVersionsRequest>(correlation_id, 0, &response(ErrorCode::UNSUPPORTED_VERSION), Vec::new());
    std::future::ready(Ok(chunks)).boxed()
}

impl Serve for ApiVersionsRequest {
    async fn serve(self, _: Call) -> ApiVersionsResponse {
        response(ErrorCode::NONE)
    }
}
