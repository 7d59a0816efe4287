use taffrail_protocol::messages::leave_group::{LeaveGroupRequest, LeaveGroupResponse};

use super::{Call, Serve};

impl Serve for LeaveGroupRequest {
    fn serve(self, call: Call) -> impl Future<Output = LeaveGroupResponse> + Send + 'static {
        call.ask_coordinator(self)
    }
}
