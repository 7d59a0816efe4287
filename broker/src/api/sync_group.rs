use taffrail_protocol::messages::sync_group::{SyncGroupRequest, SyncGroupResponse};

use super::{Call, Serve};

impl Serve for SyncGroupRequest {
    fn serve(self, call: Call) -> impl Future<Output = SyncGroupResponse> + Send + 'static {
        call.ask_coordinator(self)
    }
}
