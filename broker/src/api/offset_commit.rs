use taffrail_metadata::Operation;
use taffrail_protocol::messages::offset_commit::{OffsetCommitRequest, OffsetCommitResponse};

use super::guard::{TOPIC_DENIED, amend, refuse_group};
use super::{Call, Guard, Screened, Serve};

impl Serve for OffsetCommitRequest {
    fn screen(&mut self, guard: &Guard, _: &Call) -> Screened<OffsetCommitResponse> {
        if let refused @ Screened::Refuse(_) = guard.require_group(Operation::Read, &self.group_id, self) {
            return refused;
        }
        let topics = guard.take_denied(Operation::Read, &mut self.topics, |topic| &topic.name);
        let denied = refuse_group(Self { topics, ..Default::default() }, TOPIC_DENIED);
        amend(|response: &mut OffsetCommitResponse, _| response.topics.extend(denied.topics))
    }

    fn serve(self, call: Call) -> impl Future<Output = OffsetCommitResponse> + Send + 'static {
        call.ask_coordinator(self)
    }
}
