//! From a KafkaUser's spec to what it wants, or to a sentence that names the field at fault.

use std::collections::BTreeSet;
use std::net::IpAddr;

use kube::api::ApiResource;
use serde_json::Value;
use taffrail_metadata::{Acl, AclEntry, CLUSTER_NAME, Flow, Operation, Pattern, Permission, ResourceKind, WILDCARD};
use x509_cert::name::Name;

use super::crd::{
    AclRule, KafkaUser, KafkaUserSpec, KafkaUserStatus, PatternType, ResourceType, RuleType, UserAuthentication,
};
use super::grants::{Grants, principal};
use crate::claims::{self, Claimant, parse_spec};
use crate::crd::Mechanism;
use crate::secrets;

#[derive(Clone, Debug)]
pub struct Users;

pub type Claim = claims::Claim<Users>;

#[derive(Clone, Debug)]
pub struct Wanted {
    pub authentication: UserAuthentication,
    /// Without the credential, which takes a Secret.
    pub grants: Grants,
}

impl Wanted {
    pub fn has_password(&self) -> bool {
        self.authentication.type_ != Mechanism::Tls
    }
}

impl Claimant for Users {
    const NOUN: &str = "user";
    const SAME: &str = "SameUser";
    type Wanted = Wanted;
    type Status = KafkaUserStatus;

    fn resource() -> ApiResource {
        ApiResource::erase::<KafkaUser>(&())
    }

    fn subject(name: &str, spec: &Value) -> String {
        let prefix = if spec["authentication"]["type"] == "TLS" { "CN=" } else { "" };
        spec["userName"].as_str().map_or_else(|| format!("{prefix}{name}"), str::to_owned)
    }

    fn wanted(spec: &Value, user: &str) -> Result<Wanted, String> {
        let KafkaUserSpec { authentication, acls, quotas, .. } = parse_spec(spec)?;
        check_name(user, authentication.type_).map_err(|fault| format!("spec.userName: {fault}"))?;
        if let Some(secret) = &authentication.password_secret_ref {
            let checked = match authentication.type_ {
                Mechanism::Tls => Err("a user of type TLS has no password".to_owned()),
                _ => secrets::check_name(&secret.name),
            };
            checked.map_err(|fault| format!("spec.authentication.passwordSecretRef: {fault}"))?;
        }
        let mut grants = Grants::default();
        for (position, rule) in acls.iter().enumerate() {
            grants.acls.extend(expand(rule, user).map_err(|fault| format!("spec.acls[{position}].{fault}"))?);
        }
        let quotas = quotas.unwrap_or_default();
        for (field, flow, rate) in [
            ("producerByteRate", Flow::Produce, quotas.producer_byte_rate),
            ("consumerByteRate", Flow::Fetch, quotas.consumer_byte_rate),
        ] {
            match rate.map(|rate| rate.whole()) {
                Some(..1) => return Err(format!("spec.quotas.{field} must be at least 1")),
                rate => grants.quotas.extend(rate.map(|rate| (flow, rate.unsigned_abs()))),
            }
        }
        Ok(Wanted { authentication, grants })
    }

    fn holds(claim: &Claim) -> bool {
        claim.status.principal == Some(principal(&claim.subject))
    }

    fn orders_deletion(_: &Value) -> bool {
        false
    }
}

fn check_name(user: &str, mechanism: Mechanism) -> Result<(), String> {
    if [WILDCARD, "ANONYMOUS"].contains(&user) {
        return Err(format!("{user} stands for many clients: name one user"));
    }
    if !(1..=256).contains(&user.len()) || user.contains(char::is_control) {
        return Err("a user's name has from 1 to 256 bytes, and no control character".to_owned());
    }
    if mechanism != Mechanism::Tls {
        return Ok(());
    }
    // Any other spelling would match no certificate, and its rules that deny would bind nobody.
    match user.parse::<Name>().map(|name| name.to_string()) {
        Ok(spelt) if spelt == user => Ok(()),
        Ok(spelt) => Err(format!("brokers spell this subject {spelt:?}: write that")),
        Err(_) => Err(format!("{user:?} is not a subject such as CN=app,O=shop, with no space around , or =")),
    }
}

/// The error starts with the rule's field.
fn expand(rule: &AclRule, user: &str) -> Result<BTreeSet<Acl>, String> {
    let kind = match rule.resource.type_ {
        ResourceType::Topic => ResourceKind::Topic,
        ResourceType::Group => ResourceKind::Group,
        ResourceType::TransactionalId => ResourceKind::TransactionalId,
        ResourceType::Cluster => ResourceKind::Cluster,
    };
    let (name, pattern) = match (kind, rule.resource.name.as_deref(), rule.resource.pattern_type) {
        (ResourceKind::Cluster, None, PatternType::Literal) => (CLUSTER_NAME, Pattern::Literal),
        (ResourceKind::Cluster, ..) => return Err("resource: Cluster takes neither a name nor a prefix".to_owned()),
        (_, None | Some(""), _) => return Err("resource.name is missing".to_owned()),
        (_, Some(WILDCARD), PatternType::Prefix) => return Err("resource: * needs patternType Literal".to_owned()),
        (_, Some(name), PatternType::Prefix) => (name, Pattern::Prefixed),
        (_, Some(name), PatternType::Literal) => (name, Pattern::Literal),
    };
    let host = rule.host.as_deref().unwrap_or(WILDCARD);
    if host != WILDCARD && host.parse::<IpAddr>().is_err() {
        return Err(format!("host: {host:?} is not one IP address"));
    }
    let permission = match rule.type_ {
        RuleType::Allow => Permission::Allow,
        RuleType::Deny => Permission::Deny,
    };
    let operations = rule.operations.iter().filter_map(|operation| Operation::from_code(*operation as i8));
    let entry = |operation| AclEntry { principal: principal(user), host: host.to_owned(), operation, permission };
    Ok(operations.map(|operation| Acl { kind, pattern, name: name.to_owned(), entry: entry(operation) }).collect())
}
