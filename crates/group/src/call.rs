//! The requests that a coordinator takes, their responses, and how each says that it failed.
//!
//! An API that names several groups is split by its handler, since they may live in different partitions.

use taffrail_protocol::ErrorCode;
use taffrail_protocol::batch::Marker;
use taffrail_protocol::messages::consumer_group_heartbeat::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse,
};
use taffrail_protocol::messages::delete_groups::DeletableGroupResult;
use taffrail_protocol::messages::heartbeat::{HeartbeatRequest, HeartbeatResponse};
use taffrail_protocol::messages::join_group::{JoinGroupRequest, JoinGroupResponse};
use taffrail_protocol::messages::leave_group::{LeaveGroupRequest, LeaveGroupResponse};
use taffrail_protocol::messages::list_groups::{ListGroupsRequest, ListGroupsResponse};
use taffrail_protocol::messages::offset_commit::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitResponse, OffsetCommitResponsePartition,
    OffsetCommitResponseTopic,
};
use taffrail_protocol::messages::offset_delete::{OffsetDeleteRequest, OffsetDeleteResponse};
use taffrail_protocol::messages::offset_fetch::{OffsetFetchRequestGroup, OffsetFetchResponseGroup};
use taffrail_protocol::messages::sync_group::{SyncGroupRequest, SyncGroupResponse};
use taffrail_protocol::messages::{consumer_group_describe, describe_groups};

#[derive(Clone, Debug)]
pub struct DescribeGroup {
    pub group_id: String,
}

#[derive(Clone, Debug)]
pub struct DescribeConsumerGroup {
    pub group_id: String,
}

#[derive(Clone, Debug)]
pub struct DeleteGroup {
    pub group_id: String,
}

/// A commit that counts only if the producer's transaction does. The partition must have been added to it.
#[derive(Clone, Debug)]
pub struct CommitInTransaction {
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub offsets: OffsetCommitRequest,
}

/// A fetch that refuses each offset which an open transaction may yet change (KIP-447).
#[derive(Clone, Debug)]
pub struct FetchStableOffsets(pub OffsetFetchRequestGroup);

/// The answer to a [`Marker`], which ends a transaction for all groups of the partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Marked(pub ErrorCode);

/// One kind of [`Request`], with its kind of [`Response`].
pub trait Call: Into<Request> {
    type Answer: Into<Response> + TryFrom<Response, Error = Response>;
}

macro_rules! calls {
    ($($name:ident($request:ty) $(| $twin:ident($twin_request:ty))? -> $response:ty,)*) => {
        #[derive(Clone, Debug)]
        pub enum Request {
            $($name($request), $($twin($twin_request),)?)*
        }

        #[derive(Clone, Debug, PartialEq)]
        pub enum Response {
            $($name($response),)*
        }

        impl Request {
            fn default_response(&self) -> Response {
                match self {
                    $(Self::$name(_) $(| Self::$twin(_))? => Response::$name(Default::default()),)*
                }
            }
        }

        $(
            impl Call for $request {
                type Answer = $response;
            }

            impl From<$request> for Request {
                fn from(request: $request) -> Self {
                    Self::$name(request)
                }
            }

            $(
                impl Call for $twin_request {
                    type Answer = $response;
                }

                impl From<$twin_request> for Request {
                    fn from(request: $twin_request) -> Self {
                        Self::$twin(request)
                    }
                }
            )?

            impl From<$response> for Response {
                fn from(response: $response) -> Self {
                    Self::$name(response)
                }
            }

            impl TryFrom<Response> for $response {
                type Error = Response;

                fn try_from(response: Response) -> Result<Self, Response> {
                    match response {
                        Response::$name(response) => Ok(response),
                        other => Err(other),
                    }
                }
            }
        )*
    };
}

calls! {
    Join(JoinGroupRequest) -> JoinGroupResponse,
    Sync(SyncGroupRequest) -> SyncGroupResponse,
    Heartbeat(HeartbeatRequest) -> HeartbeatResponse,
    Leave(LeaveGroupRequest) -> LeaveGroupResponse,
    ConsumerHeartbeat(ConsumerGroupHeartbeatRequest) -> ConsumerGroupHeartbeatResponse,
    CommitOffsets(OffsetCommitRequest) | CommitInTransaction(CommitInTransaction) -> OffsetCommitResponse,
    FetchOffsets(OffsetFetchRequestGroup) | FetchStableOffsets(FetchStableOffsets) -> OffsetFetchResponseGroup,
    DeleteOffsets(OffsetDeleteRequest) -> OffsetDeleteResponse,
    List(ListGroupsRequest) -> ListGroupsResponse,
    Describe(DescribeGroup) -> describe_groups::DescribedGroup,
    DescribeConsumerGroup(DescribeConsumerGroup) -> consumer_group_describe::DescribedGroup,
    Delete(DeleteGroup) -> DeletableGroupResult,
    Mark(Marker) -> Marked,
}

