//! What a broker keeps to check a password, which does not give the password away (RFC 5802).

use std::num::NonZeroU32;
use std::ops::RangeInclusive;

use ring::{digest, hmac, pbkdf2};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;
use taffrail_metadata::Scram;

pub const DEFAULT_ITERATIONS: u32 = 4096;
/// Kafka's range.
pub(crate) const ITERATIONS: RangeInclusive<u32> = DEFAULT_ITERATIONS..=16_384;
const MAX_SALT_BYTES: usize = 256;

/// Has no `Debug`, so that it cannot reach a log.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credential {
    pub(crate) iterations: u32,
    pub(crate) salt: Vec<u8>,
    pub(crate) stored_key: Vec<u8>,
    pub(crate) server_key: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CredentialError {
    #[error("the iterations must be from {} to {}", ITERATIONS.start(), ITERATIONS.end())]
    Iterations,
    #[error("the salt must have from 1 to {MAX_SALT_BYTES} bytes")]
    Salt,
    #[error("the salted password must have {0} bytes")]
    SaltedPassword(usize),
}

fn algorithms(scram: Scram) -> (hmac::Algorithm, pbkdf2::Algorithm) {
    match scram {
        Scram::Sha256 => (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
        Scram::Sha512 => (hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
    }
}

pub(crate) fn hash_of(scram: Scram) -> &'static digest::Algorithm {
    algorithms(scram).0.digest_algorithm()
}

pub(crate) fn sign(scram: Scram, key: &[u8], message: &[u8]) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(algorithms(scram).0, key), message).as_ref().to_vec()
}

pub(crate) fn salt_password(scram: Scram, password: &[u8], salt: &[u8], iterations: u32) -> Vec<u8> {
    let mut salted = vec![0; hash_of(scram).output_len()];
    let rounds = NonZeroU32::new(iterations).unwrap_or(NonZeroU32::MIN);
    pbkdf2::derive(algorithms(scram).1, rounds, salt, password, &mut salted);
    salted
}

impl Credential {
    /// Takes some milliseconds, by design.
    pub fn from_password(scram: Scram, password: &[u8]) -> Self {
        Self::derive(scram, password, &crate::random::<24>(), DEFAULT_ITERATIONS)
    }

    /// From what an admin client sends, which has salted the password itself.
    pub fn from_salted(scram: Scram, salted: &[u8], salt: &[u8], iterations: i32) -> Result<Self, CredentialError> {
        let iterations = u32::try_from(iterations).ok().filter(|count| ITERATIONS.contains(count));
        let iterations = iterations.ok_or(CredentialError::Iterations)?;
        if !(1..=MAX_SALT_BYTES).contains(&salt.len()) {
            return Err(CredentialError::Salt);
        }
        match hash_of(scram).output_len() {
            length if length == salted.len() => Ok(Self::assemble(scram, salted, salt, iterations)),
            length => Err(CredentialError::SaltedPassword(length)),
        }
    }

    pub fn iterations(&self) -> u32 {
        self.iterations
    }

    /// Takes as long as making it did.
    pub fn has_password(&self, scram: Scram, password: &[u8]) -> bool {
        Self::derive(scram, password, &self.salt, self.iterations).stored_key.ct_eq(&self.stored_key).into()
    }

    /// The server's signature, if the client's proof of this exchange is right.
    pub(crate) fn check_proof(&self, scram: Scram, exchange: &[u8], proof: &[u8]) -> Option<Vec<u8>> {
        let signature = sign(scram, &self.stored_key, exchange);
        let client_key: Vec<u8> = proof.iter().zip(&signature).map(|(one, other)| one ^ other).collect();
        let is_right = digest::digest(hash_of(scram), &client_key).as_ref().ct_eq(&self.stored_key);
        (bool::from(is_right) && proof.len() == signature.len()).then(|| sign(scram, &self.server_key, exchange))
    }

    pub(crate) fn derive(scram: Scram, password: &[u8], salt: &[u8], iterations: u32) -> Self {
        Self::assemble(scram, &salt_password(scram, password, salt, iterations), salt, iterations)
    }

    fn assemble(scram: Scram, salted: &[u8], salt: &[u8], iterations: u32) -> Self {
        let stored_key = digest::digest(hash_of(scram), &sign(scram, salted, b"Client Key")).as_ref().to_vec();
        Self { iterations, salt: salt.to_vec(), stored_key, server_key: sign(scram, salted, b"Server Key") }
    }
}
