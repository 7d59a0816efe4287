//! Sets of partitions, and how topics change from one image to the next.

use std::collections::BTreeSet;
use std::sync::Arc;

use taffrail_metadata::{Image, PartitionId, Topic, TopicId};

pub(crate) type Partitions = BTreeSet<PartitionId>;

pub(crate) fn by_topic(partitions: &Partitions) -> impl Iterator<Item = (TopicId, Vec<i32>)> {
    let mut rest = partitions.iter().peekable();
    std::iter::from_fn(move || {
        let topic = rest.peek()?.topic;
        Some((topic, std::iter::from_fn(|| rest.next_if(|next| next.topic == topic).map(|next| next.index)).collect()))
    })
}

/// Like [`by_topic`], without the topics that are gone.
pub(crate) fn by_known_topic<'a>(
    partitions: &Partitions,
    image: &'a Image,
) -> impl Iterator<Item = (&'a Topic, Vec<i32>)> {
    by_topic(partitions).filter_map(|(id, indexes)| Some((&**image.topics.get(&id)?, indexes)))
}

pub(crate) fn partitions_of(topic: TopicId, indexes: &[i32]) -> impl Iterator<Item = PartitionId> {
    indexes.iter().map(move |&index| PartitionId { topic, index })
}

#[derive(Default)]
pub(crate) struct TopicChanges {
    pub created: Vec<Arc<Topic>>,
    pub grown: BTreeSet<TopicId>,
    pub deleted: BTreeSet<TopicId>,
}

impl TopicChanges {
    pub fn between(old: &Image, new: &Image) -> Self {
        let deleted = old.topics.keys().filter(|id| !new.topics.contains_key(id)).copied().collect();
        let mut changes = Self { deleted, ..Self::default() };
        for (id, topic) in &new.topics {
            match old.topics.get(id) {
                None => changes.created.push(topic.clone()),
                Some(before) if before.partitions.len() != topic.partitions.len() => drop(changes.grown.insert(*id)),
                Some(_) => {}
            }
        }
        changes
    }

    pub fn is_empty(&self) -> bool {
        self.created.is_empty() && self.grown.is_empty() && self.deleted.is_empty()
    }
}
