use futures::FutureExt;
use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::api_versions::{
    ApiVersion, ApiVersionsRequest, ApiVersionsResponse, FinalizedFeatureKey, SupportedFeatureKey,
};

use super::transactions::FEATURE;
use super::{APIS, Call, Guard, Pending, Screened, Serve, encode};

/// Older clients fail on a supported range that begins at 0, so Kafka leaves such features out for them.
const FIRST_LEVEL_0_VERSION: i16 = 4;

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
    fn screen(&mut self, _: &Guard, _: &Call) -> Screened<ApiVersionsResponse> {
        Screened::Pass
    }

    async fn serve(self, call: Call) -> ApiVersionsResponse {
        let (name, level) = FEATURE;
        let supported = SupportedFeatureKey { name: name.into(), min_version: 0, max_version: level };
        ApiVersionsResponse {
            supported_features: (call.version() >= FIRST_LEVEL_0_VERSION).then_some(supported).into_iter().collect(),
            finalized_features_epoch: call.broker().hosted().image.sequence as i64,
            finalized_features: vec![FinalizedFeatureKey {
                name: name.into(),
                max_version_level: level,
                min_version_level: level,
            }],
            ..response(ErrorCode::NONE)
        }
    }
}
