use taffrail_access::Resource;
use taffrail_metadata::BrokerState;
use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::describe_cluster::{
    DescribeClusterBroker, DescribeClusterRequest, DescribeClusterResponse,
};

use super::guard::amend;
use super::lookup::{CLUSTER_OPERATIONS, admin_broker, node};
use super::{Call, Guard, Screened, Serve};

const BROKER_ENDPOINTS: i8 = 1;
const CONTROLLER_ENDPOINTS: i8 = 2;

impl Serve for DescribeClusterRequest {
    /// Anybody may know the brokers.
    fn screen(&mut self, _: &Guard, _: &Call) -> Screened<DescribeClusterResponse> {
        amend(|response: &mut DescribeClusterResponse, guard| {
            guard.narrow(&mut response.cluster_authorized_operations, Resource::Cluster)
        })
    }

    async fn serve(self, call: Call) -> DescribeClusterResponse {
        if self.endpoint_type != BROKER_ENDPOINTS {
            let error_code = match self.endpoint_type {
                CONTROLLER_ENDPOINTS => ErrorCode::MISMATCHED_ENDPOINT_TYPE,
                _ => ErrorCode::UNSUPPORTED_ENDPOINT_TYPE,
            };
            let error_message = Some("there are only broker endpoints".to_owned());
            return DescribeClusterResponse { error_code, error_message, ..Default::default() };
        }
        let (image, listener) = (&call.broker().hosted().image, &call.client.listener.name);
        let brokers = image.brokers.iter().filter_map(|(id, broker)| {
            let is_fenced = broker.state == BrokerState::Fenced;
            let node = node(image, listener, *id).filter(|_| self.include_fenced_brokers || !is_fenced)?;
            Some(DescribeClusterBroker {
                broker_id: node.id,
                host: node.host,
                port: node.port,
                rack: node.rack,
                is_fenced,
            })
        });
        DescribeClusterResponse {
            cluster_id: image.cluster_id_text(),
            controller_id: admin_broker(image, listener),
            brokers: brokers.collect(),
            cluster_authorized_operations: match self.include_cluster_authorized_operations {
                true => CLUSTER_OPERATIONS,
                false => i32::MIN,
            },
            ..Default::default()
        }
    }
}
