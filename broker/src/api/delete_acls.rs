use std::sync::Arc;

use parking_lot::Mutex;
use taffrail_access::Resource;
use taffrail_metadata::{Acl, Image, Operation, Record};
use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::delete_acls::{
    DeleteAclsFilterResult, DeleteAclsMatchingAcl, DeleteAclsRequest, DeleteAclsResponse,
};

use super::acls::{Filter, check_enabled};
use super::admin::{Failure, Mode, change_each, error_of, timeout};
use super::{Call, Guard, Screened, Serve};

/// Each is compared with every ACL.
const MAX_FILTERS: usize = 1_000;

fn describe(Acl { kind, pattern, name, entry }: Acl) -> DeleteAclsMatchingAcl {
    DeleteAclsMatchingAcl {
        error_code: ErrorCode::NONE,
        error_message: None,
        resource_type: kind as i8,
        resource_name: name,
        pattern_type: pattern as i8,
        principal: entry.principal,
        host: entry.host,
        operation: entry.operation as i8,
        permission_type: entry.permission as i8,
    }
}

impl Serve for DeleteAclsRequest {
    const HOLDS_BACK_WRITES: bool = true;

    fn screen(&mut self, guard: &Guard, _: &Call) -> Screened<DeleteAclsResponse> {
        guard.require(Operation::Alter, Resource::Cluster, |error_code| DeleteAclsResponse {
            filter_results: vec![DeleteAclsFilterResult { error_code, ..Default::default() }; self.filters.len()],
            ..Default::default()
        })
    }

    async fn serve(self, call: Call) -> DeleteAclsResponse {
        let ready = match self.filters.len() {
            ..=MAX_FILTERS => check_enabled(&call),
            _ => {
                Err(Failure::new(ErrorCode::POLICY_VIOLATION, format!("one request has at most {MAX_FILTERS} filters")))
            }
        };
        let items = self.filters.into_iter().map(|filter| ready.clone().and_then(|()| Filter::new(filter)));
        // The answer lists what each filter removed, and afterwards the image does not have that.
        let removed: Arc<Mutex<Vec<Acl>>> = Arc::default();
        let selected = removed.clone();
        let remove = move |image: &Image, filter: &Filter| {
            let selected = &mut *selected.lock();
            *selected = filter.select(&image.access.acls);
            Ok(selected.iter().map(|acl| Record::RemoveAcl(Box::new(acl.clone()))).collect())
        };
        let list = move |_: &Image, _: &Filter| removed.lock().drain(..).map(describe).collect::<Vec<_>>();
        let results = change_each(call.broker(), items.collect(), Mode::Apply, timeout(0), remove, list).await;
        let results = results.into_iter().map(|result| {
            let (error_code, error_message) = error_of(&result);
            DeleteAclsFilterResult { error_code, error_message, matching_acls: result.unwrap_or_default() }
        });
        DeleteAclsResponse { filter_results: results.collect(), ..Default::default() }
    }
}
