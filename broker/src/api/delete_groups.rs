use taffrail_access::Resource;
use taffrail_group::DeleteGroup;
use taffrail_metadata::Operation;
use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::delete_groups::{DeleteGroupsRequest, DeleteGroupsResponse};

use super::groups::once_each;
use super::guard::{amend, refuse_group};
use super::{Call, Guard, Screened, Serve};

impl Serve for DeleteGroupsRequest {
    /// A commit that follows must not be deleted with the group.
    const HOLDS_BACK_WRITES: bool = true;

    fn screen(&mut self, guard: &Guard, _: &Call) -> Screened<DeleteGroupsResponse> {
        let is_denied = |id: &mut String| guard.check(Operation::Delete, Resource::Group(id)).is_err();
        let denied = once_each(self.groups_names.extract_if(.., is_denied).collect(), |id| id);
        let refuse = |group_id| refuse_group(DeleteGroup { group_id }, ErrorCode::GROUP_AUTHORIZATION_FAILED);
        amend(move |response: &mut DeleteGroupsResponse, _| response.results.extend(denied.into_iter().map(refuse)))
    }

    async fn serve(self, call: Call) -> DeleteGroupsResponse {
        let requests =
            once_each(self.groups_names, |id| id).into_iter().map(|group_id| DeleteGroup { group_id }).collect();
        DeleteGroupsResponse { results: call.ask_coordinators::<DeleteGroup>(requests).await, ..Default::default() }
    }
}
