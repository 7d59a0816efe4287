use taffrail_metadata::Operation;
use taffrail_protocol::messages::leave_group::{LeaveGroupRequest, LeaveGroupResponse};

use super::{Call, Guard, Screened, Serve};

impl Serve for LeaveGroupRequest {
    fn screen(&mut self, guard: &Guard, _: &Call) -> Screened<LeaveGroupResponse> {
        guard.require_group(Operation::Read, &self.group_id, self)
    }

    fn serve(self, call: Call) -> impl Future<Output = LeaveGroupResponse> + Send + 'static {
        call.ask_coordinator(self)
    }
}
