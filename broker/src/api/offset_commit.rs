use taffrail_protocol::messages::offset_commit::{OffsetCommitRequest, OffsetCommitResponse};

use super::{Call, Serve};

impl Serve for OffsetCommitRequest {
    fn serve(self, call: Call) -> impl Future<Output = OffsetCommitResponse> + Send + 'static {
        call.ask_coordinator(self)
    }
}
