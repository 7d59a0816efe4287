//! SCRAM's four messages (RFC 5802), without channel binding or extensions.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD as BASE64;
use taffrail_metadata::Scram;

use super::{ACTS_FOR_ANOTHER, Denial};
use crate::Credential;

const MALFORMED: Denial = Denial::Malformed("the token is not a SCRAM message");

pub(super) struct Challenge {
    scram: Scram,
    user: String,
    credential: Credential,
    /// The start of the client's first message, which its second must repeat.
    header: String,
    client_first: String,
    client_nonce: String,
    nonce: String,
    server_first: String,
}

pub(super) fn nonce() -> String {
    crate::random::<16>().map(|byte| format!("{byte:02x}")).concat()
}

fn attribute<'a>(field: Option<&'a str>, prefix: &str) -> Result<&'a str, Denial> {
    field.and_then(|field| field.strip_prefix(prefix)).filter(|value| !value.is_empty()).ok_or(MALFORMED)
}

fn unescape(name: &str) -> String {
    name.replace("=2C", ",").replace("=3D", "=")
}

impl Challenge {
    pub fn new(
        scram: Scram,
        token: &str,
        server_nonce: &str,
        credential_of: impl FnOnce(&str) -> Credential,
    ) -> Result<Self, Denial> {
        let ["n" | "y", acts_as, client_first] = token.splitn(3, ',').collect::<Vec<_>>()[..] else {
            return Err(MALFORMED);
        };
        let mut fields = client_first.split(',');
        let (name, client_nonce) = (attribute(fields.next(), "n=")?, attribute(fields.next(), "r=")?);
        if !acts_as.is_empty() && acts_as.strip_prefix("a=") != Some(name) {
            return Err(ACTS_FOR_ANOTHER);
        }
        let (user, nonce) = (unescape(name), format!("{client_nonce}{server_nonce}"));
        let credential = credential_of(&user);
        Ok(Self {
            server_first: format!("r={nonce},s={},i={}", BASE64.encode(&credential.salt), credential.iterations),
            header: token[..token.len() - client_first.len()].to_owned(),
            client_first: client_first.to_owned(),
            client_nonce: client_nonce.to_owned(),
            scram,
            user,
            credential,
            nonce,
        })
    }

    pub fn token(&self) -> Vec<u8> {
        self.server_first.clone().into_bytes()
    }

    /// Returns the last token, and the user's name.
    pub fn check(self, token: &str) -> Result<(Vec<u8>, String), Denial> {
        let (signed, proof) = token.rsplit_once(",p=").ok_or(MALFORMED)?;
        let mut fields = signed.split(',');
        let (header, nonce) = (attribute(fields.next(), "c=")?, attribute(fields.next(), "r=")?);
        // librdkafka before 2.6.1 puts its own nonce before the whole one.
        let has_nonce = nonce == self.nonce || nonce.strip_prefix(&self.client_nonce) == Some(&self.nonce);
        if !has_nonce || header != BASE64.encode(&self.header) {
            return Err(Denial::Malformed("the token belongs to another exchange"));
        }
        let exchange = format!("{},{},{signed}", self.client_first, self.server_first);
        let proof = BASE64.decode(proof).map_err(|_| MALFORMED)?;
        match self.credential.check_proof(self.scram, exchange.as_bytes(), &proof) {
            Some(signature) => Ok((format!("v={}", BASE64.encode(signature)).into_bytes(), self.user)),
            None => Err(Denial::Credentials { user: self.user }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    // The exchange of RFC 7677, section 3.
    const NONCE: &str = "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
    const PROOF: &str = "dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=";

    fn challenge(token: &str, password: &str) -> Result<Challenge, Denial> {
        let salt = BASE64.decode("W22ZaJ0SNY7soEsUEjb6gQ==").unwrap();
        let credential = |_: &str| Credential::derive(Scram::Sha256, password.as_bytes(), &salt, 4096);
        Challenge::new(Scram::Sha256, token, &NONCE[20..], credential)
    }

    fn login(password: &str, last: &str) -> Result<(Vec<u8>, String), Denial> {
        challenge("n,,n=user,r=rOprNGfwEbeRWgbNEkqO", password)?.check(last)
    }

    #[test]
    fn the_standards_example_is_accepted_with_its_password_and_nonce_alone() {
        let last = format!("c=biws,r={NONCE},p={PROOF}");
        let signature = b"v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=".to_vec();
        assert_eq!(login("pencil", &last), Ok((signature, "user".into())));
        assert_eq!(login("pen", &last), Err(Denial::Credentials { user: "user".into() }));
        for other in [last.replace("k0", "k1"), last.replace("biws", "eSws"), last.replace("r=", "r=x")] {
            assert!(matches!(login("pencil", &other), Err(Denial::Malformed(_))), "{other}");
        }
        assert!(login("pencil", &last.replace(PROOF, &PROOF[..40])).is_err());
    }

    #[test]
    fn names_are_unescaped_and_other_openings_refused() {
        assert_eq!(challenge("y,a=a=2Cb=3D2C,n=a=2Cb=3D2C,r=1,x=y", "").unwrap().user, "a,b=2C");
        for token in ["", "n,,", "n,,n=,r=1", "n,,n=a", "p=tls-unique,,n=a,r=1", "n,,m=1,n=a,r=1", "n,a=b,n=a,r=1"] {
            assert!(challenge(token, "").is_err(), "{token}");
        }
    }
}
