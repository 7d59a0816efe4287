use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::list_groups::{ListGroupsRequest, ListGroupsResponse};

use super::{Call, Serve};
use crate::group;

impl Serve for ListGroupsRequest {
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
