//! What brokers tell each other so that a scrape can answer from memory. Where nothing moves, nothing is said.
//!
//! Notes are the payload of heartbeats, which a broker that does not know them ignores (rule 8).

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use taffrail_metadata::{BrokerId, PartitionId};
use tokio::sync::mpsc;

use super::ages::{Answer, Question};
use super::offsets::{KnownOffsets, Offsets};
use crate::broker::Broker;
use crate::replica::Hosted;

const INTERVAL: Duration = Duration::from_secs(1);
/// One for each scrape of each broker. What does not fit is asked again.
const MAX_QUEUED_INQUIRIES: usize = 64;

/// The variants are on the wire by position: only append.
#[derive(Serialize, Deserialize)]
enum Note {
    Offsets(Vec<(PartitionId, Offsets)>),
    Questions(Vec<Question>),
    Answers(Vec<Answer>),
}

impl Note {
    fn encode(&self) -> Bytes {
        postcard::to_stdvec(self).expect("plain data always encodes into memory").into()
    }
}

type Inquiry = (BrokerId, Vec<Question>);

pub struct Exchange {
    pub(super) offsets: Mutex<KnownOffsets>,
    /// To the questions of the last scrapes, for the next.
    pub(super) answers: Mutex<Vec<Answer>>,
    inquiries: mpsc::Sender<Inquiry>,
    queue: tokio::sync::Mutex<mpsc::Receiver<Inquiry>>,
}

impl Default for Exchange {
    fn default() -> Self {
        let (inquiries, queue) = mpsc::channel(MAX_QUEUED_INQUIRIES);
        Self { offsets: Mutex::default(), answers: Mutex::default(), inquiries, queue: queue.into() }
    }
}

impl Exchange {
    pub fn receive(&self, from: BrokerId, image_sequence: u64, note: &[u8]) {
        match postcard::from_bytes(note) {
            Ok(Note::Offsets(all)) => {
                let mut known = self.offsets.lock();
                all.into_iter().for_each(|(id, offsets)| _ = known.learn(id, offsets, image_sequence));
            }
            Ok(Note::Questions(questions)) => _ = self.inquiries.try_send((from, questions)),
            Ok(Note::Answers(answers)) => self.answers.lock().extend(answers),
            // A bare heartbeat, or a newer broker's note.
            Err(_) => {}
        }
    }
}

pub(super) fn ask(broker: &Broker, questions: BTreeMap<BrokerId, Vec<Question>>) {
    for (replica, questions) in questions {
        if replica == broker.me.id {
            let _ = broker.metrics.exchange.inquiries.try_send((replica, questions));
        } else {
            broker.peers.send_note(replica, Note::Questions(questions).encode());
        }
    }
}

pub(super) async fn answer(broker: &Broker) {
    let exchange = &broker.metrics.exchange;
    let mut queue = exchange.queue.lock().await;
    while let Some((asker, questions)) = queue.recv().await {
        let hosted = broker.hosted();
        let look_up_all = move || questions.into_iter().filter_map(|question| look_up(&hosted, question)).collect();
        let answers: Vec<Answer> = tokio::task::spawn_blocking(look_up_all).await.unwrap_or_default();
        if asker == broker.me.id {
            exchange.answers.lock().extend(answers);
        } else {
            broker.peers.send_note(asker, Note::Answers(answers).encode());
        }
    }
}

fn look_up(hosted: &Hosted, question: Question) -> Option<Answer> {
    let view = hosted.view(question.partition)?;
    let own_high_watermark = view.position().high_watermark;
    let found = view.reader.first_record_time(question.offset..question.high_watermark.min(own_high_watermark)).ok()?;
    // A replica that is behind cannot say that there is nothing.
    (found.is_some() || own_high_watermark >= question.high_watermark).then_some((question, found))
}

/// Tells every peer of the offsets that have moved, and a new session of them all.
pub(super) async fn spread_offsets(broker: &Broker) {
    let known = &broker.metrics.exchange.offsets;
    let (mut informed, mut seen_rounds, mut seen_sequence) = (BTreeSet::new(), None, 0);
    loop {
        let (rounds, hosted) = (Some(broker.engine.busy_rounds()), broker.hosted());
        if std::mem::replace(&mut seen_sequence, hosted.image.sequence) != seen_sequence {
            known.lock().forget_deleted(&hosted.image);
        }
        let has_worked = std::mem::replace(&mut seen_rounds, rounds) != rounds;
        let news = if has_worked { news(&hosted, &mut known.lock()) } else { None };
        let mut all = None;
        let still_informed = broker.peers.note_outlets().into_iter().filter_map(|(session, outlet)| {
            let note = match informed.contains(&session) {
                true => news.clone(),
                false => Some(all.get_or_insert_with(|| summary(broker.me.id, &hosted, &known.lock())).clone()),
            };
            note.is_none_or(|note| outlet.try_send(note).is_ok()).then_some(session)
        });
        informed = still_informed.collect();
        drop(hosted);
        tokio::time::sleep(INTERVAL).await;
    }
}

fn news(hosted: &Hosted, known: &mut KnownOffsets) -> Option<Bytes> {
    let mut news = Vec::new();
    for (&topic, views) in hosted.topics.iter().map(|(id, topic)| (id, &topic.views)) {
        for (index, position) in (0..).zip(views).filter_map(|(index, view)| Some((index, view.as_ref()?.position()))) {
            let id = PartitionId { topic, index };
            if position.is_current() && known.learn(id, position.into(), hosted.image.sequence) {
                news.push((id, position.into()));
            }
        }
    }
    (!news.is_empty()).then(|| Note::Offsets(news).encode())
}

/// With the partitions that have no leader to tell of them.
fn summary(me: BrokerId, hosted: &Hosted, known: &KnownOffsets) -> Bytes {
    let ours = hosted.image.partitions().filter(|(_, partition)| partition.leader.is_none_or(|leader| leader == me));
    Note::Offsets(ours.filter_map(|(id, _)| Some((id, known.told(id)?))).collect()).encode()
}
