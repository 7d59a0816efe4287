use taffrail_metadata::Operation;
use taffrail_protocol::messages::heartbeat::{HeartbeatRequest, HeartbeatResponse};

use super::{Call, Guard, Screened, Serve};

impl Serve for HeartbeatRequest {
    fn screen(&mut self, guard: &Guard, _: &Call) -> Screened<HeartbeatResponse> {
        guard.require_group(Operation::Read, &self.group_id, self)
    }

    fn serve(self, call: Call) -> impl Future<Output = HeartbeatResponse> + Send + 'static {
        call.ask_coordinator(self)
    }
}
