use taffrail_access::Resource;
use taffrail_group::DescribeConsumerGroup;
use taffrail_metadata::Operation;
use taffrail_protocol::messages::consumer_group_describe::{
    ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse,
};

use super::groups::{GROUP_OPERATIONS, once_each};
use super::guard::{amend, refuse_group};
use super::{Call, Guard, Screened, Serve};

impl Serve for ConsumerGroupDescribeRequest {
    fn screen(&mut self, _: &Guard, _: &Call) -> Screened<ConsumerGroupDescribeResponse> {
        amend(|response: &mut ConsumerGroupDescribeResponse, guard| {
            for group in &mut response.groups {
                guard.narrow(&mut group.authorized_operations, Resource::Group(&group.group_id));
                let assignments =
                    group.members.iter().flat_map(|member| [&member.assignment, &member.target_assignment]);
                let topics =
                    assignments.flat_map(|own| &own.topic_partitions).map(|topic| Resource::Topic(&topic.topic_name));
                let denial = [Resource::Group(&group.group_id)]
                    .into_iter()
                    .chain(topics)
                    .find_map(|shown| guard.check(Operation::Describe, shown).err());
                if let Some(code) = denial {
                    *group = refuse_group(DescribeConsumerGroup { group_id: group.group_id.clone() }, code);
                }
            }
        })
    }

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
