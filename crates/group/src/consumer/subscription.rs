//! What members subscribe to, and which topics that is.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use regex::bytes::{Regex, RegexBuilder};
use taffrail_metadata::{Image, Topic, TopicId, is_internal_topic};
use taffrail_protocol::ErrorCode;

use crate::call::{Refusal, refusal};
use crate::limits::{MAX_COMPILED_REGEX_BYTES, MAX_REGEX_BYTES, MAX_REGEX_SUBSCRIPTIONS};
use crate::topics::TopicChanges;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Subscription {
    pub names: BTreeSet<String>,
    pub regex: Option<String>,
}

impl Subscription {
    pub fn size_bytes(&self) -> usize {
        self.names.iter().chain(&self.regex).map(|text| text.len() + 8).sum()
    }

    /// Those of `topics` that the regular expression takes in. As in Java consumers, it skips internal topics.
    fn matches<'a>(&self, topics: impl Iterator<Item = &'a Arc<Topic>>) -> Vec<TopicId> {
        let Some(Ok(regex)) = self.regex.as_deref().map(compile) else { return Vec::new() };
        let matching = topics.filter(|topic| regex.is_match(topic.name.as_bytes()) && !is_internal_topic(&topic.name));
        matching.map(|topic| topic.id).collect()
    }
}

/// Compiles an RE2 expression that must match a whole name. Matching takes time linear in the name.
pub fn compile_regex(pattern: &str) -> Result<Regex, String> {
    if pattern.len() > MAX_REGEX_BYTES {
        return Err(format!("a regular expression has at most {MAX_REGEX_BYTES} bytes"));
    }
    // Topic names are ASCII.
    let build = |pattern: &str| RegexBuilder::new(pattern).unicode(false).size_limit(MAX_COMPILED_REGEX_BYTES).build();
    let pattern = expand_quotes(pattern);
    // By itself first, or `a)|(b` would pass.
    let whole = build(&pattern).and_then(|_| build(&format!("^(?:{pattern})$")));
    whole.map_err(|error| format!("the subscription is not a valid regular expression: {error}"))
}

fn compile(pattern: &str) -> Result<Regex, Refusal> {
    compile_regex(pattern).map_err(|why| refusal(ErrorCode::INVALID_REGULAR_EXPRESSION, why))
}

/// Rewrites RE2's `\Q...\E`, which Java's `Pattern.quote` makes and the regex crate lacks.
fn expand_quotes(mut rest: &str) -> String {
    let mut expanded = String::new();
    while let Some((before, after)) = rest.split_once('\\') {
        expanded.push_str(before);
        if let Some(quoted) = after.strip_prefix('Q') {
            let literal;
            (literal, rest) = quoted.split_once("\\E").unwrap_or((quoted, ""));
            expanded.push_str(&regex::escape(literal));
        } else {
            let escaped;
            (escaped, rest) = after.split_at(after.ceil_char_boundary(1));
            expanded.extend(["\\", escaped]);
        }
    }
    expanded + rest
}

struct Resolved {
    members: usize,
    topics: BTreeSet<TopicId>,
}

/// The different subscriptions of a group. Members that subscribe alike share one allocation.
#[derive(Default)]
pub(crate) struct Subscriptions(BTreeMap<Arc<Subscription>, Resolved>);

impl Subscriptions {
    pub fn check(&self, subscription: &Subscription) -> Result<(), Refusal> {
        let Some(pattern) = subscription.regex.as_deref().filter(|_| !self.0.contains_key(subscription)) else {
            return Ok(());
        };
        if self.0.keys().filter(|known| known.regex.is_some()).count() >= MAX_REGEX_SUBSCRIPTIONS {
            let why = format!("a group has at most {MAX_REGEX_SUBSCRIPTIONS} different regular expressions");
            return Err(refusal(ErrorCode::INVALID_REGULAR_EXPRESSION, why));
        }
        compile(pattern).map(drop)
    }

    /// Returns the shared copy.
    pub fn add(&mut self, subscription: &Arc<Subscription>, image: &Image) -> Arc<Subscription> {
        let entry = self.0.entry(subscription.clone());
        let shared = entry.key().clone();
        let resolve = || {
            let named = subscription.names.iter().filter_map(|name| image.topic_ids.get(name)).copied();
            Resolved { members: 0, topics: named.chain(subscription.matches(image.topics.values())).collect() }
        };
        entry.or_insert_with(resolve).members += 1;
        shared
    }

    pub fn remove(&mut self, subscription: &Subscription) {
        match self.0.get_mut(subscription) {
            Some(Resolved { members: members @ 2.., .. }) => *members -= 1,
            _ => drop(self.0.remove(subscription)),
        }
    }

    /// Returns whether the partitions to assign have changed.
    pub fn follow(&mut self, changes: &TopicChanges) -> bool {
        let mut affected = false;
        for (subscription, Resolved { topics, .. }) in &mut self.0 {
            affected |= !topics.is_disjoint(&changes.grown);
            for deleted in &changes.deleted {
                affected |= topics.remove(deleted);
            }
            if !changes.created.is_empty() {
                let named = changes.created.iter().filter(|topic| subscription.names.contains(&topic.name));
                for created in named.map(|topic| topic.id).chain(subscription.matches(changes.created.iter())) {
                    affected |= topics.insert(created);
                }
            }
        }
        affected
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Arc<Subscription>, &BTreeSet<TopicId>)> {
        self.0.iter().map(|(subscription, resolved)| (subscription, &resolved.topics))
    }

    /// Every subscribed topic that exists.
    pub fn partition_counts(&self, image: &Image) -> BTreeMap<TopicId, i32> {
        let ids: BTreeSet<&TopicId> = self.0.values().flat_map(|resolved| &resolved.topics).collect();
        ids.into_iter().filter_map(|id| Some((*id, image.topics.get(id)?.partitions.len() as i32))).collect()
    }
}
