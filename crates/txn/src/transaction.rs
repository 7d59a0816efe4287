//! What is stored of one transactional id, and the rules by which that changes.

use std::collections::{BTreeMap, BTreeSet};

use taffrail_metadata::{Image, PartitionId};
use taffrail_protocol::ErrorCode;
use taffrail_protocol::batch::Verdict;
use taffrail_protocol::messages::describe_transactions::{TopicData, TransactionState};

use crate::limits::MAX_PARTITIONS_BYTES;
use crate::{Answer, Filter, Producer, Protocol};

/// Kafka's states, by their stored numbers. It never shows the last two, but takes them as filters.
pub const STATE_NAMES: [&str; 8] = [
    "Empty",
    "Ongoing",
    "PrepareCommit",
    "PrepareAbort",
    "CompleteCommit",
    "CompleteAbort",
    "Dead",
    "PrepareEpochFence",
];
pub(crate) const NO_TIME: i64 = -1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Empty,
    Ongoing,
    /// Decided, and not yet known to be marked in every partition.
    Prepared(Verdict),
    Complete(Verdict),
}

impl State {
    /// By their stored numbers.
    pub const ALL: [Self; 6] = [
        Self::Empty,
        Self::Ongoing,
        Self::Prepared(Verdict::Commit),
        Self::Prepared(Verdict::Abort),
        Self::Complete(Verdict::Commit),
        Self::Complete(Verdict::Abort),
    ];

    pub fn number(self) -> usize {
        Self::ALL.iter().position(|state| *state == self).unwrap_or_default()
    }

    pub fn name(self) -> &'static str {
        STATE_NAMES[self.number()]
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Transaction {
    pub producer: Producer,
    /// What the holder was before its last bump, which it may not have heard of. `None` once it has been replaced.
    pub former: Option<Producer>,
    /// The producer id that takes over when the markers are written, because they use up the epochs.
    pub next_id: Option<i64>,
    pub state: State,
    /// That of the client's last request. `V1` if the coordinator ended the transaction by itself.
    pub protocol: Protocol,
    pub timeout_ms: i32,
    /// By name, as Kafka stores them. No topic is empty.
    pub partitions: BTreeMap<String, BTreeSet<i32>>,
    pub started_ms: i64,
    pub updated_ms: i64,
}

pub(crate) enum Step {
    Done(Answer),
    /// To be tried again once the markers are written.
    Wait,
}

/// What a transaction needs in order to change, and where it says that it did.
pub(crate) struct Change<'a> {
    pub image: &'a Image,
    pub wall_ms: i64,
    pub is_made: bool,
}

type Stepped = Result<Step, ErrorCode>;

const NO_SPARE_ID: ErrorCode = ErrorCode::COORDINATOR_LOAD_IN_PROGRESS;

impl Transaction {
    /// `former` may be a producer whose id has expired.
    pub fn new(
        spare_id: Option<i64>,
        former: Option<Producer>,
        timeout_ms: i32,
        wall_ms: i64,
    ) -> Result<Self, ErrorCode> {
        Ok(Self {
            producer: Producer { id: spare_id.ok_or(NO_SPARE_ID)?, epoch: 0 },
            former,
            next_id: None,
            state: State::Empty,
            protocol: Protocol::V1,
            timeout_ms,
            partitions: BTreeMap::new(),
            started_ms: NO_TIME,
            updated_ms: wall_ms,
        })
    }

    pub fn init(
        &mut self,
        timeout_ms: i32,
        current: Option<Producer>,
        spare_id: Option<i64>,
        change: &mut Change<'_>,
    ) -> Stepped {
        let is_retry = current.is_some() && current == self.former;
        if current.is_some_and(|current| current != self.holder() && !is_retry) {
            return Err(ErrorCode::PRODUCER_FENCED);
        }
        if self.state == State::Ongoing {
            self.fence(current, change);
            return Ok(Step::Wait);
        }
        if let State::Prepared(_) = self.state {
            return Ok(Step::Wait);
        }
        if !is_retry || self.producer.epoch == i16::MAX {
            self.producer = match self.producer.is_exhausted() {
                true => Producer { id: spare_id.ok_or(NO_SPARE_ID)?, epoch: 0 },
                false => Producer { epoch: self.producer.epoch + 1, ..self.producer },
            };
        }
        (self.former, self.timeout_ms, self.started_ms) = (current, timeout_ms, NO_TIME);
        self.enter(State::Empty, change);
        Ok(Step::Done(Answer::Producer(self.producer)))
    }

    pub fn add(
        &mut self,
        producer: Producer,
        partitions: &[PartitionId],
        protocol: Protocol,
        change: &mut Change<'_>,
    ) -> Stepped {
        self.check_holder(producer)?;
        if let State::Prepared(_) = self.state {
            return Ok(Step::Wait);
        }
        let new = self.outside(partitions, change.image)?;
        if !new.is_empty() {
            let mut all = self.partitions.clone();
            for id in new {
                all.entry(change.image.topics[&id.topic].name.clone()).or_default().insert(id.index);
            }
            if all.iter().map(|(name, indexes)| name.len() + 6 + 4 * indexes.len()).sum::<usize>()
                > MAX_PARTITIONS_BYTES
            {
                return Err(ErrorCode::POLICY_VIOLATION);
            }
            if self.state != State::Ongoing {
                self.started_ms = change.wall_ms;
            }
            (self.partitions, self.former, self.protocol) = (all, None, protocol);
            self.enter(State::Ongoing, change);
        }
        Ok(Step::Done(Answer::Outside(Vec::new())))
    }

    pub fn verify(&self, producer: Producer, partitions: &[PartitionId], image: &Image) -> Stepped {
        self.check_holder(producer)?;
        match self.state {
            State::Prepared(_) => Ok(Step::Wait),
            _ => Ok(Step::Done(Answer::Outside(self.outside(partitions, image)?))),
        }
    }

