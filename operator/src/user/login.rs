//! Keeps each user's Secret, and a credential for its password.
//!
//! Watching Secrets would take the right to list them all, so each is read again from time to time. Of what was read,
//! only the sealed credential stays in memory.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kube::{Client, ResourceExt};
use sha2::{Digest, Sha256};
use taffrail_access::{Credential, Vault};
use taffrail_metadata::{Access, Scram, SealedCredential};
use tokio::time::Instant;

use super::claim::Claim;
use super::crd::{PasswordRef, UserAuthentication};
use super::password::{self, secret_name};
use super::plan::Credentials;
use crate::api::ApiError;
use crate::build;
use crate::claims::{CONCURRENT_CALLS, Obstacle, RETRY, Reached, ranks};
use crate::crd::Mechanism;
use crate::secrets::{self, Files};
use crate::telemetry::Metrics;

pub const REREAD: Duration = Duration::from_secs(25);
/// Of Secrets that are only due. It bounds the load of an idle cluster with many users.
const MAX_REREADS_PER_PASS: usize = 200;

/// By a KafkaUser's uid.
#[derive(Default)]
pub struct Logins(BTreeMap<String, Login>);

struct Login {
    /// Any edit of the resource has its Secrets read at once.
    resource_version: String,
    generation: Option<i64>,
    read_at: Instant,
    outcome: Result<Sealed, Obstacle>,
}

#[derive(Clone)]
struct Sealed {
    scram: Scram,
    credential: SealedCredential,
    /// Of all that it was made from. Checking the password itself takes milliseconds.
    digest: [u8; 32],
    /// The image did not have this password when it was first read.
    is_new: bool,
}

enum Failure {
    Lasting(Obstacle),
    Passing(ApiError),
}

impl From<Obstacle> for Failure {
    fn from(obstacle: Obstacle) -> Self {
        Self::Lasting(obstacle)
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        if error.is_refusal() { Obstacle::new("ApplyFailed", error.to_string()).into() } else { Self::Passing(error) }
    }
}

impl Logins {
    /// One user's trouble holds up no other, and no revocation.
    pub async fn refresh(&mut self, client: &Client, metrics: &Metrics, reached: &Reached, claims: &[Arc<Claim>]) {
        let owners = claims.iter().zip(ranks(claims)).filter(|(_, rank)| rank.owner);
        let with_password = owners.filter_map(|(claim, _)| {
            let wanted = claim.wanted.as_ref().ok().filter(|wanted| wanted.has_password())?;
            Some((&**claim, &wanted.authentication))
        });
        let (mut earlier, mut edited, mut due) = (std::mem::take(&mut self.0), Vec::new(), Vec::new());
        for (claim, authentication) in with_password {
            let known = earlier.remove(&claim.uid);
            match known.as_ref().filter(|login| login.resource_version == claim.resource_version) {
                None => edited.push((claim, authentication)),
                Some(login) if login.is_due() => due.push((login.read_at, (claim, authentication))),
                Some(_) => {}
            }
            self.0.extend(known.map(|login| (claim.uid.clone(), login)));
        }
        due.sort_by_key(|(read_at, _)| *read_at);
        edited.extend(due.into_iter().take(MAX_REREADS_PER_PASS).map(|(_, user)| user));
        if edited.is_empty() {
            return;
        }

        let peer = secrets::read(client, &reached.cluster.namespace, &reached.cluster.peer_secret()).await;
        let peer = peer.map_err(|error| error.to_string()).and_then(|found| {
            let secret = found.and_then(|found| Files::of(&found).0.remove(build::secret::KEY));
            secret.ok_or_else(|| "there is none".to_owned())
        });
        let reader = Reader { client, metrics, reached, peer };
        let reads = edited.into_iter().map(|(claim, authentication)| {
            let (reader, known) = (&reader, self.0.get(&claim.uid).and_then(|login| login.outcome.clone().ok()));
            async move { (claim, reader.read(claim, authentication, known).await) }
        });
        let outcomes: Vec<_> = futures::stream::iter(reads).buffer_unordered(CONCURRENT_CALLS).collect().await;
        for (claim, outcome) in outcomes {
            self.record(claim, outcome);
        }
    }

    fn record(&mut self, claim: &Claim, outcome: Result<Sealed, Failure>) {
        let outcome = match outcome {
            Ok(sealed) => Ok(sealed),
            Err(Failure::Lasting(obstacle)) => Err(obstacle),
            Err(Failure::Passing(error)) => {
                tracing::warn!(user = claim.name, %error, "a user's Secret is left for the next pass");
                if self.0.get(&claim.uid).is_some_and(|login| login.generation == claim.generation) {
                    return;
                }
                Err(Obstacle::new("Pending", error.to_string()))
            }
        };
        let (resource_version, generation) = (claim.resource_version.clone(), claim.generation);
        self.0.insert(claim.uid.clone(), Login { resource_version, generation, read_at: Instant::now(), outcome });
    }

    pub fn credentials(&self) -> Credentials {
        let credential = |login: &Login| login.outcome.clone().map(|sealed| (sealed.scram, sealed.credential));
        self.0.iter().map(|(uid, login)| (uid.clone(), credential(login))).collect()
    }

