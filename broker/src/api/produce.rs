//! Produce: validates each partition's batch here, and hands them to the engine as the request arrives.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use futures::FutureExt;
use taffrail_access::Resource;
use taffrail_metadata::config::TopicConfig;
use taffrail_metadata::{Flow, Operation, PartitionId, Topic, TopicId, is_internal_topic};
use taffrail_protocol::batch::{self, Batch, BatchError, Compression, Rules};
use taffrail_protocol::messages::produce::{
    BatchIndexAndErrorMessage, LeaderIdAndEpoch, NodeEndpoint, PartitionProduceResponse, ProduceRequest,
    ProduceResponse, TopicProduceData, TopicProduceResponse,
};
use taffrail_protocol::{ErrorCode, RecordSet, Request};
use taffrail_txn::limits::MAX_ID_BYTES;

use super::lookup::LeaderHints;
use super::{Api, Call, Client, Next, Start, Started, encode};
use crate::clock;
use crate::net::Lane;
use crate::replica::{Acks, Claim, Hosted, Outcome, Write};

/// From v0, though v3 is the first that is served: librdkafka turns its codecs off if the range starts later.
pub(super) const API: Api = Api {
    key: ProduceRequest::KEY,
    name: ProduceRequest::NAME,
    versions: 0..=13,
    holds_back_writes: false,
    start: Start::Produce,
};

const FIRST_SERVED_VERSION: i16 = 3;
const FIRST_ZSTD_VERSION: i16 = 7;
const FIRST_ABORTABLE_VERSION: i16 = 11;
const FIRST_TRANSACTIONS_V2_VERSION: i16 = 12;
const FIRST_TOPIC_ID_VERSION: i16 = 13;
/// The most that one batch may decompress to.
const MAX_DECOMPRESSED_BYTES: usize = 64 << 20;
/// Up to here a batch fits the buffer that each thread keeps, and needs none of the memory for clients.
const FREELY_DECOMPRESSED_BYTES: usize = 4 << 20;
/// About what one partition's answer takes in memory.
const ANSWER_BYTES: usize = 128;
/// Records wait in the log, but count against their connection's room at this discount. A producer that could run far
/// ahead of the followers would push them out of the ISR, have its writes fail, and send them all again.
const RECORDS_DISCOUNT: usize = 32;
/// The records that one response names as invalid. A small compressed batch can hold millions.
const MAX_RECORD_ERRORS: usize = 10_000;

type Checked<T> = Result<T, Box<PartitionProduceResponse>>;

fn refusal(error_code: ErrorCode, message: impl Into<String>) -> Box<PartitionProduceResponse> {
    let error_message = Some(message.into());
    Box::new(PartitionProduceResponse { error_code, error_message, base_offset: -1, ..Default::default() })
}

fn rules(config: &TopicConfig) -> Rules {
    let now_ms = clock::wall_ms();
    let earliest_ms = match config.timestamp_before_max_ms {
        i64::MAX => i64::MIN,
        limit_ms => now_ms.saturating_sub(limit_ms),
    };
    let allowed_ms = earliest_ms..=now_ms.saturating_add(config.timestamp_after_max_ms);
    Rules {
        max_batch_bytes: config.max_message_bytes,
        max_decompressed_bytes: FREELY_DECOMPRESSED_BYTES,
        require_keys: config.compact,
        timestamps_ms: if config.log_append_time { i64::MIN..=i64::MAX } else { allowed_ms },
    }
}

fn check_request(acks: i16, version: i16) -> Checked<()> {
    if version < FIRST_SERVED_VERSION {
        return Err(refusal(ErrorCode::UNSUPPORTED_VERSION, "message formats v0 and v1 are not supported"));
    }
    if !(-1..=1).contains(&acks) {
        return Err(refusal(ErrorCode::INVALID_REQUIRED_ACKS, format!("acks must be -1, 0 or 1, not {acks}")));
    }
    Ok(())
}

/// Names the records at fault, as far as the request's allowance goes.
fn invalid(error: BatchError, records: Bytes, rules: &Rules, errors_left: &mut usize) -> Box<PartitionProduceResponse> {
    let mut refused = refusal(error.code(), error.to_string());
    let faults = match error {
        BatchError::MissingKey { .. } | BatchError::Timestamp { .. } if *errors_left > 0 => {
            batch::offending_records(records, rules, *errors_left)
        }
        _ => vec![error],
    };
    let named = faults.iter().filter_map(|fault| {
        let batch_index_error_message = Some(fault.to_string());
        Some(BatchIndexAndErrorMessage { batch_index: fault.record_index()?, batch_index_error_message })
    });
    refused.record_errors = named.take(*errors_left).collect();
    *errors_left -= refused.record_errors.len();
    refused
}

