use taffrail_access::Resource;
use taffrail_metadata::Operation;
use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::list_config_resources::{
    ConfigResource, ListConfigResourcesRequest, ListConfigResourcesResponse,
};

use super::describe_configs::{BROKER_RESOURCE, GROUP_RESOURCE, TOPIC_RESOURCE};
use super::{Call, Guard, Screened, Serve};

/// Broker loggers and client metrics: Kafka has configs for these, and we have none to list.
const OTHER_RESOURCES: [i8; 2] = [8, 16];

impl Serve for ListConfigResourcesRequest {
    fn screen(&mut self, guard: &Guard, _: &Call) -> Screened<ListConfigResourcesResponse> {
        guard.require(Operation::DescribeConfigs, Resource::Cluster, |error_code| ListConfigResourcesResponse {
            error_code,
            ..Default::default()
        })
    }

    async fn serve(self, call: Call) -> ListConfigResourcesResponse {
        // Version 0 asks only for client metrics subscriptions, of which there are none.
        if call.version() == 0 {
            return ListConfigResourcesResponse::default();
        }
        let known = |kind: &i8| {
            [TOPIC_RESOURCE, BROKER_RESOURCE, GROUP_RESOURCE].contains(kind) || OTHER_RESOURCES.contains(kind)
        };
        if !self.resource_types.iter().all(known) {
            return ListConfigResourcesResponse { error_code: ErrorCode::UNSUPPORTED_VERSION, ..Default::default() };
        }
        let image = &call.broker().hosted().image;
        let topics = image.topic_ids.keys().map(|name| (TOPIC_RESOURCE, name.clone()));
        let brokers = image.unfenced_brokers().map(|(id, _)| (BROKER_RESOURCE, id.to_string()));
        let groups = image.group_configs.keys().map(|id| (GROUP_RESOURCE, id.clone()));
        let kinds: std::collections::BTreeSet<i8> = self.resource_types.into_iter().collect();
        let wanted = topics.chain(brokers).chain(groups).filter(|(kind, _)| kinds.is_empty() || kinds.contains(kind));
        let listed = wanted.map(|(resource_type, resource_name)| ConfigResource { resource_name, resource_type });
        ListConfigResourcesResponse { config_resources: listed.collect(), ..Default::default() }
    }
}
