use taffrail_metadata::Operation;
use taffrail_protocol::messages::consumer_group_heartbeat::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse,
};

use super::guard::TOPIC_DENIED;
use super::{Call, Guard, Screened, Serve};

impl Serve for ConsumerGroupHeartbeatRequest {
    fn screen(&mut self, guard: &Guard, _: &Call) -> Screened<ConsumerGroupHeartbeatResponse> {
        let mut topics = self.subscribed_topic_names.iter().flatten();
        match guard.require_group(Operation::Read, &self.group_id, self) {
            Screened::Pass if topics.any(|topic| guard.denies_topic(Operation::Describe, topic)) => {
                Screened::Refuse(ConsumerGroupHeartbeatResponse { error_code: TOPIC_DENIED, ..Default::default() })
            }
            screened => screened,
        }
    }

    fn serve(self, call: Call) -> impl Future<Output = ConsumerGroupHeartbeatResponse> + Send + 'static {
        call.ask_coordinator(self)
    }
}
