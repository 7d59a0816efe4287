//! Kafka's access control lists. Each enum's numbers are those of its protocol, and its names are stored.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// As a literal name, any resource. As a host, any address.
pub const WILDCARD: &str = "*";
/// The only name of the only resource of its kind.
pub const CLUSTER_NAME: &str = "kafka-cluster";

macro_rules! numbered {
    ($($(#[$doc:meta])* $name:ident { $($variant:ident = $code:literal,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum $name {
            $($variant = $code,)*
        }

        impl $name {
            pub fn from_code(code: i8) -> Option<Self> {
                match code {
                    $($code => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    )*};
}

numbered! {
    /// Nothing asks for a right on the last two. They are kept for the scripts that grant them.
    ResourceKind { Topic = 2, Group = 3, Cluster = 4, TransactionalId = 5, DelegationToken = 6, User = 7, }
    Pattern { Literal = 3, Prefixed = 4, }
    Operation {
        All = 2, Read = 3, Write = 4, Create = 5, Delete = 6, Alter = 7, Describe = 8, ClusterAction = 9,
        DescribeConfigs = 10, AlterConfigs = 11, IdempotentWrite = 12, CreateTokens = 13, DescribeTokens = 14,
        TwoPhaseCommit = 15,
    }
    Permission { Deny = 2, Allow = 3, }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Acl {
    pub kind: ResourceKind,
    pub pattern: Pattern,
    pub name: String,
    pub entry: AclEntry,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AclEntry {
    /// Such as `User:app`, or `User:*`.
    pub principal: String,
    pub host: String,
    pub operation: Operation,
    pub permission: Permission,
}

type ByName = BTreeMap<String, BTreeSet<AclEntry>>;

/// No map or set within is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Acls(BTreeMap<ResourceKind, BTreeMap<Pattern, ByName>>);

impl Acls {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn count(&self) -> usize {
        self.0.values().flat_map(BTreeMap::values).flat_map(BTreeMap::values).map(BTreeSet::len).sum()
    }

    pub fn contains(&self, acl: &Acl) -> bool {
        self.by_name(acl.kind, acl.pattern).get(&acl.name).is_some_and(|entries| entries.contains(&acl.entry))
    }

    /// Each resource pattern with its entries.
    pub fn iter(&self) -> impl Iterator<Item = (ResourceKind, Pattern, &str, &BTreeSet<AclEntry>)> {
        let lists =
            self.0.iter().flat_map(|(&kind, own)| own.iter().map(move |(&pattern, names)| (kind, pattern, names)));
        lists.flat_map(|(kind, pattern, names)| {
            names.iter().map(move |(name, entries)| (kind, pattern, &name[..], entries))
        })
    }

    /// The entries of every pattern that takes in this resource.
    pub fn about<'a>(&'a self, kind: ResourceKind, name: &'a str) -> impl Iterator<Item = &'a AclEntry> {
        let literal = self.by_name(kind, Pattern::Literal);
        let literal = [name, WILDCARD].into_iter().filter_map(|name| literal.get(name));
        literal.chain(with_prefix_of(self.by_name(kind, Pattern::Prefixed), name)).flatten()
    }

    fn by_name(&self, kind: ResourceKind, pattern: Pattern) -> &ByName {
        static NONE: ByName = BTreeMap::new();
        self.0.get(&kind).and_then(|own| own.get(&pattern)).unwrap_or(&NONE)
    }

    pub(crate) fn add(&mut self, acl: &Acl) {
        let names = self.0.entry(acl.kind).or_default().entry(acl.pattern).or_default();
        names.entry(acl.name.clone()).or_default().insert(acl.entry.clone());
    }

    pub(crate) fn remove(&mut self, acl: &Acl) {
        let patterns = self.0.entry(acl.kind).or_default();
        let names = patterns.entry(acl.pattern).or_default();
        let mut entries = names.remove(&acl.name).unwrap_or_default();
        entries.remove(&acl.entry);
        names.extend((!entries.is_empty()).then(|| (acl.name.clone(), entries)));
        patterns.retain(|_, names| !names.is_empty());
        self.0.retain(|_, patterns| !patterns.is_empty());
    }
}

/// Searches backwards from `name`. Each key on the way tells how long a prefix that is still to be found can be.
fn with_prefix_of<'a>(prefixed: &'a ByName, mut name: &'a str) -> impl Iterator<Item = &'a BTreeSet<AclEntry>> {
    use std::ops::Bound::{Included, Unbounded};
    std::iter::from_fn(move || {
        loop {
            let (key, entries) = prefixed.range::<str, _>((Unbounded, Included(name))).next_back()?;
            let shared = key.bytes().zip(name.bytes()).take_while(|(one, other)| one == other).count();
            let is_prefix = shared == key.len();
            // No prefix is empty.
            name = &name[..name.floor_char_boundary(shared.checked_sub(usize::from(is_prefix))?)];
            if is_prefix {
                return Some(entries);
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_for_prefixes_finds_what_trying_each_finds() {
        let letters = ["a", "b", "é", "ê"];
        let longer = |words: &[String]| {
            words.iter().flat_map(|word| letters.map(|letter| format!("{word}{letter}"))).collect::<Vec<_>>()
        };
        let (one, mut acls) = (letters.map(String::from), Acls::default());
        let words = [&one[..], &longer(&one), &longer(&longer(&one))].concat();
        let acl = |name: &String| {
            let entry = AclEntry {
                principal: name.clone(),
                host: String::new(),
                operation: Operation::All,
                permission: Permission::Allow,
            };
            Acl { kind: ResourceKind::Topic, pattern: Pattern::Prefixed, name: name.clone(), entry }
        };
        for step in 1..6 {
            let prefixes: Vec<_> = words.iter().step_by(step).collect();
            prefixes.iter().for_each(|prefix| acls.add(&acl(prefix)));
            for name in &words {
                let found: BTreeSet<_> = acls.about(ResourceKind::Topic, name).map(|entry| &entry.principal).collect();
                assert_eq!(found, prefixes.iter().copied().filter(|prefix| name.starts_with(*prefix)).collect());
            }
            words.iter().for_each(|word| acls.remove(&acl(word)));
            assert!(acls.is_empty());
        }
    }
}
