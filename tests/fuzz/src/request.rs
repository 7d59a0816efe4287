//! The input is a request frame without its length. What decodes must encode to something that decodes the same.

use bytes::Bytes;
use taffrail_protocol::messages::create_topics::{CreatableTopic, CreateTopicsRequest};
use taffrail_protocol::messages::fetch::{FetchPartition, FetchRequest, FetchTopic};
use taffrail_protocol::messages::produce::{PartitionProduceData, ProduceRequest, TopicProduceData};
use taffrail_protocol::messages::{ApiVisitor, visit_apis};
use taffrail_protocol::{Request, decode_request, encode_request};

/// One byte, so that the fuzzer soon finds it for the other requests too.
const TOPIC: &str = "t";

fn encoded<R: Request>(version: i16, request: &R) -> Bytes {
    encode_request(1, version, None, request).into_bytes().unwrap().slice(4..)
}

struct Seeds(Vec<Vec<u8>>);

impl Seeds {
    fn add<R: Request>(&mut self, request: &R) {
        self.0.extend(R::VERSIONS.map(|version| encoded(version, request).to_vec()));
    }
}

impl ApiVisitor for Seeds {
    fn visit<R: Request>(&mut self) {
        self.add(&R::default());
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Seeds(Vec::new());
    let topic = CreatableTopic { name: TOPIC.into(), num_partitions: 1, replication_factor: 1, ..Default::default() };
    seeds.add(&CreateTopicsRequest { topics: vec![topic], ..Default::default() });
    let records = Some(Bytes::from(crate::batch::seeds().remove(0)).into());
    let partition_data = vec![PartitionProduceData { index: 0, records }];
    let topic_data = vec![TopicProduceData { name: TOPIC.into(), partition_data, ..Default::default() }];
    seeds.add(&ProduceRequest { acks: -1, topic_data, ..Default::default() });
    let partitions = vec![FetchPartition { partition_max_bytes: 1000, ..Default::default() }];
    let topics = vec![FetchTopic { topic: TOPIC.into(), partitions, ..Default::default() }];
    seeds.add(&FetchRequest { topics, ..Default::default() });
    visit_apis(&mut seeds);
    seeds.0
}

struct Decode {
    frame: Bytes,
    is_valid: bool,
}

impl ApiVisitor for Decode {
    fn visit<R: Request>(&mut self) {
        if self.frame.starts_with(&R::KEY.to_be_bytes())
            && let Ok((header, request)) = decode_request::<R>(self.frame.clone())
        {
            // Bytes are compared, since a request may hold a NaN.
            let first = encoded(header.api_version, &request);
            let (_, again) = decode_request::<R>(first.clone()).unwrap();
            assert_eq!(encoded(header.api_version, &again), first);
            self.is_valid = true;
        }
    }
}

pub fn run(input: &[u8]) -> bool {
    let mut decode = Decode { frame: Bytes::copy_from_slice(input), is_valid: false };
    visit_apis(&mut decode);
    decode.is_valid
}
