use taffrail_group::DescribeConsumerGroup;
use taffrail_protocol::messages::consumer_group_describe::{
    ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse,
};

use super::groups::{GROUP_OPERATIONS, once_each};
use super::{Call, Serve};

impl Serve for ConsumerGroupDescribeRequest {
    async fn serve(self, call: Call) -> ConsumerGroupDescribeResponse {
        let requests =
            once_each(self.group_ids, |id| id).into_iter().map(|group_id| DescribeConsumerGroup { group_id }).collect();
        let mut groups = call.ask_coordinators::<DescribeConsumerGroup>(requests).await;
        for group in groups.iter_mut().filter(|group| self.include_authorized_operations && group.error_code.is_ok()) {
            group.authorized_operations = GROUP_OPERATIONS;
        }
        ConsumerGroupDescribeResponse { groups, ..Default::default() }
    }
}