async fn prepare(
    client: &Client,
    hosted: &Hosted,
    topic: Option<&Topic>,
    index: i32,
    records: Bytes,
    version: i16,
    errors_left: &mut usize,
) -> Checked<Write> {
    let Some((topic, config)) = topic.and_then(|topic| Some((topic, &hosted.topics.get(&topic.id)?.config))) else {
        // The engine refuses it, and remembers that for the producer's next batch.
        let partition = PartitionId { topic: TopicId::nil(), index };
        return match Batch::split(records).next() {
            Some(Ok(batch)) => Ok(Write { partition, batch, leader_epoch: None }),
            _ if version >= FIRST_TOPIC_ID_VERSION => Err(refusal(ErrorCode::UNKNOWN_TOPIC_ID, "no topic has this id")),
            _ => Err(refusal(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, "there is no such topic")),
        };
    };
    if is_internal_topic(&topic.name) {
        return Err(refusal(ErrorCode::INVALID_TOPIC_EXCEPTION, format!("only brokers write to {}", topic.name)));
    }
    let mut rules = rules(config);
    let (mut validated, mut _memory) = (batch::validate(records.clone(), &rules), None);
    if let Err(BatchError::DecompressedTooLarge { .. }) = validated {
        let most_bytes = MAX_DECOMPRESSED_BYTES.max(config.max_message_bytes);
        rules.max_decompressed_bytes = most_bytes.min(client.broker.memory.lane_bytes());
        _memory = Some(client.account.take(Lane::Large, rules.max_decompressed_bytes).await);
        validated = batch::validate(records.clone(), &rules);
    }
    let batch = validated.map_err(|error| invalid(error, records, &rules, errors_left))?;
    if batch.header.compression() == Compression::Zstd && version < FIRST_ZSTD_VERSION {
        return Err(refusal(ErrorCode::UNSUPPORTED_COMPRESSION_TYPE, "zstd needs version 7 of Produce"));
    }
    Ok(Write { partition: PartitionId { topic: topic.id, index }, batch, leader_epoch: None })
}

fn check_rights(call: &Call, claim: Option<&Claim>, topic: Option<&String>) -> Checked<()> {
    // The engine remembers refused producers, and has room for only so many.
    if topic.is_none() && call.guard.as_ref().is_some_and(|guard| !guard.0.allow_writing_somewhere()) {
        return Err(refusal(ErrorCode::UNKNOWN_TOPIC_ID, "no topic has this id"));
    }
    let id = claim.map(|claim| Resource::TransactionalId(&claim.transactional_id));
    let mut written = id.into_iter().chain(topic.map(|name| Resource::Topic(name)));
    written
        .try_for_each(|resource| call.check(Operation::Write, resource))
        .map_err(|code| refusal(code, "no ACL allows this"))
}

fn check_claim(write: Write, claim: Option<&Claim>) -> Checked<Write> {
    match claim.map(|claim| claim.transactional_id.len()) {
        _ if !write.batch.header.is_transactional() => Ok(write),
        None => Err(refusal(ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED, "the request has no transactional id")),
        Some(1..=MAX_ID_BYTES) => Ok(write),
        Some(_) => {
            Err(refusal(ErrorCode::INVALID_REQUEST, format!("a transactional id has 1 to {MAX_ID_BYTES} bytes")))
        }
    }
}

