//! What the three APIs of ACLs have in common.

use taffrail_metadata::{Acl, Acls, Operation, Pattern, Permission, ResourceKind, WILDCARD};
use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::delete_acls::DeleteAclsFilter;

use super::Call;
use super::admin::Failure;

const ANY: i8 = 1;
/// A pattern type that asks for every ACL which applies to a resource of the name.
const MATCH: i8 = 2;

pub(super) fn check_enabled(call: &Call) -> Result<(), Failure> {
    let disabled = || Failure::new(ErrorCode::SECURITY_DISABLED, "this broker has no authorizer.class.name");
    call.guard.as_ref().map(drop).ok_or_else(disabled)
}

pub(super) fn known<T>(what: &str, code: i8, from_code: fn(i8) -> Option<T>) -> Result<T, Failure> {
    from_code(code).ok_or_else(|| Failure::invalid(format!("{code} is not the number of {what}")))
}

#[derive(Clone)]
pub(super) struct Filter(DeleteAclsFilter);

impl Filter {
    pub fn new(filter: DeleteAclsFilter) -> Result<Self, Failure> {
        fn check<T>(what: &str, code: i8, from_code: fn(i8) -> Option<T>) -> Result<(), Failure> {
            if code == ANY { Ok(()) } else { known(what, code, from_code).map(drop) }
        }
        check("a resource type", filter.resource_type_filter, ResourceKind::from_code)?;
        check("an operation", filter.operation, Operation::from_code)?;
        check("a permission", filter.permission_type, Permission::from_code)?;
        if filter.pattern_type_filter != MATCH {
            check("a pattern type", filter.pattern_type_filter, Pattern::from_code)?;
        }
        Ok(Self(filter))
    }

    /// In the order of their resources.
    pub fn select(&self, acls: &Acls) -> Vec<Acl> {
        let filter = &self.0;
        let is = |wanted: i8, code: i8| wanted == ANY || wanted == code;
        let is_text = |wanted: &Option<String>, text: &str| wanted.as_ref().is_none_or(|wanted| wanted == text);
        let mut selected = Vec::new();
        for (kind, pattern, name, entries) in
            acls.iter().filter(|(kind, ..)| is(filter.resource_type_filter, *kind as i8))
        {
            let is_wanted = match (filter.pattern_type_filter, &filter.resource_name_filter, pattern) {
                (MATCH, None, _) => true,
                (MATCH, Some(wanted), Pattern::Literal) => name == wanted || name == WILDCARD,
                (MATCH, Some(wanted), Pattern::Prefixed) => wanted.starts_with(name),
                (code, wanted, _) => is(code, pattern as i8) && is_text(wanted, name),
            };
            let entries = entries.iter().filter(|entry| {
                is_wanted
                    && is_text(&filter.principal_filter, &entry.principal)
                    && is_text(&filter.host_filter, &entry.host)
                    && is(filter.operation, entry.operation as i8)
                    && is(filter.permission_type, entry.permission as i8)
            });
            selected.extend(entries.map(|entry| Acl { kind, pattern, name: name.to_owned(), entry: entry.clone() }));
        }
        selected
    }
}
