use taffrail_access::Resource;
use taffrail_metadata::Operation;
use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::list_groups::{ListGroupsRequest, ListGroupsResponse};

use super::guard::amend;
use super::{Call, Guard, Screened, Serve};
use crate::group;

impl Serve for ListGroupsRequest {
    fn screen(&mut self, guard: &Guard, _: &Call) -> Screened<ListGroupsResponse> {
        if guard.allows(Operation::Describe, Resource::Cluster) {
            return Screened::Pass;
        }
        amend(|response: &mut ListGroupsResponse, guard| {
            response.groups.retain(|group| guard.allows(Operation::Describe, Resource::Group(&group.group_id)));
        })
    }

    /// A partition that is still loading fails the whole list, which would otherwise look complete.
    async fn serve(self, call: Call) -> ListGroupsResponse {
        let broker = call.broker();
        let partitions: Vec<_> = group::led_partitions(&broker.hosted().image, broker.me.id).collect();
        let mut listed = ListGroupsResponse::default();
        for partition in partitions {
            let part = group::ask_partition(broker, partition, self.clone(), call.caller()).await;
            match part.error_code {
                ErrorCode::NONE | ErrorCode::NOT_COORDINATOR => listed.groups.extend(part.groups),
                _ => return part,
            }
        }
        listed
    }
}
