//! Changes to credentials, ACLs and quotas.

use std::net::IpAddr;

use super::Proposed;
use crate::{
    Acl, CLUSTER_NAME, Entity, Flow, Image, Reason, Record, ResourceKind, Scram, SealedCredential, Subject, WILDCARD,
};

const MAX_USERS: usize = 10_000;
const MAX_NAME_BYTES: usize = 256;
const MAX_ACLS: usize = 20_000;
const MAX_QUOTAS: usize = 20_000;
/// Room for a group's id, or a certificate's subject.
const MAX_ACL_TEXT_BYTES: usize = 1_024;

pub fn set_credential(image: &Image, user: &str, scram: Scram, sealed: SealedCredential) -> Proposed {
    if !(1..=MAX_NAME_BYTES).contains(&user.len()) || user.contains(char::is_control) {
        let message = format!("a user's name has from 1 to {MAX_NAME_BYTES} bytes, and no control character");
        return Err(Reason::InvalidCredential.because(message));
    }
    let known = &image.access.credentials;
    if known.len() >= MAX_USERS && !known.contains_key(user) {
        return Err(Reason::LimitReached.because(format!("a cluster has at most {MAX_USERS} users")));
    }
    Ok(vec![Record::SetCredential { user: user.to_owned(), scram, sealed: Some(sealed) }])
}

pub fn delete_credential(image: &Image, user: &str, scram: Scram) -> Proposed {
    if !image.access.credentials.get(user).is_some_and(|own| own.contains_key(&scram)) {
        return Err(Reason::UnknownCredential.because(format!("the user has no {} credential", scram.name())));
    }
    Ok(vec![Record::SetCredential { user: user.to_owned(), scram, sealed: None }])
}

pub fn add_acl(image: &Image, acl: &Acl) -> Proposed {
    let Acl { kind, name, entry, .. } = acl;
    let invalid = |why: String| Err(Reason::InvalidRequest.because(why));
    if [name, &entry.principal].iter().any(|text| !(1..=MAX_ACL_TEXT_BYTES).contains(&text.len())) {
        return invalid(format!("an ACL's resource and principal have from 1 to {MAX_ACL_TEXT_BYTES} bytes"));
    }
    if *kind == ResourceKind::Cluster && name != CLUSTER_NAME {
        return invalid(format!("the only name of the cluster resource is {CLUSTER_NAME}"));
    }
    if !entry.principal.contains(':') {
        return invalid(format!(
            "a principal has a type and a name, as in User:app, but {:?} has not",
            entry.principal
        ));
    }
    // A rule that denies a host name would never apply.
    if entry.host != WILDCARD && entry.host.parse::<IpAddr>().is_err() {
        return invalid(format!("an ACL's host is * or an IP address, not {:?}", entry.host));
    }
    if image.access.acls.contains(acl) {
        return Ok(Vec::new());
    }
    if image.access.acls.count() >= MAX_ACLS {
        return Err(Reason::LimitReached.because(format!("a cluster has at most {MAX_ACLS} ACLs")));
    }
    Ok(vec![Record::AddAcl(Box::new(acl.clone()))])
}

/// `None` removes it.
pub fn set_quota(image: &Image, entity: &Entity, flow: Flow, rate: Option<u64>) -> Proposed {
    let is_valid = |subject: &Subject| !matches!(subject, Subject::Named(name) if name.len() > MAX_ACL_TEXT_BYTES);
    if !is_valid(&entity.user) || !is_valid(&entity.client) {
        return Err(Reason::InvalidRequest.because(format!("a name in a quota has at most {MAX_ACL_TEXT_BYTES} bytes")));
    }
    let (quotas, old) = (&image.access.quotas, image.access.quotas.get(&entity.as_ref(), flow));
    if old.is_none() && rate.is_some() && quotas.all().len() >= MAX_QUOTAS {
        return Err(Reason::LimitReached.because(format!("a cluster has at most {MAX_QUOTAS} quotas")));
    }
    Ok((old != rate).then(|| Record::SetQuota { entity: entity.clone(), flow, rate }).into_iter().collect())
}
