//! The KafkaTopics of one scope as the watch has shown them, and the deletions that they ordered as they went.
//!
//! There is no finalizer. An operator that works through Roles loses its rights along with a namespace, and one that
//! was uninstalled is not there at all: either way a finalizer would keep the namespace forever. So a topic is deleted
//! only if an operator sees its resource go. Replicas that stand by watch too, in case the leader goes before it acts.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use kube::runtime::watcher::Event;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::claim::Claim;
use super::crd::DeletionPolicy;
use crate::lean::LeanObject;

/// After this an order is void: the topic may have been taken back into use.
pub const ORDER_LIFETIME: Duration = Duration::from_secs(300);
const MAX_ORDERS_PER_CLUSTER: usize = 100_000;

#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct ClusterKey {
    pub namespace: String,
    pub name: String,
}

/// A KafkaTopic with `deletionPolicy: Delete` that is gone.
#[derive(Clone, Debug)]
pub struct Order {
    pub claim: Arc<Claim>,
    /// Why the topic must stay all the same, as far as was known when the resource went.
    pub objection: Option<String>,
    pub seen: Instant,
}

/// By the resource's name.
type Claims = BTreeMap<String, Arc<Claim>>;

#[derive(Default)]
struct Entry {
    claims: Claims,
    orders: VecDeque<Order>,
    changed: Arc<Notify>,
}

pub struct Work {
    pub claims: Vec<Arc<Claim>>,
    pub orders: Vec<Order>,
    pub changed: Arc<Notify>,
}

#[derive(Default)]
pub struct Inventory {
    clusters: BTreeMap<ClusterKey, Entry>,
    /// A list under way. Until it is whole, it could miss a topic's owner.
    listed: BTreeMap<ClusterKey, Claims>,
}

impl Inventory {
    pub fn record(&mut self, event: Event<LeanObject>, now: Instant) {
        match event {
            Event::Init => self.listed.clear(),
            Event::InitApply(object) => {
                let (key, claim) = read(object);
                self.listed.entry(key).or_default().insert(claim.name.clone(), claim);
            }
            Event::InitDone => self.replace_all(now),
            Event::Apply(object) => {
                let (key, claim) = read(object);
                let entry = self.clusters.entry(key).or_default();
                entry.claims.insert(claim.name.clone(), claim);
                entry.changed.notify_one();
            }
            Event::Delete(object) => {
                let (key, gone) = read(object);
                let entry = self.clusters.entry(key).or_default();
                entry.claims.remove(&gone.name);
                let heir = entry.claims.values().find(|other| other.topic == gone.topic);
                let objection = heir.map(|heir| format!("the KafkaTopic {} names it too", heir.name));
                entry.order(gone, objection, now);
                entry.changed.notify_one();
            }
        }
        self.clusters.retain(|_, entry| {
            while entry.orders.pop_front_if(|order| now - order.seen > ORDER_LIFETIME).is_some() {}
            !entry.is_empty()
        });
    }

    fn replace_all(&mut self, now: Instant) {
        let mut listed = std::mem::take(&mut self.listed);
        for key in listed.keys() {
            self.clusters.entry(key.clone()).or_default();
        }
        for (key, entry) in &mut self.clusters {
            let before = std::mem::replace(&mut entry.claims, listed.remove(key).unwrap_or_default());
            for (name, old) in before {
                // Its policy may have changed before it went.
                if entry.claims.get(&name).is_none_or(|new| new.uid != old.uid) {
                    entry.order(old, Some("the operator did not see how its KafkaTopic ended".to_owned()), now);
                }
            }
            entry.changed.notify_one();
        }
    }

    pub fn clusters(&self) -> impl Iterator<Item = &ClusterKey> {
        self.clusters.keys()
    }

    /// Asks for a pass, if the cluster has any KafkaTopics.
    pub fn wake(&self, key: &ClusterKey) {
        if let Some(entry) = self.clusters.get(key) {
            entry.changed.notify_one();
        }
    }

    pub fn work(&self, key: &ClusterKey) -> Option<Work> {
        self.clusters.get(key).map(|entry| Work {
            claims: entry.claims.values().cloned().collect(),
            orders: entry.orders.iter().cloned().collect(),
            changed: entry.changed.clone(),
        })
    }

    /// Forgets orders that were carried out or given up.
    pub fn settle(&mut self, key: &ClusterKey, is_settled: impl Fn(&Order) -> bool) {
        let Some(entry) = self.clusters.get_mut(key) else { return };
        entry.orders.retain(|order| !is_settled(order));
        if entry.is_empty() {
            self.clusters.remove(key);
        }
    }
}

impl Entry {
    fn order(&mut self, claim: Arc<Claim>, objection: Option<String>, seen: Instant) {
        if claim.deletion_policy != DeletionPolicy::Delete {
            return;
        }
        if self.orders.len() < MAX_ORDERS_PER_CLUSTER {
            self.orders.push_back(Order { claim, objection, seen });
        } else {
            tracing::warn!(topic = claim.topic, "too many deletions are waiting, so this topic is kept");
        }
    }

    fn is_empty(&self) -> bool {
        self.claims.is_empty() && self.orders.is_empty()
    }
}

impl Drop for Entry {
    /// So that whoever waits on it finds out that it is gone.
    fn drop(&mut self) {
        self.changed.notify_one();
    }
}

fn read(object: LeanObject) -> (ClusterKey, Arc<Claim>) {
    let namespace = object.metadata.namespace.clone().unwrap_or_default();
    let claim = Claim::from(object);
    (ClusterKey { namespace, name: claim.cluster.clone() }, Arc::new(claim))
}
