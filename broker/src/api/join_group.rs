use taffrail_metadata::Operation;
use taffrail_protocol::messages::join_group::{JoinGroupRequest, JoinGroupResponse};

use super::{Call, Guard, Screened, Serve};

impl Serve for JoinGroupRequest {
    fn screen(&mut self, guard: &Guard, _: &Call) -> Screened<JoinGroupResponse> {
        guard.require_group(Operation::Read, &self.group_id, self)
    }

    fn serve(self, call: Call) -> impl Future<Output = JoinGroupResponse> + Send + 'static {
        call.ask_coordinator(self)
    }
}
