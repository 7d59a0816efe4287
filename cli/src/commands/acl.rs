//! `taffrail acl`

use anyhow::{Context as _, Result};
use clap::ValueEnum;
use serde::Serialize;
use taffrail_metadata::{Acl, AclEntry, CLUSTER_NAME, Operation, Pattern, Permission, ResourceKind, WILDCARD};
use taffrail_protocol::messages::create_acls::{AclCreation, CreateAclsRequest};
use taffrail_protocol::messages::delete_acls::{DeleteAclsFilter, DeleteAclsRequest};
use taffrail_protocol::messages::describe_acls::DescribeAclsRequest;

use crate::client::Client;
use crate::failure::{check, fail};
use crate::ui::{Table, Ui};
use crate::units::count;

/// In a filter.
const ANY: i8 = 1;
const FILTERS_PER_REQUEST: usize = 1000;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the ACLs that fit all the flags
    List(Selector),
    /// Add an ACL for each operation on each resource
    Add(Selector),
    /// Delete what `list` shows with the same flags
    Delete(Selector),
}

#[derive(clap::Args)]
pub struct Selector {
    /// A user's name, a principal such as User:CN=app, or * for everybody
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Between commas
    #[arg(long = "operation", value_name = "OPERATION", value_delimiter = ',', ignore_case = true)]
    operations: Vec<Right>,
    /// A topic, or * for all
    #[arg(short, long)]
    topic: Option<String>,
    /// A consumer group, or * for all
    #[arg(short, long)]
    group: Option<String>,
    /// A transactional id, or * for all
    #[arg(long, value_name = "ID")]
    transactional_id: Option<String>,
    /// The cluster itself
    #[arg(long)]
    whole_cluster: bool,
    /// The names are prefixes
    #[arg(long)]
    prefix: bool,
    /// Deny, which outweighs every ACL that allows
    #[arg(long)]
    deny: bool,
    /// Only for clients at this IP address
    #[arg(long, value_name = "IP")]
    host: Option<String>,
}

/// The operations that something asks for, with Kafka's codes.
#[derive(Clone, Copy, ValueEnum)]
enum Right {
    All = Operation::All as isize,
    Read = Operation::Read as isize,
    Write = Operation::Write as isize,
    Create = Operation::Create as isize,
    Delete = Operation::Delete as isize,
    Alter = Operation::Alter as isize,
    Describe = Operation::Describe as isize,
    #[value(alias = "DescribeConfigs")]
    DescribeConfigs = Operation::DescribeConfigs as isize,
    #[value(alias = "AlterConfigs")]
    AlterConfigs = Operation::AlterConfigs as isize,
    #[value(alias = "ClusterAction")]
    ClusterAction = Operation::ClusterAction as isize,
    #[value(alias = "IdempotentWrite")]
    IdempotentWrite = Operation::IdempotentWrite as isize,
}

#[derive(Serialize)]
struct Row<'a> {
    resource_type: ResourceKind,
    name: &'a str,
    pattern: Pattern,
    #[serde(flatten)]
    entry: &'a AclEntry,
}

impl Selector {
    fn principal(&self) -> Option<String> {
        self.user.as_ref().map(|user| format!("User:{}", user.strip_prefix("User:").unwrap_or(user)))
    }

    fn resources(&self) -> Vec<(ResourceKind, Pattern, &str)> {
        let pattern = if self.prefix { Pattern::Prefixed } else { Pattern::Literal };
        let kinds = [ResourceKind::Topic, ResourceKind::Group, ResourceKind::TransactionalId];
        let named = kinds.into_iter().zip([&self.topic, &self.group, &self.transactional_id]);
        let cluster = self.whole_cluster.then_some((ResourceKind::Cluster, Pattern::Literal, CLUSTER_NAME));
        named.filter_map(|(kind, name)| Some((kind, pattern, name.as_deref()?))).chain(cluster).collect()
    }

    fn fits(&self, Acl { kind, pattern, name, entry }: &Acl) -> bool {
        let resources = self.resources();
        let is_its_resource = match resources.as_slice() {
            [] => !self.prefix || *pattern == Pattern::Prefixed,
            some => some.contains(&(*kind, *pattern, name)),
        };
        is_its_resource
            && self.principal().is_none_or(|principal| principal == entry.principal)
            && (self.operations.is_empty() || self.operations.iter().any(|right| *right as i8 == entry.operation as i8))
            && (!self.deny || entry.permission == Permission::Deny)
            && self.host.as_ref().is_none_or(|host| *host == entry.host)
    }

    fn spelled_out(&self) -> Result<Vec<Acl>> {
        let (Some(principal), false, false) =
            (self.principal(), self.operations.is_empty(), self.resources().is_empty())
        else {
            fail!(BadInput, "give --user, --operation, and --topic, --group, --transactional-id or --whole-cluster");
        };
        let permission = if self.deny { Permission::Deny } else { Permission::Allow };
        let host = self.host.as_deref().unwrap_or(WILDCARD);
        let mut acls = Vec::new();
        for (kind, pattern, name) in self.resources() {
            for operation in self.operations.iter().filter_map(|right| Operation::from_code(*right as i8)) {
                let entry = AclEntry { principal: principal.clone(), host: host.to_owned(), operation, permission };
                acls.push(Acl { kind, pattern, name: name.to_owned(), entry });
            }
        }
        Ok(acls)
    }
}