    pub fn end(
        &mut self,
        producer: Producer,
        verdict: Verdict,
        protocol: Protocol,
        spare_id: Option<i64>,
        change: &mut Change<'_>,
    ) -> Stepped {
        let decided = match self.state {
            State::Prepared(decided) | State::Complete(decided) => Some(decided),
            State::Empty | State::Ongoing => None,
        };
        let is_retry = match protocol {
            Protocol::V1 => self.check_holder(producer).map(|()| decided.is_some())?,
            Protocol::V2 if self.former == Some(producer) && decided.is_some() && self.holder().epoch < i16::MAX => {
                true
            }
            Protocol::V2 => self.check_holder(producer).map(|()| false)?,
        };
        match self.state {
            // The client never asked for this abort: it took too long, and was fenced.
            _ if is_retry && decided != Some(verdict) && protocol > self.protocol => Err(ErrorCode::PRODUCER_FENCED),
            _ if is_retry && decided != Some(verdict) => Err(ErrorCode::INVALID_TXN_STATE),
            State::Prepared(_) => Ok(Step::Wait),
            _ if is_retry => Ok(Step::Done(Answer::Producer(self.producer))),
            // Under V2 a client cannot know whether its writes have begun a transaction, so it may always abort.
            State::Empty | State::Complete(_) if (protocol, verdict) != (Protocol::V2, Verdict::Abort) => {
                Err(ErrorCode::INVALID_TXN_STATE)
            }
            _ => {
                if protocol == Protocol::V2 {
                    self.next_id = producer.is_exhausted().then(|| spare_id.ok_or(NO_SPARE_ID)).transpose()?;
                    (self.producer.epoch, self.former) = (producer.epoch + 1, Some(producer));
                }
                if self.state != State::Ongoing {
                    self.started_ms = change.wall_ms;
                }
                self.protocol = protocol;
                self.enter(State::Prepared(verdict), change);
                Ok(Step::Done(Answer::Producer(self.holder())))
            }
        }
    }

    /// Aborts the ongoing transaction under a new epoch. `may_resume` can ask for that epoch, and go on.
    pub fn fence(&mut self, may_resume: Option<Producer>, change: &mut Change<'_>) {
        (self.producer.epoch, self.former) = (self.producer.epoch.saturating_add(1), may_resume);
        self.protocol = Protocol::V1;
        self.enter(State::Prepared(Verdict::Abort), change);
    }

    /// Every partition has its marker.
    pub fn complete(&mut self, change: &mut Change<'_>) {
        if let State::Prepared(verdict) = self.state {
            (self.producer, self.next_id, self.partitions) = (self.holder(), None, BTreeMap::new());
            self.enter(State::Complete(verdict), change);
        }
    }

    /// Those of its partitions that exist.
    pub fn partition_ids<'a>(&'a self, image: &'a Image) -> impl Iterator<Item = PartitionId> + 'a {
        let topics = self.partitions.iter().filter_map(|(name, indexes)| Some((image.topic_named(name)?.id, indexes)));
        let all = topics.flat_map(|(topic, indexes)| indexes.iter().map(move |&index| PartitionId { topic, index }));
        all.filter(|id| image.partition(*id).is_some())
    }

    pub fn passes(&self, filter: &Filter, wall_ms: i64) -> bool {
        (filter.states.is_empty() || filter.states.contains(self.state.name()))
            && (filter.producer_ids.is_empty() || filter.producer_ids.contains(&self.producer.id))
            && filter.older_than_ms.is_none_or(|age_ms| wall_ms.saturating_sub(self.started_ms) > age_ms)
    }

    pub fn describe(&self, transactional_id: &str) -> TransactionState {
        let topic = |(topic, indexes): (&String, &BTreeSet<i32>)| TopicData {
            topic: topic.clone(),
            partitions: indexes.iter().copied().collect(),
        };
        TransactionState {
            error_code: ErrorCode::NONE,
            transactional_id: transactional_id.to_owned(),
            transaction_state: self.state.name().to_owned(),
            transaction_timeout_ms: self.timeout_ms,
            transaction_start_time_ms: self.started_ms,
            producer_id: self.producer.id,
            producer_epoch: self.producer.epoch,
            topics: self.partitions.iter().map(topic).collect(),
        }
    }

    /// Who may begin the next transaction.
    fn holder(&self) -> Producer {
        self.next_id.map_or(self.producer, |id| Producer { id, epoch: 0 })
    }

    fn check_holder(&self, producer: Producer) -> Result<(), ErrorCode> {
        if producer == self.holder() && producer.epoch < i16::MAX {
            Ok(())
        } else if [self.holder().id, self.producer.id].contains(&producer.id) {
            Err(ErrorCode::PRODUCER_FENCED)
        } else {
            Err(ErrorCode::INVALID_PRODUCER_ID_MAPPING)
        }
    }

    /// A topic is named by its id, so that the image in which its markers are later addressed is sure to have had it.
    fn outside(&self, partitions: &[PartitionId], image: &Image) -> Result<Vec<PartitionId>, ErrorCode> {
        let mut outside = Vec::new();
        for &id in partitions {
            let topic = image.topics.get(&id.topic).filter(|topic| topic.partition(id.index).is_some());
            let name = &topic.ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?.name;
            if !self.partitions.get(name).is_some_and(|indexes| indexes.contains(&id.index)) {
                outside.push(id);
            }
        }
        Ok(outside)
    }

    fn enter(&mut self, state: State, change: &mut Change<'_>) {
        (self.state, self.updated_ms, change.is_made) = (state, change.wall_ms, true);
    }
}
