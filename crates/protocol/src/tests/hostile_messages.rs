//! Malformed messages get an error, in bounded memory.

use bytes::Bytes;
use fastrand::Rng;

use super::allocation::measure;
use super::random::{Random, mutate};
use super::{hex, received};
use crate::messages::describe_groups::DescribeGroupsRequest;
use crate::messages::metadata::MetadataRequest;
use crate::messages::produce::{PartitionProduceData, ProduceRequest, TopicProduceData};
use crate::messages::test_apis;
use crate::*;

pub fn mutate_api<R: Request<Response: Random> + Random>() {
    fn damage(case: &str, rng: &mut Rng, frame: Bytes, decodes: &dyn Fn(Bytes) -> bool) {
        assert!(decodes(frame.clone()), "{case}");
        for len in (0..frame.len()).rev().step_by(frame.len() / 32 + 1) {
            assert!(!decodes(frame.slice(..len)), "{case}, cut to {len} bytes");
        }
        for _ in 0..100 {
            let mutant = Bytes::from(mutate(rng, &frame));
            let (_, usage) = measure(|| decodes(mutant.clone()));
            assert!(usage.peak_bytes < 64 << 10, "{case}: {usage:?} for {mutant:?}");
        }
    }
    let rng = &mut Rng::with_seed(R::KEY as u64);
    for version in R::VERSIONS {
        let case = format!("{} v{version}", R::NAME);
        let request = received(encode_request(1, version, Some("c"), &R::random(rng, version)));
        damage(&case, rng, request, &|frame| decode_request::<R>(frame).is_ok());
        let response = received(encode_response::<R>(1, version, &R::Response::random(rng, version)));
        damage(&case, rng, response, &|frame| decode_response::<R>(frame, version).is_ok());
    }
}

#[test]
fn damaged_frames_never_panic_and_cut_ones_never_decode() {
    test_apis().iter().for_each(|api| (api.mutate)());
}

#[track_caller]
fn refused<M: Message>(version: i16, bytes: Bytes, field: &'static str, fault: Fault) {
    let (result, usage) = measure(|| M::decode(bytes.clone(), version));
    assert_eq!(result, Err(DecodeError::Malformed { field, fault }));
    assert!(usage.peak_bytes < 4 << 10, "{usage:?}");
}

#[test]
fn absurd_lengths_are_refused_without_allocating_for_them() {
    let topics = "MetadataRequest.topics";
    refused::<MetadataRequest>(1, hex("7fffffff"), topics, Fault::Truncated);
    refused::<MetadataRequest>(9, hex("ffffffff0f"), topics, Fault::Truncated);
    refused::<MetadataRequest>(9, hex("ffffffff1f"), topics, Fault::Varint);
    refused::<MetadataRequest>(9, hex("808080808000"), topics, Fault::Varint);
    refused::<MetadataRequest>(0, hex("ffffffff"), topics, Fault::Null);

    let name = "MetadataRequestTopic.name";
    refused::<MetadataRequest>(1, hex("00000001 7fff 61"), name, Fault::Truncated);
    refused::<MetadataRequest>(1, hex("00000001 8000"), name, Fault::Null);
    refused::<MetadataRequest>(
        9,
        [hex("02 818002"), vec![b'a'; 40_000].into()].concat().into(),
        name,
        Fault::StringTooLong,
    );
    // The count is plausible, but the first element is not.
    refused::<MetadataRequest>(1, [hex("00010000"), vec![0xff; 1 << 17].into()].concat().into(), name, Fault::Null);

    let produce = hex("ffff 0001 00000000 00000001 0000 00000001 00000000 7fffffff aa");
    refused::<ProduceRequest>(3, produce, "PartitionProduceData.records", Fault::Truncated);
    let last = "DescribeGroupsRequest.include_authorized_operations";
    refused::<DescribeGroupsRequest>(5, hex("01 00 ffffffff0f 00 00"), last, Fault::Truncated);
    refused::<DescribeGroupsRequest>(5, hex("01 00 01 00 ffffffff0f"), last, Fault::Truncated);
    assert!(RequestHeader::peek(&[0; 7]).is_err());
}

#[test]
fn all_arrays_of_a_request_share_one_budget() {
    let decode = |partitions| {
        let topic = TopicProduceData {
            partition_data: vec![PartitionProduceData::default(); partitions],
            ..Default::default()
        };
        let request = ProduceRequest { topic_data: vec![topic; 2], ..Default::default() };
        decode_request::<ProduceRequest>(received(encode_request(1, 9, None, &request))).map(|_| ())
    };
    assert_eq!(decode(MAX_REQUEST_ELEMENTS / 2 - 1), Ok(()));
    let field = "TopicProduceData.partition_data";
    assert_eq!(decode(MAX_REQUEST_ELEMENTS / 2), Err(DecodeError::Malformed { field, fault: Fault::TooManyElements }));
}

#[test]
fn request_elements_are_as_small_as_the_budget_assumes() {
    for api in test_apis() {
        assert!(api.largest_request_element_bytes <= 128, "{}: {}", api.name, api.largest_request_element_bytes);
    }
}
