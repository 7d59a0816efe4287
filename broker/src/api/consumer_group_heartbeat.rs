use taffrail_protocol::messages::consumer_group_heartbeat::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse,
};

use super::{Call, Serve};

impl Serve for ConsumerGroupHeartbeatRequest {
    fn serve(self, call: Call) -> impl Future<Output = ConsumerGroupHeartbeatResponse> + Send + 'static {
        call.ask_coordinator(self)
    }
}
