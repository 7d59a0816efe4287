//! How fast users and clients may write and read.

use serde::{Deserialize, Serialize};

/// Whom a quota is for. At least one of the two is not `Absent`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Entity<S = String> {
    pub user: Subject<S>,
    pub client: Subject<S>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Subject<S = String> {
    /// All of them share the quota.
    Absent,
    /// Each that has no quota of its own gets this one.
    Default,
    Named(S),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Flow {
    Produce,
    Fetch,
}

/// In bytes a second, on each broker. Sorted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quotas(Vec<(Entity, Flow, u64)>);

impl Subject {
    pub fn as_ref(&self) -> Subject<&str> {
        match self {
            Self::Absent => Subject::Absent,
            Self::Default => Subject::Default,
            Self::Named(name) => Subject::Named(name),
        }
    }
}

impl Entity {
    pub fn as_ref(&self) -> Entity<&str> {
        Entity { user: self.user.as_ref(), client: self.client.as_ref() }
    }
}

impl Quotas {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn all(&self) -> &[(Entity, Flow, u64)] {
        &self.0
    }

    pub fn get(&self, entity: &Entity<&str>, flow: Flow) -> Option<u64> {
        self.find(entity, flow).ok().map(|position| self.0[position].2)
    }

    pub(crate) fn set(&mut self, entity: &Entity, flow: Flow, rate: Option<u64>) {
        let found = self.find(&entity.as_ref(), flow);
        let old = found.map_or_else(|gap| gap..gap, |position| position..position + 1);
        self.0.splice(old, rate.map(|rate| (entity.clone(), flow, rate)));
    }

    fn find(&self, entity: &Entity<&str>, flow: Flow) -> Result<usize, usize> {
        self.0.binary_search_by(|(known, known_flow, _)| known.as_ref().cmp(entity).then(known_flow.cmp(&flow)))
    }
}