    /// True once for each password that came from a Secret, and not from the image.
    pub fn take_news(&mut self, uid: &str) -> bool {
        let sealed = self.0.get_mut(uid).and_then(|login| login.outcome.as_mut().ok());
        sealed.is_some_and(|sealed| std::mem::take(&mut sealed.is_new))
    }

    pub fn are_all_usable(&self) -> bool {
        self.0.values().all(|login| login.outcome.is_ok())
    }
}

impl Login {
    fn is_due(&self) -> bool {
        self.read_at.elapsed() >= if self.outcome.is_ok() { REREAD } else { RETRY }
    }
}

struct Reader<'a> {
    client: &'a Client,
    metrics: &'a Metrics,
    reached: &'a Reached,
    /// What credentials are sealed with.
    peer: Result<Vec<u8>, String>,
}

impl Reader<'_> {
    async fn read(&self, claim: &Claim, wanted: &UserAuthentication, known: Option<Sealed>) -> Result<Sealed, Failure> {
        let peer = self.peer.as_ref().map_err(|cause| ApiError::new("use the cluster's peer Secret", cause))?;
        let password = self.settle_secret(claim, wanted).await?;
        // PLAIN is checked against either kind of credential.
        let scram = if wanted.type_ == Mechanism::ScramSha256 { Scram::Sha256 } else { Scram::Sha512 };
        let parts = [peer.as_slice(), scram.name().as_bytes(), claim.subject.as_bytes(), password.as_bytes()];
        let digest: [u8; 32] = Sha256::digest(parts.join(&0_u8)).into();
        if let Some(known) = known.filter(|known| known.digest == digest) {
            return Ok(known);
        }
        let (vault, access, user) = (Vault::new(peer), self.reached.image.access.clone(), claim.subject.clone());
        let sealing = tokio::task::spawn_blocking(move || seal(&vault, &access, &user, scram, &password));
        let (credential, is_new) = sealing.await.map_err(|error| ApiError::new("hash a password", error))?;
        Ok(Sealed { scram, credential, digest, is_new })
    }

    /// Returns the password once the user's Secret has it, so that none is ever in force that nobody can look up.
    async fn settle_secret(&self, claim: &Claim, wanted: &UserAuthentication) -> Result<String, Failure> {
        let (cluster, name) = (&self.reached.cluster, secret_name(claim));
        let found = secrets::read(self.client, &cluster.namespace, &name).await?;
        found.iter().try_for_each(|found| password::check_origin(claim, &found.metadata))?;
        let stored = found.map(|found| (found.resource_version().unwrap_or_default(), Files::of(&found)));
        let password = match (&wanted.password_secret_ref, &stored) {
            (Some(source), _) => self.supplied(source).await?,
            (None, Some((_, files))) if files.get(password::KEY).is_some() => password::read(files, password::KEY)
                .map_err(|fault| Obstacle::new("SecretUnusable", format!("in Secret {name}, {fault}")))?,
            (None, _) => {
                let mut random = [0; 24];
                getrandom::fill(&mut random).map_err(|error| ApiError::new("make a password", error))?;
                password::generate(random)
            }
        };
        let files = password::files(&claim.subject, wanted.type_, &password);
        if stored.as_ref().is_some_and(|(_, old)| *old == files) {
            return Ok(password);
        }
        self.reached.pause.clone().map_or(Ok(()), Err)?;
        self.metrics.count_write("Secret");
        match stored {
            Some((version, old)) => {
                secrets::update(self.client, &cluster.namespace, &name, (&version, &old), &files).await?
            }
            None => {
                secrets::create(self.client, &cluster.namespace, password::manifest(cluster, claim, &files)).await?
            }
        }
        Ok(password)
    }

    async fn supplied(&self, PasswordRef { name, key }: &PasswordRef) -> Result<String, Failure> {
        let cluster = &self.reached.cluster;
        let read = match secrets::read(self.client, &cluster.namespace, name).await? {
            None => Err(format!("there is no Secret {name} in this namespace")),
            // It would be copied to where the user's clients read it.
            Some(_) if *name == cluster.peer_secret() => Err(format!("Secret {name} is the brokers' own")),
            Some(found) => {
                password::read(&Files::of(&found), key).map_err(|fault| format!("in Secret {name}, {fault}"))
            }
        };
        let unusable =
            |fault| Obstacle::new("SecretUnusable", format!("spec.authentication.passwordSecretRef: {fault}"));
        Ok(read.map_err(unusable)?)
    }
}

/// The image's own credential if it has this password, so that a new operator writes nothing. Else a new one, and true.
pub(super) fn seal(
    vault: &Vault,
    access: &Access,
    user: &str,
    scram: Scram,
    password: &str,
) -> (SealedCredential, bool) {
    let fits = vault.open(access, user, scram).is_some_and(|known| known.has_password(scram, password.as_bytes()));
    match access.credentials.get(user).and_then(|own| own.get(&scram)).filter(|_| fits) {
        Some(sealed) => (sealed.clone(), false),
        None => (vault.seal(user, scram, &Credential::from_password(scram, password.as_bytes())), true),
    }
}
