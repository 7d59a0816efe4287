use taffrail_protocol::messages::join_group::{JoinGroupRequest, JoinGroupResponse};

use super::{Call, Serve};

impl Serve for JoinGroupRequest {
    fn serve(self, call: Call) -> impl Future<Output = JoinGroupResponse> + Send + 'static {
        call.ask_coordinator(self)
    }
}
