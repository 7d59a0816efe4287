use taffrail_group::DescribeGroup;
use taffrail_protocol::messages::describe_groups::{DescribeGroupsRequest, DescribeGroupsResponse};

use super::groups::{GROUP_OPERATIONS, once_each};
use super::{Call, Serve};

impl Serve for DescribeGroupsRequest {
    async fn serve(self, call: Call) -> DescribeGroupsResponse {
        let requests = once_each(self.groups, |id| id).into_iter().map(|group_id| DescribeGroup { group_id }).collect();
        let mut groups = call.ask_coordinators::<DescribeGroup>(requests).await;
        for group in groups.iter_mut().filter(|group| self.include_authorized_operations && group.error_code.is_ok()) {
            group.authorized_operations = GROUP_OPERATIONS;
        }
        DescribeGroupsResponse { groups, ..Default::default() }
    }
}
