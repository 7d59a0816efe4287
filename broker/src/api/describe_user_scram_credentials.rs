use std::collections::BTreeMap;

use taffrail_access::Resource;
use taffrail_metadata::{Operation, Scram};
use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::describe_user_scram_credentials::{
    CredentialInfo, DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse,
    DescribeUserScramCredentialsResult,
};

use super::admin::{Failure, error_of};
use super::{Call, Guard, Screened, Serve};

pub(super) fn code_of(scram: Scram) -> i8 {
    match scram {
        Scram::Sha256 => 1,
        Scram::Sha512 => 2,
    }
}

impl Serve for DescribeUserScramCredentialsRequest {
    fn screen(&mut self, guard: &Guard, _: &Call) -> Screened<DescribeUserScramCredentialsResponse> {
        guard.require(Operation::Describe, Resource::Cluster, |error_code| DescribeUserScramCredentialsResponse {
            error_code,
            ..Default::default()
        })
    }

    async fn serve(self, call: Call) -> DescribeUserScramCredentialsResponse {
        let (access, vault) = (call.broker().metadata.image().access.clone(), &call.broker().vault);
        let mut times_asked = BTreeMap::new();
        match self.users.filter(|users| !users.is_empty()) {
            Some(users) => users.into_iter().for_each(|user| *times_asked.entry(user.name).or_insert(0) += 1),
            None => times_asked.extend(access.credentials.keys().map(|user| (user.clone(), 1))),
        }
        let describe = |(user, times): (String, usize)| {
            let info = |scram| {
                let iterations = vault.open(&access, &user, scram)?.iterations() as i32;
                Some(CredentialInfo { mechanism: code_of(scram), iterations })
            };
            let found = match Scram::ALL.into_iter().filter_map(info).collect::<Vec<_>>() {
                _ if times > 1 => Err(Failure::new(ErrorCode::DUPLICATE_RESOURCE, "the request names this user twice")),
                none if none.is_empty() => {
                    Err(Failure::new(ErrorCode::RESOURCE_NOT_FOUND, "the user has no credential"))
                }
                infos => Ok(infos),
            };
            let ((error_code, error_message), credential_infos) = (error_of(&found), found.unwrap_or_default());
            DescribeUserScramCredentialsResult { user, error_code, error_message, credential_infos }
        };
        DescribeUserScramCredentialsResponse {
            results: times_asked.into_iter().map(describe).collect(),
            ..Default::default()
        }
    }
}
