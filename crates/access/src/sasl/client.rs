//! The client's side of SCRAM (RFC 5802).

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD as BASE64;
use ring::digest;
use taffrail_metadata::Scram;

use crate::credential::{ITERATIONS, hash_of, salt_password, sign};

/// No channel binding, and no acting for another.
const HEADER: &str = "n,,";

pub struct Login {
    scram: Scram,
    nonce: String,
    client_first: String,
}

pub struct Proof {
    pub token: String,
    /// The last token of a server that knows the password too.
    pub expected_answer: String,
}

impl Login {
    pub fn new(scram: Scram, user: &str) -> Self {
        Self::with_nonce(scram, user, super::scram::nonce())
    }

    fn with_nonce(scram: Scram, user: &str, nonce: String) -> Self {
        let client_first = format!("n={},r={nonce}", user.replace('=', "=3D").replace(',', "=2C"));
        Self { scram, nonce, client_first }
    }

    pub fn first_token(&self) -> String {
        format!("{HEADER}{}", self.client_first)
    }

    /// `None` if the challenge is malformed, belongs to another exchange, or asks for too few or too many iterations.
    pub fn prove(self, challenge: &str, password: &[u8]) -> Option<Proof> {
        let (scram, mut fields) = (self.scram, challenge.split(','));
        let nonce = fields.next()?.strip_prefix("r=").filter(|nonce| nonce.starts_with(&self.nonce))?;
        let salt = BASE64.decode(fields.next()?.strip_prefix("s=")?).ok()?;
        let iterations = fields.next()?.strip_prefix("i=")?.parse().ok().filter(|count| ITERATIONS.contains(count))?;
        let salted = salt_password(scram, password, &salt, iterations);
        let signed = format!("c={},r={nonce}", BASE64.encode(HEADER));
        let exchange = format!("{},{challenge},{signed}", self.client_first);
        let client_key = sign(scram, &salted, b"Client Key");
        let signature = sign(scram, digest::digest(hash_of(scram), &client_key).as_ref(), exchange.as_bytes());
        let proof: Vec<u8> = client_key.iter().zip(signature).map(|(one, other)| one ^ other).collect();
        let answer = sign(scram, &sign(scram, &salted, b"Server Key"), exchange.as_bytes());
        Some(Proof {
            token: format!("{signed},p={}", BASE64.encode(proof)),
            expected_answer: format!("v={}", BASE64.encode(answer)),
        })
    }
}

/// A new salt and the password salted with it, as AlterUserScramCredentials takes them.
pub fn salt_afresh(scram: Scram, password: &[u8], iterations: u32) -> (Vec<u8>, Vec<u8>) {
    let salt = crate::random::<24>();
    (salt.to_vec(), salt_password(scram, password, &salt, iterations))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_plays_the_exchange_of_rfc_7677_and_refuses_a_weakened_one() {
        let login = || Login::with_nonce(Scram::Sha256, "user", "rOprNGfwEbeRWgbNEkqO".into());
        let challenge = "r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096";
        let proof = login().prove(challenge, b"pencil").unwrap();
        assert!(proof.token.ends_with(",p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="));
        assert_eq!(proof.expected_answer, "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");
        for other in [challenge.replace("4096", "1"), challenge.replace("rOpr", "x"), String::new()] {
            assert!(login().prove(&other, b"pencil").is_none(), "{other}");
        }
    }
}
