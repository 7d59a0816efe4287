use std::mem::take;

use taffrail_access::Resource;
use taffrail_group::DescribeGroup;
use taffrail_metadata::Operation;
use taffrail_protocol::messages::describe_groups::{DescribeGroupsRequest, DescribeGroupsResponse};

use super::groups::{GROUP_OPERATIONS, once_each};
use super::guard::{amend, refuse_group};
use super::{Call, Guard, Screened, Serve};

impl Serve for DescribeGroupsRequest {
    fn screen(&mut self, _: &Guard, _: &Call) -> Screened<DescribeGroupsResponse> {
        amend(|response: &mut DescribeGroupsResponse, guard| {
            for group in &mut response.groups {
                guard.narrow(&mut group.authorized_operations, Resource::Group(&group.group_id));
                if let Err(code) = guard.check(Operation::Describe, Resource::Group(&group.group_id)) {
                    *group = refuse_group(DescribeGroup { group_id: take(&mut group.group_id) }, code);
                }
            }
        })
    }

    async fn serve(self, call: Call) -> DescribeGroupsResponse {
        let requests = once_each(self.groups, |id| id).into_iter().map(|group_id| DescribeGroup { group_id }).collect();
        let mut groups = call.ask_coordinators::<DescribeGroup>(requests).await;
        for group in groups.iter_mut().filter(|group| self.include_authorized_operations && group.error_code.is_ok()) {
            group.authorized_operations = GROUP_OPERATIONS;
        }
        DescribeGroupsResponse { groups, ..Default::default() }
    }
}
