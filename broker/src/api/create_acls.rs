use taffrail_access::Resource;
use taffrail_metadata::{Acl, AclEntry, Operation, Pattern, Permission, ResourceKind, proposals};
use taffrail_protocol::messages::create_acls::{AclCreation, AclCreationResult, CreateAclsRequest, CreateAclsResponse};

use super::acls::{check_enabled, known};
use super::admin::{Failure, Mode, change_each, error_of, timeout};
use super::{Call, Guard, Screened, Serve};

fn parse(creation: AclCreation) -> Result<Acl, Failure> {
    let entry = AclEntry {
        operation: known("an operation", creation.operation, Operation::from_code)?,
        permission: known("a permission", creation.permission_type, Permission::from_code)?,
        principal: creation.principal,
        host: creation.host,
    };
    let kind = known("a resource type", creation.resource_type, ResourceKind::from_code)?;
    let pattern = known("a pattern type", creation.resource_pattern_type, Pattern::from_code)?;
    Ok(Acl { kind, pattern, name: creation.resource_name, entry })
}

impl Serve for CreateAclsRequest {
    const HOLDS_BACK_WRITES: bool = true;

    fn screen(&mut self, guard: &Guard, _: &Call) -> Screened<CreateAclsResponse> {
        guard.require(Operation::Alter, Resource::Cluster, |error_code| CreateAclsResponse {
            results: vec![AclCreationResult { error_code, error_message: None }; self.creations.len()],
            ..Default::default()
        })
    }

    async fn serve(self, call: Call) -> CreateAclsResponse {
        let items = self.creations.into_iter().map(|creation| check_enabled(&call).and_then(|()| parse(creation)));
        let results =
            change_each(call.broker(), items.collect(), Mode::Apply, timeout(0), proposals::add_acl, |_, _| ()).await;
        let results = results
            .iter()
            .map(error_of)
            .map(|(error_code, error_message)| AclCreationResult { error_code, error_message });
        CreateAclsResponse { results: results.collect(), ..Default::default() }
    }
}
