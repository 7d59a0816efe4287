//! Every version of every message, against the oracle.

use std::fmt::Debug;
use std::ops::RangeInclusive;

use bytes::{Bytes, BytesMut};
use fastrand::Rng;
use kafka_protocol::messages as theirs;
use kafka_protocol::protocol::{self as oracle, Decodable, Encodable, HeaderVersion};

use super::random::Random;
use super::{hostile_messages, received, versions};
use crate::messages::consumer_protocol::{ConsumerProtocolAssignment, ConsumerProtocolSubscription};
use crate::messages::{api_name, test_apis};
use crate::{ErrorCode, Message, Request, decode_request, decode_response, encode_request, encode_response};

const SEEDS: u64 = 24;

/// The checks of one API, with its types erased.
pub struct Api {
    pub name: &'static str,
    key: i16,
    versions: RangeInclusive<i16>,
    oracle_versions: RangeInclusive<i16>,
    compare_bodies: fn(),
    compare_headers: fn(),
    pub mutate: fn(),
    pub largest_request_element_bytes: usize,
}

impl Api {
    pub fn new<R, O>() -> Self
    where
        R: Request<Response: Random> + Random,
        O: oracle::Request<Response: Debug + Default> + Debug + Default,
    {
        assert_eq!(R::KEY, O::KEY);
        assert_eq!(versions::<R>(), versions::<R::Response>());
        assert_eq!(R::FIRST_FLEXIBLE_VERSION, R::Response::FIRST_FLEXIBLE_VERSION);
        Self {
            name: R::NAME,
            key: R::KEY,
            versions: R::VERSIONS,
            oracle_versions: O::VERSIONS.min..=O::VERSIONS.max,
            compare_bodies: || {
                compare_bodies::<R, O>();
                compare_bodies::<R::Response, O::Response>();
            },
            compare_headers: compare_headers::<R, O>,
            mutate: hostile_messages::mutate_api::<R>,
            largest_request_element_bytes: R::largest_element_bytes(),
        }
    }
}

/// The lines of a value's `Debug` output, in a form that both crates share.
fn fields(value: &dyn Debug) -> Vec<String> {
    // Kafka 4.1 declares these, but only for versions that it does not serve.
    const UNRELEASED: [&str; 4] =
        ["enable_2_pc", "keep_prepared_txn", "ongoing_txn_producer_id", "ongoing_txn_producer_epoch"];
    // Only for versions that Kafka 4 dropped.
    const DROPPED: [&str; 2] = ["commit_timestamp", "is_default"];

    let text = format!("{value:#?}");
    let has_unreleased_topic_id = text.starts_with("OffsetCommit") || text.starts_with("OffsetFetch");
    let lines =
        text.lines().map(|line| line.trim().trim_end_matches(',')).filter(|line| !["Bytes(", ")"].contains(line));
    lines
        .filter_map(|line| match line.split_once(": ") {
            Some(("unknown_tagged_fields", "{}")) => None,
            Some(("topic_id", _)) if has_unreleased_topic_id => None,
            Some((name, _)) if UNRELEASED.contains(&name) || DROPPED.contains(&name) => None,
            Some((name, code)) if name.ends_with("error_code") => {
                Some(format!("{name}: {}", code.parse().map_or(code.to_owned(), |code| ErrorCode(code).to_string())))
            }
            // The oracle has `_match` for a keyword.
            _ => Some(line.trim_start_matches('_').to_owned()),
        })
        .collect()
}

fn their_bytes(value: &impl Encodable, version: i16) -> Bytes {
    let mut bytes = BytesMut::new();
    value.encode(&mut bytes, version).unwrap();
    bytes.freeze()
}

/// Equal bytes prove the layout. Equal names and values prove that no two fields of one type are swapped.
fn compare_bodies<M: Message + Random, O: oracle::Message + Encodable + Decodable + Debug + Default>() {
    assert_eq!(fields(&M::default()), fields(&O::default()), "the defaults of {}", M::TYPE_NAME);
    for version in O::VERSIONS.min..=M::MAX_VERSION {
        for seed in 0..SEEDS {
            let case = format!("{} v{version}, seed {seed}", M::TYPE_NAME);
            let ours = M::random(&mut Rng::with_seed(seed), version);
            let bytes = ours.encode(version);
            let theirs = O::decode(&mut bytes.clone(), version).expect(&case);
            assert_eq!(fields(&ours), fields(&theirs), "{case}");
            let their_bytes = their_bytes(&theirs, version);
            assert_eq!(bytes, their_bytes, "{case}");
            assert_eq!(M::decode(their_bytes, version), Ok(ours), "{case}");
        }
    }
}

