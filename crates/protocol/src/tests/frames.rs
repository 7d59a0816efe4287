//! What the codec promises beyond the layout of each message.

use bytes::Bytes;

use super::{hex, received};
use crate::messages::api_versions::{ApiVersion, ApiVersionsRequest, ApiVersionsResponse};
use crate::messages::consumer_protocol::ConsumerProtocolSubscription;
use crate::messages::delete_topics::{DeletableTopicResult, DeleteTopicsResponse};
use crate::messages::fetch::{FetchRequest, FetchResponse, FetchableTopicResponse, PartitionData};
use crate::messages::join_group::JoinGroupResponse;
use crate::messages::metadata::{MetadataRequest, MetadataRequestTopic, MetadataResponse, MetadataResponseTopic};
use crate::messages::offset_fetch::OffsetFetchRequest;
use crate::*;

messages! {
    struct Outer [0..=1, flexible 1..] {
        first: Bytes,
        inner: Inner [1.., tag 5],
    }

    struct Inner {
        large: Bytes,
        note: String [1.., tag 200],
    }
}

fn fetched(sets: impl IntoIterator<Item = RecordSet>) -> FetchResponse {
    let partitions = sets.into_iter().map(|set| PartitionData { records: Some(set), ..Default::default() }).collect();
    FetchResponse { responses: vec![FetchableTopicResponse { partitions, ..Default::default() }], ..Default::default() }
}

#[test]
fn external_records_leave_gaps_of_their_size() {
    let files = [Bytes::from(vec![1; 300]), Bytes::new(), Bytes::from(vec![2; 70_000])];
    let external =
        fetched(files.iter().enumerate().map(|(token, file)| RecordSet::External { len: file.len(), token }));
    for version in FetchRequest::VERSIONS {
        let frame = encode_response::<FetchRequest>(1, version, &external);
        assert!(frame.parts().iter().all(|part| !part.is_empty()));
        assert_eq!(frame.clone().into_bytes(), None);
        let len = frame.len();
        let sent = frame.into_parts().into_iter().map(|part| match part {
            Part::Bytes(bytes) => bytes,
            Part::External { len, token } => files[token].slice(..len),
        });
        let sent = sent.collect::<Vec<_>>().concat();
        let inline = encode_response::<FetchRequest>(1, version, &fetched(files.clone().map(RecordSet::Bytes)));
        assert_eq!(sent.len(), len);
        assert_eq!(sent, inline.into_bytes().unwrap());
    }
}

#[test]
fn records_are_not_copied_in_either_direction() {
    let records = Bytes::from(vec![7; 100_000]);
    let frame = encode_response::<FetchRequest>(1, 12, &fetched([records.clone().into()]));
    assert!(matches!(&frame.parts()[1], Part::Bytes(part) if part.as_ptr_range() == records.as_ptr_range()));

    let frame = received(frame);
    let (_, mut response) = decode_response::<FetchRequest>(frame.clone(), 12).unwrap();
    let decoded = response.responses[0].partitions[0].records.take().unwrap().into_bytes().unwrap();
    assert_eq!(decoded, records);
    assert!(frame.as_ptr_range().contains(&decoded.as_ptr()));
}

#[test]
fn a_fetch_with_nothing_to_return_has_empty_records_not_null() {
    let response = fetched([PartitionData::default().records.unwrap()]);
    assert!(response.encode(11).ends_with(&hex("ffffffff 00000000")));
}

#[test]
fn a_frame_of_2_gib_gets_a_length_that_readers_refuse() {
    let frame = encode_response::<FetchRequest>(1, 12, &fetched([RecordSet::External { len: 1 << 32, token: 0 }]));
    assert!(matches!(&frame.parts()[0], Part::Bytes(start) if start.starts_with(&[0xff; 4])));
}

#[test]
fn tagged_fields_nest_and_hold_large_values() {
    let inner = Inner { large: vec![2; 20_000].into(), note: "n".repeat(200) };
    let outer = Outer { first: vec![1; 5_000].into(), inner };
    assert_eq!(Outer::decode(outer.encode(1), 1), Ok(outer.clone()));
    assert_eq!(Outer::decode(outer.encode(0), 0), Ok(Outer { inner: Inner::default(), ..outer }));
    assert_eq!(Outer::default().encode(1), hex("01 00"));
}

#[test]
fn unknown_tags_are_skipped() {
    let outer = Outer::decode(hex("01  03  01 02 aaaa  05 03 02bb00  09 00"), 1).unwrap();
    assert_eq!(outer.inner.large, hex("bb"));
}

#[test]
fn a_tagged_field_cannot_read_past_its_size() {
    let error = Outer::decode(hex("01  01  05 01 02bb00"), 1).unwrap_err();
    assert_eq!(error.to_string(), "malformed message at Inner.large: the bytes end too soon");
}