pub(super) async fn start(client: &Arc<Client>, frame: Bytes) -> io::Result<Started> {
    let size_bytes = frame.len();
    let (call, request) = Call::decode::<ProduceRequest>(client, frame)?;
    let (broker, version) = (&client.broker, call.version());
    let allowance = call.allowance(Flow::Produce);
    // Later ones wait before they are read, and so hold no memory meanwhile.
    if !client.has_produced.swap(true, Ordering::Relaxed) {
        call.wait_out_debt(allowance.as_ref()).await;
    }
    let throttle = call.charge(allowance.as_ref(), size_bytes);
    let hosted = broker.hosted();
    // The records go to the log, but each topic's and partition's answer waits in memory.
    let answer_bytes = |data: &TopicProduceData| data.name.len() + ANSWER_BYTES * (1 + data.partition_data.len());
    let mut held_bytes = request.topic_data.iter().map(answer_bytes).sum::<usize>();
    let mut errors_left = MAX_RECORD_ERRORS;
    let claim = request.transactional_id.as_deref().map(|id| call.claim(id, FIRST_TRANSACTIONS_V2_VERSION));
    let mut response = ProduceResponse { throttle_time_ms: throttle.as_millis() as i32, ..Default::default() };
    // `written` says where in the response each write's outcome goes.
    let (mut writes, mut written) = (Vec::new(), Vec::new());
    for data in request.topic_data {
        let topic = match version {
            FIRST_TOPIC_ID_VERSION.. => hosted.image.topics.get(&data.topic_id),
            _ => hosted.image.topic_named(&data.name),
        };
        let name = topic.map(|topic| &topic.name).or((version < FIRST_TOPIC_ID_VERSION).then_some(&data.name));
        let admitted = check_request(request.acks, version).and_then(|()| check_rights(&call, claim.as_ref(), name));
        let mut partition_responses = Vec::with_capacity(data.partition_data.len());
        for partition in data.partition_data {
            let (index, records) = (partition.index, partition.records.and_then(RecordSet::into_bytes));
            let (topic, records) = (topic.map(Arc::as_ref), records.unwrap_or_default());
            let prepared = match admitted.clone() {
                Ok(()) => prepare(client, &hosted, topic, index, records, version, &mut errors_left).await,
                Err(refused) => Err(refused),
            };
            let prepared = prepared.and_then(|write| check_claim(write, claim.as_ref()));
            let mut answer = PartitionProduceResponse::default();
            match prepared {
                Ok(write) => {
                    written.push((response.responses.len(), partition_responses.len(), write.partition));
                    if write.batch.header.compression() != Compression::None {
                        tokio::task::yield_now().await;
                    }
                    writes.push(write);
                }
                Err(refused) => {
                    answer = *refused;
                    // Finding a batch bad can take as long as finding it good.
                    tokio::task::yield_now().await;
                }
            }
            partition_responses.push(PartitionProduceResponse { index, ..answer });
        }
        response.responses.push(TopicProduceResponse { name: data.name, topic_id: data.topic_id, partition_responses });
    }
    held_bytes += ANSWER_BYTES * (MAX_RECORD_ERRORS - errors_left);
    let acks = if request.acks == -1 { Acks::All } else { Acks::Leader };
    let outcomes = broker.engine.write(writes, claim, size_bytes, acks, request.timeout_ms.max(0) as u64).await;
    let answer = async move {
        fill_in(&mut response, &call, written, outcomes.await);
        call.client.count_errors::<ProduceRequest>(&response);
        if request.acks != 0 {
            return Ok(encode::<ProduceRequest>(call.header.correlation_id, version, &response, Vec::new()));
        }
        // Closing is the only way to make a producer that reads no answers refresh its metadata.
        let mut errors = response.responses.iter().flat_map(|topic| &topic.partition_responses).map(|p| p.error_code);
        match errors.find(|code| *code != ErrorCode::NONE) {
            Some(code) => Err(io::Error::other(format!("a write with acks=0 failed with {code}"))),
            None => Ok(Vec::new()),
        }
    };
    let next = if throttle.is_zero() { Next::Overlaps } else { Next::WaitsFor(throttle) };
    Ok(Started { answer: answer.boxed(), held_bytes, weight_bytes: size_bytes / RECORDS_DISCOUNT, next })
}

fn fill_in(
    response: &mut ProduceResponse,
    call: &Call,
    written: Vec<(usize, usize, PartitionId)>,
    outcomes: Vec<Outcome>,
) {
    let mut hints = LeaderHints::new(call.broker());
    for ((topic, position, id), outcome) in written.into_iter().zip(outcomes) {
        let answer = &mut response.responses[topic].partition_responses[position];
        let unknown_id = id.topic.is_nil() && call.version() >= FIRST_TOPIC_ID_VERSION;
        let error = if unknown_id { ErrorCode::UNKNOWN_TOPIC_ID } else { outcome.error };
        answer.error_code = call.abortable_since(FIRST_ABORTABLE_VERSION, error);
        if error == ErrorCode::TRANSACTION_ABORTABLE {
            answer.error_message = Some("the partition was not added to the transaction".into());
        }
        answer.base_offset = outcome.base_offset;
        answer.log_append_time_ms = outcome.log_append_time_ms;
        answer.log_start_offset = outcome.log_start_offset;
        if let Some((leader_id, leader_epoch)) = hints.hint(id, outcome.error) {
            answer.current_leader = LeaderIdAndEpoch { leader_id, leader_epoch };
        }
    }
    let nodes = hints.nodes(&call.client.listener.name);
    response.node_endpoints = nodes
        .map(|node| NodeEndpoint { node_id: node.id, host: node.host, port: node.port, rack: node.rack })
        .collect();
}
