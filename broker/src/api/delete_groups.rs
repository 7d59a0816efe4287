use taffrail_group::DeleteGroup;
use taffrail_protocol::messages::delete_groups::{DeleteGroupsRequest, DeleteGroupsResponse};

use super::groups::once_each;
use super::{Call, Serve};

impl Serve for DeleteGroupsRequest {
    /// A commit that follows must not be deleted with the group.
    const HOLDS_BACK_WRITES: bool = true;

    async fn serve(self, call: Call) -> DeleteGroupsResponse {
        let requests =
            once_each(self.groups_names, |id| id).into_iter().map(|group_id| DeleteGroup { group_id }).collect();
        DeleteGroupsResponse { results: call.ask_coordinators::<DeleteGroup>(requests).await, ..Default::default() }
    }
}