fn compare_headers<R: Request<Response: Random> + Random, O: oracle::Request>() {
    let rng = &mut Rng::with_seed(1);
    for version in O::VERSIONS.min..=R::MAX_VERSION {
        let case = format!("{} v{version}", R::NAME);
        let (request, client_id) = (R::random(rng, version), Option::<String>::random(rng, 0));
        let frame = received(encode_request(77, version, client_id.as_deref(), &request));
        let mut header = theirs::RequestHeader::default()
            .with_request_api_key(O::KEY)
            .with_request_api_version(version)
            .with_correlation_id(77)
            .with_client_id(client_id.clone().map(Into::into));
        let frame_with =
            |header: &_| [their_bytes(header, O::header_version(version)), request.encode(version)].concat();
        assert_eq!(frame, frame_with(&header), "{case}");
        header.unknown_tagged_fields.insert(9, Bytes::from_static(b"new"));
        let expected = crate::RequestHeader { api_key: R::KEY, api_version: version, correlation_id: 77, client_id };
        assert_eq!(crate::RequestHeader::peek(&frame), Ok((R::KEY, version, 77)));
        assert_eq!(decode_request::<R>(frame_with(&header).into()), Ok((expected, request)), "{case}");

        let response = R::Response::random(rng, version);
        let frame = received(encode_response::<R>(78, version, &response));
        let header = theirs::ResponseHeader::default().with_correlation_id(78);
        let header = their_bytes(&header, O::Response::header_version(version));
        assert_eq!(frame, [header, response.encode(version)].concat(), "{case}");
        assert_eq!(decode_response::<R>(frame, version), Ok((78, response)), "{case}");
    }
}

#[test]
fn bodies_match() {
    test_apis().iter().for_each(|api| (api.compare_bodies)());
    compare_bodies::<ConsumerProtocolSubscription, theirs::ConsumerProtocolSubscription>();
    compare_bodies::<ConsumerProtocolAssignment, theirs::ConsumerProtocolAssignment>();
}

#[test]
#[should_panic(expected = "the defaults of HeartbeatRequest")]
fn the_comparison_catches_swapped_fields_of_one_type() {
    crate::messages! {
        struct HeartbeatRequest [0..=4, flexible 4..] {
            member_id: String,
            generation_id: i32,
            group_id: String,
            group_instance_id: Option<String> [3..],
        }
    }
    compare_bodies::<HeartbeatRequest, theirs::HeartbeatRequest>();
}

#[test]
fn headers_match() {
    test_apis().iter().for_each(|api| (api.compare_headers)());
}

#[test]
fn versions_are_those_of_kafka_4_1_and_some_older() {
    let mut older = Vec::new();
    for api in test_apis() {
        assert_eq!(api_name(api.key), Some(api.name));
        assert_eq!(format!("{:?}", theirs::ApiKey::try_from(api.key).unwrap()), api.name);
        assert_eq!(api.versions.end(), api.oracle_versions.end(), "{}", api.name);
        if api.versions.start() != api.oracle_versions.start() {
            assert_eq!(*api.versions.start(), 0);
            older.push(api.name);
        }
    }
    // `old_versions` has the layouts of these.
    let expected = "Produce OffsetCommit OffsetFetch CreateTopics DeleteTopics OffsetForLeaderEpoch DescribeConfigs \
                    DescribeLogDirs";
    assert_eq!(older.join(" "), expected);
    assert_eq!(api_name(-1), None);
}

/// Random messages follow our own declarations, so they cannot show that a tag is declared from too late a version.
#[test]
fn tags_start_at_their_versions() {
    fn compare<M: Message + Random, O: Encodable + Decodable>(from_version: i16) {
        let mut compared = Vec::new();
        for seed in 0..400 {
            let newest = M::random(&mut Rng::with_seed(seed), M::MAX_VERSION);
            let theirs = O::decode(&mut newest.encode(M::MAX_VERSION), M::MAX_VERSION).unwrap();
            for version in from_version..=M::MAX_VERSION {
                // The oracle refuses to drop some fields.
                let mut bytes = BytesMut::new();
                if theirs.encode(&mut bytes, version).is_ok() {
                    assert_eq!(newest.encode(version), bytes, "{} v{version}, seed {seed}", M::TYPE_NAME);
                    compared.push(version);
                }
            }
        }
        assert!((from_version..=M::MAX_VERSION).all(|version| compared.contains(&version)), "{}", M::TYPE_NAME);
    }
    use crate::messages::*;
    compare::<api_versions::ApiVersionsResponse, theirs::ApiVersionsResponse>(3);
    compare::<create_topics::CreateTopicsResponse, theirs::CreateTopicsResponse>(5);
    compare::<fetch::FetchRequest, theirs::FetchRequest>(15);
    compare::<fetch::FetchResponse, theirs::FetchResponse>(12);
    compare::<produce::ProduceResponse, theirs::ProduceResponse>(9);
}

#[test]
fn error_codes_match() {
    for code in -5..200 {
        let ours = ErrorCode(code);
        match kafka_protocol::ResponseError::try_from_code(code) {
            None => assert_eq!((ours, ours.name()), (ErrorCode::default(), "NONE")),
            Some(kafka_protocol::ResponseError::Unknown(_)) => {
                assert_eq!(ours.to_string(), format!("UNRECOGNIZED({code})"));
            }
            Some(theirs) => {
                assert_eq!(ours.to_string().replace('_', ""), format!("{theirs:?}").to_uppercase());
                // Kafka's ConcurrentTransactionsException is a RetriableException, which the oracle misses.
                let retriable = theirs.is_retriable() || ours == ErrorCode::CONCURRENT_TRANSACTIONS;
                assert_eq!(ours.is_retriable(), retriable, "{ours}");
            }
        }
    }
}
