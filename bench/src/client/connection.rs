//! One blocking connection to a broker, on which requests may be pipelined.

use std::collections::HashMap;
use std::io::{BufReader, IoSlice, Read, Write};
use std::ops::RangeInclusive;

use anyhow::{Context, Result, bail, ensure};
use bytes::{Bytes, BytesMut};
use taffrail_protocol::messages::api_versions::ApiVersionsRequest;
use taffrail_protocol::messages::{
    add_partitions_to_txn, consumer_group_heartbeat, create_topics, delete_topics, end_txn, fetch, find_coordinator,
    heartbeat, init_producer_id, join_group, metadata, offset_commit, offset_fetch, produce, sync_group,
};
use taffrail_protocol::{Part, Request, decode_response, encode_request};

use super::transport::{Stream, Transport};

const MAX_RESPONSE_BYTES: usize = 256 << 20;

/// A request, at the one version that we send. Kafka 3.0 and later serve these, but for KIP-848's.
pub trait Call: Request {
    const VERSION: i16;
}

macro_rules! versions {
    ($($request:ty = $version:literal,)*) => {$(impl Call for $request { const VERSION: i16 = $version; })*};
}

versions! {
    add_partitions_to_txn::AddPartitionsToTxnRequest = 3,
    ApiVersionsRequest = 0,
    consumer_group_heartbeat::ConsumerGroupHeartbeatRequest = 0,
    create_topics::CreateTopicsRequest = 5,
    delete_topics::DeleteTopicsRequest = 4,
    end_txn::EndTxnRequest = 3,
    fetch::FetchRequest = 12,
    find_coordinator::FindCoordinatorRequest = 3,
    heartbeat::HeartbeatRequest = 4,
    init_producer_id::InitProducerIdRequest = 4,
    join_group::JoinGroupRequest = 7,
    metadata::MetadataRequest = 11,
    offset_commit::OffsetCommitRequest = 8,
    offset_fetch::OffsetFetchRequest = 7,
    produce::ProduceRequest = 9,
    sync_group::SyncGroupRequest = 5,
}

pub struct Connection {
    address: String,
    stream: BufReader<Box<dyn Stream>>,
    served: HashMap<i16, RangeInclusive<i16>>,
    sent: i32,
    received: i32,
    /// Holds the last response. It is used again if that has been dropped.
    buffer: Bytes,
}

impl Connection {
    pub(super) fn open(transport: &Transport, address: &str) -> Result<Self> {
        let stream = transport.connect(address).with_context(|| format!("cannot connect to {address}"))?;
        let (address, stream) = (address.to_owned(), BufReader::new(stream));
        let served = HashMap::from([(ApiVersionsRequest::KEY, 0..=0)]);
        let mut connection = Self { address, stream, served, sent: 0, received: 0, buffer: Bytes::new() };
        let apis = connection.call(&ApiVersionsRequest::default())?.api_keys;
        connection.served.extend(apis.iter().map(|api| (api.api_key, api.min_version..=api.max_version)));
        Ok(connection)
    }

    pub fn call<R: Call>(&mut self, request: &R) -> Result<R::Response> {
        self.send(request)?;
        self.receive::<R>()
    }

    pub fn in_flight(&self) -> usize {
        (self.sent - self.received) as usize
    }

    pub fn send<R: Call>(&mut self, request: &R) -> Result<()> {
        let served = self.served.get(&R::KEY).is_some_and(|versions| versions.contains(&R::VERSION));
        ensure!(served, "{} does not serve {} v{}", self.address, R::NAME, R::VERSION);
        let frame = encode_request(self.sent, R::VERSION, Some("taffrail-bench"), request);
        self.sent += 1;
        self.write(frame.parts()).with_context(|| format!("cannot send {} to {}", R::NAME, self.address))
    }

    /// For a request that gets no answer. No other may be in flight.
    pub fn send_and_forget<R: Call>(&mut self, request: &R) -> Result<()> {
        self.send(request)?;
        self.received += 1;
        Ok(())
    }

    pub fn receive<R: Call>(&mut self) -> Result<R::Response> {
        let frame = self.read().with_context(|| format!("no answer to {} from {}", R::NAME, self.address))?;
        let (correlation_id, response) = decode_response::<R>(frame, R::VERSION)?;
        ensure!(correlation_id == self.received, "{} answered out of order", self.address);
        self.received += 1;
        Ok(response)
    }

    fn write(&mut self, parts: &[Part]) -> Result<()> {
        let mut slices = Vec::with_capacity(parts.len());
        for part in parts {
            let Part::Bytes(bytes) = part else { bail!("the records are not in memory") };
            slices.push(IoSlice::new(bytes));
        }
        let mut unsent = slices.as_mut_slice();
        while !unsent.is_empty() {
            let written = self.stream.get_mut().write_vectored(unsent)?;
            IoSlice::advance_slices(&mut unsent, written);
        }
        Ok(self.stream.get_mut().flush()?)
    }

    fn read(&mut self) -> Result<Bytes> {
        let mut length = [0; 4];
        self.stream.read_exact(&mut length)?;
        let length = u32::from_be_bytes(length) as usize;
        ensure!(length <= MAX_RESPONSE_BYTES, "a response of {length} bytes is too large");
        let reusable = std::mem::take(&mut self.buffer).try_into_mut().ok().filter(|buffer| buffer.len() >= length);
        let mut buffer = reusable.unwrap_or_else(|| BytesMut::zeroed(length));
        self.stream.read_exact(&mut buffer[..length])?;
        self.buffer = buffer.freeze();
        Ok(self.buffer.slice(..length))
    }
}
