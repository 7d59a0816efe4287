use taffrail_protocol::messages::offset_delete::{OffsetDeleteRequest, OffsetDeleteResponse};

use super::{Call, Serve};

impl Serve for OffsetDeleteRequest {
    fn serve(self, call: Call) -> impl Future<Output = OffsetDeleteResponse> + Send + 'static {
        call.ask_coordinator(self)
    }
}
