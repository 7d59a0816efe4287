//! All of one cluster's KafkaUsers against its image: the records of one swap, and each resource's standing. Pure.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use taffrail_metadata::{Image, Reason, Record, Refusal, Scram, SealedCredential};

use super::claim::Claim;
use super::grants::Grants;
use crate::claims::{Obstacle, Progress, Rank, ranks};

/// Planning shares a thread with the operator's Lease, and the brokers wait behind a large swap. The rest is left for
/// the next plan. A user is never split. Revocations have as much again, so that they wait for nothing else.
const MAX_RECORDS_PER_SWAP: usize = 500;

/// By user, the uid of the KafkaUser that its grants came from.
pub type Holders = BTreeMap<String, String>;
/// By a KafkaUser's uid, the credential for its password.
pub type Credentials = BTreeMap<String, Result<(Scram, SealedCredential), Obstacle>>;

#[derive(Debug, Default)]
pub struct Plan {
    pub records: Vec<Record>,
    /// What the ledger must say before the records are written.
    pub holders: Holders,
    /// The users from whom the records take everything.
    pub revoked: Vec<String>,
    /// One for each claim, in their order.
    pub standings: Vec<Standing>,
}

/// How a claim stands before the plan's records apply.
#[derive(Clone, Debug, PartialEq)]
pub struct Standing {
    pub progress: Progress,
    pub is_owner: bool,
    pub conflict: Option<String>,
}

pub fn plan(image: &Image, holders: &Holders, claims: &[Arc<Claim>], credentials: &Credentials) -> Plan {
    let (granted, nothing) = (Grants::by_user(&image.access), Grants::default());
    let mut swap = Swap { before: image, after: None, records: Vec::new() };
    let (mut next, mut standings, mut claimed) = (holders.clone(), Vec::new(), BTreeSet::new());
    for (claim, rank) in claims.iter().zip(ranks(claims)) {
        let (user, has) = (claim.subject.as_str(), granted.get(claim.subject.as_str()).unwrap_or(&nothing));
        let is_heir = holders.get(user).is_some_and(|holder| *holder != claim.uid);
        let progress = match wanted(claim, &rank, credentials) {
            Err(obstacle) => Progress::Held(obstacle),
            Ok(wanted) if wanted == *has => Progress::AsWanted,
            Ok(_) if swap.records.len() >= MAX_RECORDS_PER_SWAP => Progress::Changing(Vec::new()),
            Ok(wanted) => match swap.change(user, has, &wanted, is_heir) {
                Ok(()) => Progress::Changing(has.deeds(&wanted)),
                Err(refusal) => Progress::Held(refused(refusal)),
            },
        };
        let is_held = matches!(progress, Progress::Held(_));
        // An heir becomes the holder only once nothing is left of what its predecessor had.
        if progress == Progress::AsWanted || (!is_held && !next.contains_key(user)) {
            next.insert(user.to_owned(), claim.uid.clone());
        }
        // A holder whose spec is at fault keeps what it has. An heir at fault inherits nothing.
        if is_held {
            claimed.extend(holders.iter().filter(|(_, uid)| **uid == claim.uid).map(|(user, _)| user.as_str()));
        } else {
            claimed.insert(user);
        }
        standings.push(Standing { progress, is_owner: rank.owner, conflict: rank.conflict });
    }

    let (mut revoked, room) = (Vec::new(), swap.records.len() + MAX_RECORDS_PER_SWAP);
    for user in holders.keys().filter(|user| !claimed.contains(user.as_str())) {
        match granted.get(user.as_str()) {
            None => drop(next.remove(user)),
            Some(has) if swap.records.len() < room && swap.change(user, has, &nothing, false).is_ok() => {
                revoked.push(user.clone());
            }
            Some(_) => {}
        }
    }
    Plan { records: swap.records, holders: next, revoked, standings }
}

pub fn plan_without_image(obstacle: &Obstacle, claims: &[Arc<Claim>]) -> Plan {
    let standings = claims.iter().zip(ranks(claims)).map(|(claim, rank)| Standing {
        progress: Progress::Held(rank.obstacle(claim).unwrap_or_else(|| obstacle.clone())),
        is_owner: rank.owner,
        conflict: rank.conflict,
    });
    Plan { standings: standings.collect(), ..Plan::default() }
}

impl Plan {
    /// For when the records may not or cannot be written. Users that need none are not affected.
    pub fn held_back(mut self, obstacle: &Obstacle) -> Self {
        self.standings.iter_mut().for_each(|standing| standing.progress.hold_back(obstacle));
        Self { records: Vec::new(), revoked: Vec::new(), ..self }
    }
}

fn wanted(claim: &Claim, rank: &Rank, credentials: &Credentials) -> Result<Grants, Obstacle> {
    rank.obstacle(claim).map_or(Ok(()), Err)?;
    let wanted = claim.wanted.as_ref().map_err(Obstacle::invalid)?;
    let mut grants = wanted.grants.clone();
    if wanted.has_password() {
        let unread = || Err(Obstacle::new("Pending", "its Secret has yet to be read"));
        grants.credentials.extend([credentials.get(&claim.uid).cloned().unwrap_or_else(unread)?]);
    }
    Ok(grants)
}

fn refused(refusal: Refusal) -> Obstacle {
    match refusal.reason {
        Reason::LimitReached => Obstacle::new("LimitReached", refusal.message),
        _ => Obstacle::invalid(format!("spec: {refusal}")),
    }
}

struct Swap<'a> {
    before: &'a Image,
    /// With the records applied. Made when it is first needed, and again after a refusal.
    after: Option<Image>,
    records: Vec<Record>,
}

impl Swap<'_> {
    /// Whole or not at all. For an heir the user is made anew, which ends its predecessor's connections.
    fn change(&mut self, user: &str, has: &Grants, wanted: &Grants, is_heir: bool) -> Result<(), Refusal> {
        let mut after = self.after.take().unwrap_or_else(|| {
            let mut image = self.before.clone();
            self.records.iter().for_each(|record| image.apply(record));
            image
        });
        let between = if is_heir { &Grants::default() } else { has };
        let taken = has.change_to(between, user, &mut after)?;
        self.records.extend([taken, between.change_to(wanted, user, &mut after)?].concat());
        self.after = Some(after);
        Ok(())
    }
}