impl Request {
    /// Empty for a listing and a marker, which concern all groups of a partition.
    pub fn group_id(&self) -> &str {
        match self {
            Self::Join(JoinGroupRequest { group_id, .. })
            | Self::Sync(SyncGroupRequest { group_id, .. })
            | Self::Heartbeat(HeartbeatRequest { group_id, .. })
            | Self::Leave(LeaveGroupRequest { group_id, .. })
            | Self::ConsumerHeartbeat(ConsumerGroupHeartbeatRequest { group_id, .. })
            | Self::CommitOffsets(OffsetCommitRequest { group_id, .. })
            | Self::FetchOffsets(OffsetFetchRequestGroup { group_id, .. })
            | Self::CommitInTransaction(CommitInTransaction {
                offsets: OffsetCommitRequest { group_id, .. }, ..
            })
            | Self::FetchStableOffsets(FetchStableOffsets(OffsetFetchRequestGroup { group_id, .. }))
            | Self::DeleteOffsets(OffsetDeleteRequest { group_id, .. })
            | Self::Describe(DescribeGroup { group_id })
            | Self::DescribeConsumerGroup(DescribeConsumerGroup { group_id })
            | Self::Delete(DeleteGroup { group_id }) => group_id,
            Self::List(_) | Self::Mark(_) => "",
        }
    }

    /// The response that turns the whole request away.
    pub fn refuse(&self, error: ErrorCode) -> Response {
        let mut response = self.default_response();
        match (&mut response, self) {
            (
                Response::CommitOffsets(response),
                Self::CommitOffsets(request) | Self::CommitInTransaction(CommitInTransaction { offsets: request, .. }),
            ) => {
                *response = commit_response(request, |_, _| error);
            }
            (Response::FetchOffsets(OffsetFetchResponseGroup { group_id, .. }), _)
            | (Response::Describe(describe_groups::DescribedGroup { group_id, .. }), _)
            | (Response::DescribeConsumerGroup(consumer_group_describe::DescribedGroup { group_id, .. }), _)
            | (Response::Delete(DeletableGroupResult { group_id, .. }), _) => self.group_id().clone_into(group_id),
            _ => {}
        }
        response.failed(error)
    }
}

impl Response {
    /// Replaces all that the response tells by an error.
    pub(crate) fn failed(self, error_code: ErrorCode) -> Self {
        // Classic members know no such error in a heartbeat or a sync. Kafka answers them in the same way.
        let if_loading = |instead| match error_code {
            ErrorCode::COORDINATOR_LOAD_IN_PROGRESS => instead,
            other => other,
        };
        match self {
            Self::Join(_) => join_error(error_code, "").into(),
            Self::Sync(_) => sync_error(if_loading(ErrorCode::REBALANCE_IN_PROGRESS)).into(),
            Self::Heartbeat(_) => {
                HeartbeatResponse { error_code: if_loading(ErrorCode::NONE), ..Default::default() }.into()
            }
            Self::Leave(_) => LeaveGroupResponse { error_code, ..Default::default() }.into(),
            Self::ConsumerHeartbeat(_) => ConsumerGroupHeartbeatResponse { error_code, ..Default::default() }.into(),
            Self::CommitOffsets(mut response) => {
                let partitions = response.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
                partitions.for_each(|partition| partition.error_code = error_code);
                response.into()
            }
            Self::FetchOffsets(group) => OffsetFetchResponseGroup { error_code, topics: Vec::new(), ..group }.into(),
            Self::DeleteOffsets(_) => OffsetDeleteResponse { error_code, ..Default::default() }.into(),
            Self::List(_) => ListGroupsResponse { error_code, ..Default::default() }.into(),
            Self::Describe(group) => {
                describe_groups::DescribedGroup { error_code, group_id: group.group_id, ..Default::default() }.into()
            }
            Self::DescribeConsumerGroup(group) => {
                let group_id = group.group_id;
                consumer_group_describe::DescribedGroup { error_code, group_id, ..Default::default() }.into()
            }
            Self::Delete(result) => DeletableGroupResult { error_code, ..result }.into(),
            Self::Mark(_) => Marked(error_code).into(),
        }
    }
}

/// An error, with words for the APIs that carry them.
#[derive(Debug)]
pub(crate) struct Refusal {
    pub code: ErrorCode,
    pub message: Option<String>,
}

pub(crate) fn refusal(code: ErrorCode, message: impl Into<String>) -> Refusal {
    Refusal { code, message: Some(message.into()) }
}

impl From<ErrorCode> for Refusal {
    fn from(code: ErrorCode) -> Self {
        Self { code, message: None }
    }
}

impl From<Refusal> for ConsumerGroupHeartbeatResponse {
    fn from(refusal: Refusal) -> Self {
        Self { error_code: refusal.code, error_message: refusal.message, ..Default::default() }
    }
}

pub(crate) fn join_error(error_code: ErrorCode, member_id: &str) -> JoinGroupResponse {
    JoinGroupResponse { error_code, member_id: member_id.to_owned(), ..Default::default() }
}

pub(crate) fn sync_error(error_code: ErrorCode) -> SyncGroupResponse {
    SyncGroupResponse { error_code, ..Default::default() }
}

/// `outcome` gets each topic's name and partition in turn.
pub(crate) fn commit_response(
    request: &OffsetCommitRequest,
    mut outcome: impl FnMut(&str, &OffsetCommitRequestPartition) -> ErrorCode,
) -> OffsetCommitResponse {
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|partition| OffsetCommitResponsePartition {
            partition_index: partition.partition_index,
            error_code: outcome(&topic.name, partition),
        });
        OffsetCommitResponseTopic { name: topic.name.clone(), partitions: partitions.collect() }
    });
    OffsetCommitResponse { topics: topics.collect(), ..Default::default() }
}
