use taffrail_metadata::Operation;
use taffrail_protocol::messages::offset_delete::{
    OffsetDeleteRequest, OffsetDeleteResponse, OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};

use super::guard::{TOPIC_DENIED, amend};
use super::{Call, Guard, Screened, Serve};

impl Serve for OffsetDeleteRequest {
    fn screen(&mut self, guard: &Guard, _: &Call) -> Screened<OffsetDeleteResponse> {
        if let refused @ Screened::Refuse(_) = guard.require_group(Operation::Delete, &self.group_id, self) {
            return refused;
        }
        let denied =
            guard.take_denied(Operation::Read, &mut self.topics, |topic| &topic.name).into_iter().map(|topic| {
                let partitions = topic.partitions.iter().map(|asked| OffsetDeleteResponsePartition {
                    partition_index: asked.partition_index,
                    error_code: TOPIC_DENIED,
                });
                OffsetDeleteResponseTopic { partitions: partitions.collect(), name: topic.name }
            });
        amend(|response: &mut OffsetDeleteResponse, _| response.topics.extend(denied))
    }

    fn serve(self, call: Call) -> impl Future<Output = OffsetDeleteResponse> + Send + 'static {
        call.ask_coordinator(self)
    }
}