fn table(acls: &[Acl]) -> Table {
    let mut table = Table::new(&["PRINCIPAL", "PERMISSION", "OPERATION", "RESOURCE", "NAME", "PATTERN", "HOST"]);
    for Acl { kind, pattern, name, entry } in acls {
        let words =
            [&entry.permission as &dyn std::fmt::Debug, &entry.operation, kind, pattern].map(|w| format!("{w:?}"));
        table.row(&[&entry.principal, &words[0], &words[1], &words[2], name, &words[3], &entry.host]);
    }
    table
}

fn rows(acls: &[Acl]) -> Vec<Row<'_>> {
    acls.iter()
        .map(|acl| Row { resource_type: acl.kind, name: &acl.name, pattern: acl.pattern, entry: &acl.entry })
        .collect()
}

impl Command {
    pub async fn run(self, client: &Client, ui: &Ui) -> Result<()> {
        match self {
            Self::List(selector) => {
                let acls = find(client, &selector).await?;
                ui.show(&rows(&acls), table(&acls))
            }
            Self::Add(selector) => {
                let acls = selector.spelled_out()?;
                if selector.deny {
                    ui.confirm_plan(table(&acls), "This can lock out running clients. Deny it?")?;
                }
                add(client, &acls).await.context("cannot add the ACLs")?;
                ui.show(&rows(&acls), table(&acls))
            }
            Self::Delete(selector) => {
                if selector.user.is_none() && selector.resources().is_empty() {
                    fail!(BadInput, "give at least --user or a resource");
                }
                let acls = find(client, &selector).await?;
                if acls.is_empty() {
                    fail!(NotFound, "no ACL fits these flags");
                }
                ui.confirm_plan(table(&acls), format_args!("Delete {}?", count(acls.len(), "ACL")))?;
                for acls in acls.chunks(FILTERS_PER_REQUEST) {
                    delete(client, acls).await.context("cannot delete the ACLs")?;
                }
                ui.tell(&rows(&acls), format_args!("Deleted {}.", count(acls.len(), "ACL")))
            }
        }
    }
}

async fn find(client: &Client, selector: &Selector) -> Result<Vec<Acl>> {
    let request = DescribeAclsRequest {
        resource_type_filter: ANY,
        resource_name_filter: None,
        pattern_type_filter: ANY,
        principal_filter: selector.principal(),
        host_filter: None,
        operation: ANY,
        permission_type: ANY,
    };
    let found =
        client.admin(&request, |all| check(all.error_code, all.error_message.as_deref()).map(|()| all.resources));
    let acls = found.await.context("cannot list the ACLs")?.into_iter().flat_map(|resource| {
        resource.acls.into_iter().filter_map(move |acl| {
            let (operation, permission) =
                (Operation::from_code(acl.operation)?, Permission::from_code(acl.permission_type)?);
            Some(Acl {
                kind: ResourceKind::from_code(resource.resource_type)?,
                pattern: Pattern::from_code(resource.pattern_type)?,
                name: resource.resource_name.clone(),
                entry: AclEntry { principal: acl.principal, host: acl.host, operation, permission },
            })
        })
    });
    Ok(acls.filter(|acl| selector.fits(acl)).collect())
}

async fn add(client: &Client, acls: &[Acl]) -> Result<()> {
    let creations = acls.iter().cloned().map(|Acl { kind, pattern, name, entry }| AclCreation {
        resource_type: kind as i8,
        resource_name: name,
        resource_pattern_type: pattern as i8,
        principal: entry.principal,
        host: entry.host,
        operation: entry.operation as i8,
        permission_type: entry.permission as i8,
    });
    let request = CreateAclsRequest { creations: creations.collect() };
    client
        .admin(&request, |all| {
            all.results.iter().try_for_each(|one| check(one.error_code, one.error_message.as_deref()))
        })
        .await
}

/// Exactly these, so that nothing goes which the person was not shown.
async fn delete(client: &Client, acls: &[Acl]) -> Result<()> {
    let filters = acls.iter().cloned().map(|Acl { kind, pattern, name, entry }| DeleteAclsFilter {
        resource_type_filter: kind as i8,
        resource_name_filter: Some(name),
        pattern_type_filter: pattern as i8,
        principal_filter: Some(entry.principal),
        host_filter: Some(entry.host),
        operation: entry.operation as i8,
        permission_type: entry.permission as i8,
    });
    let request = DeleteAclsRequest { filters: filters.collect() };
    let deleted = client.admin(&request, |answer| {
        answer.filter_results.iter().try_for_each(|filter| {
            check(filter.error_code, filter.error_message.as_deref())?;
            filter.matching_acls.iter().try_for_each(|one| check(one.error_code, one.error_message.as_deref()))
        })
    });
    deleted.await
}
