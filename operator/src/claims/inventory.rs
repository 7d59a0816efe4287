//! One scope's resources of one kind as the watch has shown them, and the deletions that they ordered as they went.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use kube::runtime::watcher::Event;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::{Claim, Claimant};
use crate::lean::LeanObject;

/// After this an order is void: its subject may have been taken back into use.
pub const ORDER_LIFETIME: Duration = Duration::from_secs(300);
const MAX_ORDERS_PER_CLUSTER: usize = 100_000;

#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct ClusterKey {
    pub namespace: String,
    pub name: String,
}

/// A resource with `deletionPolicy: Delete` that is gone.
#[derive(Clone, Debug)]
pub struct Order<K: Claimant> {
    pub claim: Arc<Claim<K>>,
    /// Why its subject must stay all the same, as far as was known when the resource went.
    pub objection: Option<String>,
    pub seen: Instant,
}

/// By the resource's name.
type Claims<K> = BTreeMap<String, Arc<Claim<K>>>;

struct Entry<K: Claimant> {
    claims: Claims<K>,
    orders: VecDeque<Order<K>>,
    has_duty: bool,
    changed: Arc<Notify>,
}

impl<K: Claimant> Default for Entry<K> {
    fn default() -> Self {
        Self { claims: Claims::new(), orders: VecDeque::new(), has_duty: false, changed: Arc::default() }
    }
}

pub struct Work<K: Claimant> {
    pub claims: Vec<Arc<Claim<K>>>,
    pub orders: Vec<Order<K>>,
    pub changed: Arc<Notify>,
}

pub struct Inventory<K: Claimant> {
    clusters: BTreeMap<ClusterKey, Entry<K>>,
    /// A list under way. Until it is whole, it could miss an owner.
    listed: BTreeMap<ClusterKey, Claims<K>>,
    /// Until the first list is whole, a missing claim proves nothing.
    is_listed: bool,
}

impl<K: Claimant> Default for Inventory<K> {
    fn default() -> Self {
        Self { clusters: BTreeMap::new(), listed: BTreeMap::new(), is_listed: false }
    }
}

impl<K: Claimant> Inventory<K> {
    pub fn record(&mut self, event: Event<LeanObject>, now: Instant) {
        match event {
            Event::Init => self.listed.clear(),
            Event::InitApply(object) => {
                let (key, claim) = read::<K>(object);
                self.listed.entry(key).or_default().insert(claim.name.clone(), claim);
            }
            Event::InitDone => self.replace_all(now),
            Event::Apply(object) => {
                let (key, claim) = read::<K>(object);
                let entry = self.clusters.entry(key).or_default();
                entry.claims.insert(claim.name.clone(), claim);
                entry.changed.notify_one();
            }
            Event::Delete(object) => {
                let (key, gone) = read::<K>(object);
                let entry = self.clusters.entry(key).or_default();
                entry.claims.remove(&gone.name);
                let heir = entry.claims.values().find(|other| other.subject == gone.subject);
                let objection = heir.map(|heir| format!("the {} {} names it too", K::resource().kind, heir.name));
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
        self.is_listed = true;
        let mut listed = std::mem::take(&mut self.listed);
        for key in listed.keys() {
            self.clusters.entry(key.clone()).or_default();
        }
        for (key, entry) in &mut self.clusters {
            let before = std::mem::replace(&mut entry.claims, listed.remove(key).unwrap_or_default());
            for (name, old) in before {
                // Its policy may have changed before it went.
                if entry.claims.get(&name).is_none_or(|new| new.uid != old.uid) {
                    entry.order(
                        old,
                        Some(format!("the operator did not see how its {} ended", K::resource().kind)),
                        now,
                    );
                }
            }
            entry.changed.notify_one();
        }
    }

    pub fn clusters(&self) -> impl Iterator<Item = &ClusterKey> {
        self.clusters.keys().filter(|_| self.is_listed)
    }

    /// Asks for a pass, if the cluster has any claims.
    pub fn wake(&self, key: &ClusterKey) {
        if let Some(entry) = self.clusters.get(key) {
            entry.changed.notify_one();
        }
    }

    /// A cluster with a duty gets passes though it has no claims.
    pub fn set_duty(&mut self, key: &ClusterKey, has_duty: bool) {
        let entry = self.clusters.entry(key.clone()).or_default();
        entry.has_duty = has_duty;
        if has_duty {
            entry.changed.notify_one();
        } else if entry.is_empty() {
            self.clusters.remove(key);
        }
    }

    pub fn work(&self, key: &ClusterKey) -> Option<Work<K>> {
        self.clusters.get(key).map(|entry| Work {
            claims: entry.claims.values().cloned().collect(),
            orders: entry.orders.iter().cloned().collect(),
            changed: entry.changed.clone(),
        })
    }

    /// Forgets orders that were carried out or given up.
    pub fn settle(&mut self, key: &ClusterKey, is_settled: impl Fn(&Order<K>) -> bool) {
        let Some(entry) = self.clusters.get_mut(key) else { return };
        entry.orders.retain(|order| !is_settled(order));
        if entry.is_empty() {
            self.clusters.remove(key);
        }
    }
}

impl<K: Claimant> Entry<K> {
    fn order(&mut self, claim: Arc<Claim<K>>, objection: Option<String>, seen: Instant) {
        if !claim.orders_deletion {
            return;
        }
        if self.orders.len() < MAX_ORDERS_PER_CLUSTER {
            self.orders.push_back(Order { claim, objection, seen });
        } else {
            tracing::warn!(name = claim.subject, "too many deletions are waiting, so this {} is kept", K::NOUN);
        }
    }

    fn is_empty(&self) -> bool {
        self.claims.is_empty() && self.orders.is_empty() && !self.has_duty
    }
}

impl<K: Claimant> Drop for Entry<K> {
    /// So that whoever waits on it finds out that it is gone.
    fn drop(&mut self) {
        self.changed.notify_one();
    }
}

fn read<K: Claimant>(object: LeanObject) -> (ClusterKey, Arc<Claim<K>>) {
    let namespace = object.metadata.namespace.clone().unwrap_or_default();
    let claim = Claim::<K>::from(object);
    (ClusterKey { namespace, name: claim.cluster.clone() }, Arc::new(claim))
}
