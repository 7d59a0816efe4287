use taffrail_protocol::messages::heartbeat::{HeartbeatRequest, HeartbeatResponse};

use super::{Call, Serve};

impl Serve for HeartbeatRequest {
    fn serve(self, call: Call) -> impl Future<Output = HeartbeatResponse> + Send + 'static {
        call.ask_coordinator(self)
    }
}
