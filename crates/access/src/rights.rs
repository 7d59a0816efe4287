//! Decides by the ACLs, as Kafka's StandardAuthorizer does.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use taffrail_metadata::{Access, AclEntry, CLUSTER_NAME, Operation, Pattern, Permission, ResourceKind, WILDCARD};

use crate::Principal;

/// What a broker's settings add to the ACLs.
#[derive(Debug, Default)]
pub struct Policy {
    pub super_users: BTreeSet<String>,
    /// Whether a resource that no ACL mentions is open to everybody.
    pub is_open_by_default: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource<'a> {
    Cluster,
    Topic(&'a str),
    Group(&'a str),
    TransactionalId(&'a str),
}

/// One client's, at one moment.
#[derive(Clone)]
pub struct Rights {
    pub principal: Principal,
    pub host: IpAddr,
    pub access: Arc<Access>,
    pub policy: Arc<Policy>,
}

impl<'a> Resource<'a> {
    fn parts(self) -> (ResourceKind, &'a str) {
        match self {
            Self::Cluster => (ResourceKind::Cluster, CLUSTER_NAME),
            Self::Topic(name) => (ResourceKind::Topic, name),
            Self::Group(name) => (ResourceKind::Group, name),
            Self::TransactionalId(name) => (ResourceKind::TransactionalId, name),
        }
    }
}

/// Whoever may use a thing may also look at it, but denying the one does not deny the other.
fn covers(entry: &AclEntry, asked: Operation) -> bool {
    use Operation::*;
    let is_implied =
        matches!((asked, entry.operation), (Describe, Read | Write | Delete | Alter) | (DescribeConfigs, AlterConfigs));
    [asked, All].contains(&entry.operation) || (is_implied && entry.permission == Permission::Allow)
}

impl Rights {
    /// One ACL that denies outweighs all that allow.
    pub fn allow(&self, operation: Operation, resource: Resource<'_>) -> bool {
        if self.policy.super_users.contains(self.principal.as_str()) {
            return true;
        }
        let (kind, name) = resource.parts();
        let (mut is_mentioned, mut is_allowed) = (false, false);
        for entry in self.access.acls.about(kind, name) {
            is_mentioned = true;
            if self.is_subject_of(entry) && covers(entry, operation) {
                if entry.permission == Permission::Deny {
                    return false;
                }
                is_allowed = true;
            }
        }
        is_allowed || (!is_mentioned && self.policy.is_open_by_default)
    }

    /// Whether there is any topic to which the client may write.
    pub fn allow_writing_somewhere(&self) -> bool {
        // No legal topic name has this character, so only an ACL for all names or for the prefix before it applies.
        let is_writable = |prefix: &str| self.allow(Operation::Write, Resource::Topic(&format!("{prefix}\0")));
        let mut patterns = self.access.acls.iter().filter(|(kind, _, _, entries)| {
            *kind == ResourceKind::Topic && entries.iter().any(|entry| self.is_subject_of(entry))
        });
        is_writable("")
            || patterns.any(|(_, pattern, name, _)| match pattern {
                Pattern::Literal => self.allow(Operation::Write, Resource::Topic(name)),
                Pattern::Prefixed => is_writable(name),
            })
    }

    /// Those of `operations`, a set with one bit for each operation's number, that are allowed.
    pub fn narrow(&self, operations: i32, resource: Resource<'_>) -> i32 {
        let asked = (0..31).filter(|code| operations & 1 << code != 0).filter_map(Operation::from_code);
        asked.filter(|operation| self.allow(*operation, resource)).map(|operation| 1 << operation as i8).sum()
    }

    fn is_subject_of(&self, entry: &AclEntry) -> bool {
        (entry.principal == self.principal.as_str() || entry.principal == "User:*")
            && (entry.host == WILDCARD || entry.host.parse().is_ok_and(|host: IpAddr| host.to_canonical() == self.host))
    }
}

#[cfg(test)]
mod tests {
    use taffrail_metadata::{Acl, Image, Record};

    use super::Operation::*;
    use super::Permission::*;
    use super::*;

    /// Each ACL is for a principal at a host, and for topics: by prefix if the name ends in "..".
    fn rights(acls: &[(Permission, &str, Operation, &str)], policy: Policy) -> Rights {
        let mut image = Image::new(Default::default());
        for &(permission, who, operation, name) in acls {
            let (user, host) = who.split_once('@').unwrap_or((who, WILDCARD));
            let (pattern, name) =
                name.strip_suffix("..").map_or((Pattern::Literal, name), |name| (Pattern::Prefixed, name));
            let entry = AclEntry { principal: format!("User:{user}"), host: host.into(), operation, permission };
            image.apply(&Record::AddAcl(Box::new(Acl {
                kind: ResourceKind::Topic,
                pattern,
                name: name.into(),
                entry,
            })));
        }
        Rights {
            principal: Principal::user("app"),
            host: [10, 0, 0, 1].into(),
            access: image.access,
            policy: policy.into(),
        }
    }

    #[test]
    fn acls_decide_as_in_kafka() {
        let cases: [(&[_], Operation, bool); 14] = [
            (&[], Read, false),
            (&[(Allow, "app", Read, "orders")], Read, true),
            (&[(Allow, "app", Read, "orders")], Write, false),
            (&[(Allow, "app", Read, "order"), (Allow, "ap", Read, "orders")], Read, false),
            (&[(Allow, "*", All, "*")], Delete, true),
            (&[(Allow, "app", Read, "ord..")], Read, true),
            (&[(Allow, "app", Read, "*..")], Read, false),
            (&[(Allow, "app", Write, "orders")], Describe, true),
            (&[(Allow, "app", AlterConfigs, "orders")], DescribeConfigs, true),
            (&[(Allow, "app", AlterConfigs, "orders")], Describe, false),
            (&[(Allow, "app", Read, "orders"), (Deny, "*", All, "o..")], Read, false),
            (&[(Allow, "app", Describe, "orders"), (Deny, "app", Read, "orders")], Describe, true),
            (&[(Allow, "app@10.0.0.2", Read, "orders")], Read, false),
            (&[(Allow, "app@::ffff:10.0.0.1", Read, "orders")], Read, true),
        ];
        for (acls, operation, expected) in cases {
            let rights = rights(acls, Policy::default());
            assert_eq!(rights.allow(operation, Resource::Topic("orders")), expected, "{operation:?} under {acls:?}");
            assert!(!rights.allow(operation, Resource::Group("orders")));
        }
    }

    #[test]
    fn super_users_pass_a_denial_and_an_open_default_ends_at_the_first_acl() {
        let boss = Policy { super_users: ["User:app".to_owned()].into(), is_open_by_default: false };
        assert!(rights(&[(Deny, "app", All, "*")], boss).allow(Read, Resource::Topic("orders")));
        let open =
            rights(&[(Allow, "other", Write, "orders")], Policy { is_open_by_default: true, ..Policy::default() });
        assert_eq!(["orders", "news"].map(|name| open.allow(Read, Resource::Topic(name))), [false, true]);
    }

    #[test]
    fn writing_somewhere_needs_a_grant_that_no_denial_covers() {
        let cases: [(&[_], bool); 5] = [
            (&[(Allow, "app", Read, "a")], false),
            (&[(Allow, "app", Write, "a")], true),
            (&[(Allow, "app", Write, "ab.."), (Deny, "app", Write, "a..")], false),
            (&[(Allow, "app", Write, "a.."), (Deny, "app", Write, "a")], true),
            (&[(Allow, "app", Write, "a"), (Deny, "*", All, "*")], false),
        ];
        for (acls, expected) in cases {
            assert_eq!(rights(acls, Policy::default()).allow_writing_somewhere(), expected, "{acls:?}");
        }
    }
}
