use std::collections::{BTreeMap, BTreeSet};

use taffrail_access::Resource;
use taffrail_access::{Credential, Vault};
use taffrail_metadata::{Image, Operation, Scram, SealedCredential, proposals};
use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::alter_user_scram_credentials::{
    AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse, AlterUserScramCredentialsResult,
    ScramCredentialUpsertion,
};

use super::admin::{Failure, Mode, change_each, error_of, timeout};
use super::describe_user_scram_credentials::code_of;
use super::{Call, Guard, Screened, Serve};

/// One user's changes, which are made together or not at all. `None` deletes.
type Changes = BTreeMap<Scram, Option<SealedCredential>>;

fn scram_of(code: i8) -> Result<Scram, Failure> {
    let unknown =
        || Failure::new(ErrorCode::UNSUPPORTED_SASL_MECHANISM, format!("no SCRAM mechanism has the code {code}"));
    Scram::ALL.into_iter().find(|scram| code_of(*scram) == code).ok_or_else(unknown)
}

fn seal(vault: &Vault, upsertion: &ScramCredentialUpsertion) -> Result<(Scram, Option<SealedCredential>), Failure> {
    let ScramCredentialUpsertion { name, mechanism, iterations, salt, salted_password } = upsertion;
    let scram = scram_of(*mechanism)?;
    let credential = Credential::from_salted(scram, salted_password, salt, *iterations);
    let credential = credential.map_err(|error| Failure::new(ErrorCode::UNACCEPTABLE_CREDENTIAL, error.to_string()))?;
    Ok((scram, Some(vault.seal(name, scram, &credential))))
}

impl Serve for AlterUserScramCredentialsRequest {
    fn screen(&mut self, guard: &Guard, _: &Call) -> Screened<AlterUserScramCredentialsResponse> {
        guard.require(Operation::Alter, Resource::Cluster, |error_code| {
            let users: BTreeSet<_> =
                self.deletions.iter().map(|one| &one.name).chain(self.upsertions.iter().map(|one| &one.name)).collect();
            let results = users.into_iter().map(|user| AlterUserScramCredentialsResult {
                user: user.clone(),
                error_code,
                error_message: None,
            });
            AlterUserScramCredentialsResponse { results: results.collect(), ..Default::default() }
        })
    }

    async fn serve(self, call: Call) -> AlterUserScramCredentialsResponse {
        let deletions =
            self.deletions.iter().map(|one| (&one.name, scram_of(one.mechanism).map(|scram| (scram, None))));
        let upsertions = self.upsertions.iter().map(|one| (&one.name, seal(&call.broker().vault, one)));
        let mut by_user: BTreeMap<&String, Result<Changes, Failure>> = BTreeMap::new();
        for (user, change) in deletions.chain(upsertions) {
            let own = by_user.entry(user).or_insert(Ok(Changes::new()));
            let Ok(changes) = own else { continue };
            match change.map(|(scram, sealed)| changes.insert(scram, sealed)) {
                Ok(None) => {}
                Ok(Some(_)) => {
                    *own = Err(Failure::new(ErrorCode::DUPLICATE_RESOURCE, "one credential is changed twice"))
                }
                Err(failure) => *own = Err(failure),
            }
        }
        let change = |image: &Image, (user, changes): &(String, Changes)| {
            let each = changes.iter().map(|(&scram, sealed)| match sealed {
                Some(sealed) => proposals::set_credential(image, user, scram, sealed.clone()),
                None => proposals::delete_credential(image, user, scram),
            });
            Ok(each.collect::<Result<Vec<_>, _>>()?.concat())
        };
        let items = by_user.iter().map(|(&user, changes)| Ok((user.clone(), changes.clone()?))).collect();
        let results = change_each(call.broker(), items, Mode::Apply, timeout(0), change, |_, _| ()).await;
        let results = by_user.into_keys().zip(results).map(|(user, result)| {
            let (error_code, error_message) = error_of(&result);
            AlterUserScramCredentialsResult { user: user.clone(), error_code, error_message }
        });
        AlterUserScramCredentialsResponse { results: results.collect(), ..Default::default() }
    }
}
