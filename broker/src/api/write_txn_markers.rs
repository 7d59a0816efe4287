//! Coordinators send their markers on peer sessions. A client can only abort a transaction that hangs (KIP-664).

use taffrail_protocol::ErrorCode;
use taffrail_protocol::batch::{Marker, Verdict};
use taffrail_protocol::messages::write_txn_markers::{
    WritableTxnMarker, WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
    WriteTxnMarkersRequest, WriteTxnMarkersResponse,
};

use super::lookup::partition_named;
use super::{Call, Serve};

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
    let topics = topics.iter().map(|topic| {
        let partitions = topic.partition_indexes.iter().map(|&partition_index| {
            let failure = find(&topic.name, partition_index).err();
            let error_code =
                failure.or_else(|| Some(outcomes.next()?.error)).unwrap_or(ErrorCode::UNKNOWN_SERVER_ERROR);
            WritableTxnMarkerPartitionResult { partition_index, error_code }
        });
        WritableTxnMarkerTopicResult { name: topic.name.clone(), partitions: partitions.collect() }
    });
    WritableTxnMarkerResult { producer_id, topics: topics.collect() }
}

impl Serve for WriteTxnMarkersRequest {
    async fn serve(self, call: Call) -> WriteTxnMarkersResponse {
        let mut markers = Vec::new();
        for asked in self.markers {
            markers.push(abort(asked, &call).await);
        }
        WriteTxnMarkersResponse { markers }
    }
}
