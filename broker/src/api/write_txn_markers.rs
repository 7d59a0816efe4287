//! Coordinators send their markers on peer sessions. A client can only abort a transaction that hangs (KIP-664).

use taffrail_access::Resource;
use taffrail_metadata::Operation;
use taffrail_protocol::ErrorCode;
use taffrail_protocol::batch::{Marker, Verdict};
use taffrail_protocol::messages::write_txn_markers::{
    WritableTxnMarker, WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopic,
    WritableTxnMarkerTopicResult, WriteTxnMarkersRequest, WriteTxnMarkersResponse,
};

use super::lookup::partition_named;
use super::{Call, Guard, Screened, Serve};

async fn abort(asked: WritableTxnMarker, call: &Call) -> WritableTxnMarkerResult {
    let WritableTxnMarker { producer_id, producer_epoch, transaction_result, coordinator_epoch, topics } = asked;
    let marker = Marker {
        producer_id,
        producer_epoch,
        coordinator_epoch,
        verdict: Verdict::of(transaction_result),
        extent: None,
    };
    let image = call.broker().hosted().image.clone();
    let find = |topic: &str, index| match marker.verdict {
        Verdict::Abort => partition_named(&image, topic, index),
        Verdict::Commit => Err(ErrorCode::CLUSTER_AUTHORIZATION_FAILED),
    };
    let found =
        topics.iter().flat_map(|topic| topic.partition_indexes.iter().flat_map(|index| find(&topic.name, *index)));
    let mut outcomes = call.broker().engine.abort(marker, found.collect()).await.into_iter();
    let outcome = |topic: &str, index| {
        find(topic, index).err().or_else(|| Some(outcomes.next()?.error)).unwrap_or(ErrorCode::UNKNOWN_SERVER_ERROR)
    };
    WritableTxnMarkerResult { producer_id, topics: answer(&topics, outcome) }
}

fn answer(
    topics: &[WritableTxnMarkerTopic],
    mut outcome: impl FnMut(&str, i32) -> ErrorCode,
) -> Vec<WritableTxnMarkerTopicResult> {
    let topics = topics.iter().map(|topic| {
        let partitions = topic.partition_indexes.iter().map(|&partition_index| WritableTxnMarkerPartitionResult {
            partition_index,
            error_code: outcome(&topic.name, partition_index),
        });
        WritableTxnMarkerTopicResult { name: topic.name.clone(), partitions: partitions.collect() }
    });
    topics.collect()
}

impl Serve for WriteTxnMarkersRequest {
    fn screen(&mut self, guard: &Guard, _: &Call) -> Screened<WriteTxnMarkersResponse> {
        if guard.allows(Operation::ClusterAction, Resource::Cluster) {
            return Screened::Pass;
        }
        guard.require(Operation::Alter, Resource::Cluster, |error_code| {
            let markers = self.markers.iter().map(|asked| WritableTxnMarkerResult {
                producer_id: asked.producer_id,
                topics: answer(&asked.topics, |_, _| error_code),
            });
            WriteTxnMarkersResponse { markers: markers.collect() }
        })
    }

    async fn serve(self, call: Call) -> WriteTxnMarkersResponse {
        let mut markers = Vec::new();
        for asked in self.markers {
            markers.push(abort(asked, &call).await);
        }
        WriteTxnMarkersResponse { markers }
    }
}
