use taffrail_metadata::Operation;
use taffrail_protocol::messages::sync_group::{SyncGroupRequest, SyncGroupResponse};

use super::{Call, Guard, Screened, Serve};

impl Serve for SyncGroupRequest {
    fn screen(&mut self, guard: &Guard, _: &Call) -> Screened<SyncGroupResponse> {
        guard.require_group(Operation::Read, &self.group_id, self)
    }

    fn serve(self, call: Call) -> impl Future<Output = SyncGroupResponse> + Send + 'static {
        call.ask_coordinator(self)
    }
}
