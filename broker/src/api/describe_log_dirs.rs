use std::collections::{BTreeMap, BTreeSet};

use taffrail_access::Resource;
use taffrail_metadata::Operation;
use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::describe_log_dirs::{
    DescribeLogDirsPartition, DescribeLogDirsRequest, DescribeLogDirsResponse, DescribeLogDirsResult,
    DescribeLogDirsTopic,
};

use super::{Call, Guard, Screened, Serve};

impl Serve for DescribeLogDirsRequest {
    fn screen(&mut self, guard: &Guard, _: &Call) -> Screened<DescribeLogDirsResponse> {
        guard.require(Operation::Describe, Resource::Cluster, |error_code| DescribeLogDirsResponse {
            error_code,
            ..Default::default()
        })
    }

    async fn serve(self, call: Call) -> DescribeLogDirsResponse {
        let hosted = call.broker().hosted();
        let asked = self.topics.map(|topics| {
            let mut asked: BTreeMap<String, BTreeSet<i32>> = BTreeMap::new();
            topics.into_iter().for_each(|topic| asked.entry(topic.topic).or_default().extend(topic.partitions));
            asked
        });
        let wanted =
            |name: &String, index| asked.as_ref().is_none_or(|a| a.get(name).is_some_and(|p| p.contains(&index)));
        let topics = hosted.image.topic_ids.iter().filter_map(|(name, id)| {
            let views = (0..).zip(&hosted.topics.get(id)?.views).filter(|(index, _)| wanted(name, *index));
            let describe = views.filter_map(|(partition_index, view)| {
                let partition_size = view.as_ref()?.reader.size_bytes() as i64;
                Some(DescribeLogDirsPartition { partition_index, partition_size, ..Default::default() })
            });
            Some(DescribeLogDirsTopic { name: name.clone(), partitions: describe.collect() })
        });
        let path = call.broker().data_path.clone();
        let mut result = DescribeLogDirsResult {
            log_dir: path.to_string_lossy().into_owned(),
            topics: topics.filter(|topic| !topic.partitions.is_empty()).collect(),
            ..Default::default()
        };
        match tokio::task::spawn_blocking(move || rustix::fs::statvfs(&path)).await {
            Ok(Ok(disk)) => {
                result.total_bytes = disk.f_blocks.saturating_mul(disk.f_frsize) as i64;
                result.usable_bytes = disk.f_bavail.saturating_mul(disk.f_frsize) as i64;
            }
            _ => result.error_code = ErrorCode::KAFKA_STORAGE_ERROR,
        }
        DescribeLogDirsResponse { results: vec![result], ..Default::default() }
    }
}
