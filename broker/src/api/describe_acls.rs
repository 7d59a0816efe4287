use taffrail_access::Resource;
use taffrail_metadata::{Acl, Operation};
use taffrail_protocol::messages::delete_acls::DeleteAclsFilter;
use taffrail_protocol::messages::describe_acls::{
    AclDescription, DescribeAclsRequest, DescribeAclsResource, DescribeAclsResponse,
};

use super::acls::{Filter, check_enabled};
use super::admin::error_of;
use super::{Call, Guard, Screened, Serve};

/// `acls` are those of one resource pattern.
fn describe(acls: &[Acl]) -> DescribeAclsResource {
    let entries = acls.iter().map(|Acl { entry, .. }| AclDescription {
        principal: entry.principal.clone(),
        host: entry.host.clone(),
        operation: entry.operation as i8,
        permission_type: entry.permission as i8,
    });
    let Acl { kind, pattern, name, .. } = &acls[0];
    DescribeAclsResource {
        resource_type: *kind as i8,
        resource_name: name.clone(),
        pattern_type: *pattern as i8,
        acls: entries.collect(),
    }
}

impl Serve for DescribeAclsRequest {
    fn screen(&mut self, guard: &Guard, _: &Call) -> Screened<DescribeAclsResponse> {
        guard.require(Operation::Describe, Resource::Cluster, |error_code| DescribeAclsResponse {
            error_code,
            ..Default::default()
        })
    }

    async fn serve(self, call: Call) -> DescribeAclsResponse {
        let filter = Filter::new(DeleteAclsFilter {
            resource_type_filter: self.resource_type_filter,
            resource_name_filter: self.resource_name_filter,
            pattern_type_filter: self.pattern_type_filter,
            principal_filter: self.principal_filter,
            host_filter: self.host_filter,
            operation: self.operation,
            permission_type: self.permission_type,
        });
        let selected =
            check_enabled(&call).and(filter).map(|filter| filter.select(&call.broker().hosted().image.access.acls));
        let ((error_code, error_message), selected) = (error_of(&selected), selected.unwrap_or_default());
        let resources =
            selected.chunk_by(|one, next| (one.kind, one.pattern, &one.name) == (next.kind, next.pattern, &next.name));
        DescribeAclsResponse {
            error_code,
            error_message,
            resources: resources.map(describe).collect(),
            ..Default::default()
        }
    }
}