#[test]
fn a_fetch_names_its_cluster_from_v12() {
    let request = FetchRequest { cluster_id: Some("c".into()), ..Default::default() };
    assert!(request.encode(12).ends_with(&hex("01 00 02 0263")));
}

#[test]
fn none_is_written_as_empty_until_a_version_allows_null() {
    fn check<M: Message>(first_nullable: i16, null: M, empty: M) {
        assert_eq!(null.encode(first_nullable - 1), empty.encode(first_nullable - 1), "{}", M::TYPE_NAME);
        assert_eq!(M::decode(null.encode(first_nullable), first_nullable), Ok(null));
    }
    check(1, MetadataRequest { topics: None, ..Default::default() }, Default::default());
    check(2, OffsetFetchRequest { topics: None, ..Default::default() }, Default::default());
    check(7, JoinGroupResponse { protocol_name: None, ..Default::default() }, Default::default());
    let [null, empty] = [None, Some(String::new())].map(|name| {
        let asked = Some(vec![MetadataRequestTopic { name: name.clone(), ..Default::default() }]);
        let topics = vec![MetadataResponseTopic { name: name.clone(), ..Default::default() }];
        let responses = vec![DeletableTopicResult { name, ..Default::default() }];
        (
            MetadataRequest { topics: asked, ..Default::default() },
            MetadataResponse { topics, ..Default::default() },
            DeleteTopicsResponse { responses, ..Default::default() },
        )
    });
    check(10, null.0, empty.0);
    check(12, null.1, empty.1);
    check(6, null.2, empty.2);
}

#[test]
fn an_overlong_string_is_cut_at_a_character() {
    let response = MetadataResponse { cluster_id: Some("é".repeat(40_000)), controller_id: 3, ..Default::default() };
    for version in [8, 9] {
        let decoded = MetadataResponse::decode(response.encode(version), version).unwrap();
        assert_eq!((decoded.cluster_id, decoded.controller_id), (Some("é".repeat(MAX_STRING_BYTES / 2)), 3));
    }
}

#[test]
fn a_client_id_need_not_be_utf8() {
    let (header, _) = decode_request::<ApiVersionsRequest>(hex("0012 0000 00000001 0002 61e9")).unwrap();
    assert_eq!(header.client_id.as_deref(), Some("a\u{fffd}"));
}

#[test]
fn bytes_after_a_request_are_ignored() {
    // librdkafka asks for all topics with a four-byte count where a one-byte varint belongs.
    let (_, request) = decode_request::<MetadataRequest>(hex("0003 000c 00000001 ffff 00  00000000 00 00 00")).unwrap();
    assert_eq!(request.topics, None);
}

#[test]
fn an_api_versions_request_that_is_too_new_can_be_refused_in_v0() {
    let frame = hex("0012 007f 00000005 ffff 00 ffffff");
    assert_eq!(RequestHeader::peek(&frame), Ok((18, 127, 5)));
    let unsupported = DecodeError::UnsupportedVersion { message: "ApiVersionsRequest", version: 127 };
    assert_eq!(decode_request::<ApiVersionsRequest>(frame), Err(unsupported));

    let api_keys = vec![ApiVersion { api_key: 18, min_version: 0, max_version: 4 }];
    let refusal = ApiVersionsResponse { error_code: ErrorCode::UNSUPPORTED_VERSION, api_keys, ..Default::default() };
    let frame = received(encode_response::<ApiVersionsRequest>(5, 0, &refusal));
    assert_eq!(frame, hex("00000005 0023 00000001 0012 0000 0004"));
    assert_eq!(decode_response::<ApiVersionsRequest>(frame, 4), Ok((5, refusal)));
}

#[test]
fn a_request_of_another_api_is_refused() {
    let error = decode_request::<MetadataRequest>(hex("0012 0000 00000001 ffff 00000000"));
    assert_eq!(error, Err(DecodeError::WrongApi { expected: "Metadata", api_key: 18 }));
}

#[test]
fn a_newer_subscription_is_read_as_our_newest() {
    let subscription = ConsumerProtocolSubscription { rack_id: Some("r".into()), ..Default::default() };
    let v3 = subscription.encode_versioned(3);
    assert_eq!(v3, [hex("0003"), subscription.encode(3)].concat());
    let v9 = [&[0, 9], &v3[2..], b"later fields"].concat();
    assert_eq!(ConsumerProtocolSubscription::decode_versioned(v9.into()), Ok((9, subscription)));
    assert!(ConsumerProtocolSubscription::decode_versioned(hex("ffff 00000000 ffffffff")).is_err());
}
