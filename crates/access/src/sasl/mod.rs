//! The server's side of a login.

pub mod client;
mod scram;

use std::str::FromStr;

use taffrail_metadata::{Access, Scram};

use crate::Vault;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    /// The password as it is, checked against the user's SCRAM credential (RFC 4616).
    Plain,
    Scram(Scram),
}

impl Mechanism {
    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::Scram(scram) => scram.name(),
        }
    }
}

impl FromStr for Mechanism {
    type Err = ();

    fn from_str(name: &str) -> Result<Self, ()> {
        Scram::ALL.map(Self::Scram).into_iter().chain([Self::Plain]).find(|known| known.name() == name).ok_or(())
    }
}

/// Says nothing of whether the user exists.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denial {
    #[error("the user name or the password is wrong")]
    Credentials { user: String },
    #[error("{0}")]
    Malformed(&'static str),
}

/// A login that waits for the client's next token.
pub struct Exchange(Stage);

enum Stage {
    Opening(Mechanism),
    Challenged(Box<scram::Challenge>),
}

pub enum Outcome {
    Continue(Exchange),
    Accepted { user: String },
}

const ACTS_FOR_ANOTHER: Denial = Denial::Malformed("a user cannot ask to act as another");

impl Exchange {
    pub fn new(mechanism: Mechanism) -> Self {
        Self(Stage::Opening(mechanism))
    }

    /// Returns the token to answer with. For PLAIN this takes some milliseconds.
    pub fn step(self, token: &[u8], vault: &Vault, access: &Access) -> Result<(Vec<u8>, Outcome), Denial> {
        let token = str::from_utf8(token).map_err(|_| Denial::Malformed("the token is not UTF-8"))?;
        match self.0 {
            Stage::Opening(Mechanism::Plain) => {
                Ok((Vec::new(), Outcome::Accepted { user: plain(token, vault, access)? }))
            }
            Stage::Opening(Mechanism::Scram(scram)) => {
                let credential_of = |user: &str| vault.open_or_decoy(access, user, scram);
                let challenge = scram::Challenge::new(scram, token, &scram::nonce(), credential_of)?;
                Ok((challenge.token(), Outcome::Continue(Self(Stage::Challenged(Box::new(challenge))))))
            }
            Stage::Challenged(challenge) => {
                challenge.check(token).map(|(signature, user)| (signature, Outcome::Accepted { user }))
            }
        }
    }
}

fn plain(token: &str, vault: &Vault, access: &Access) -> Result<String, Denial> {
    let [acts_as, user, password] = token.split('\0').collect::<Vec<_>>()[..] else {
        return Err(Denial::Malformed("a PLAIN token has three parts"));
    };
    if !acts_as.is_empty() && acts_as != user {
        return Err(ACTS_FOR_ANOTHER);
    }
    // Both are always tried, so that the time taken tells nothing.
    let fits =
        Scram::ALL.map(|scram| vault.open_or_decoy(access, user, scram).has_password(scram, password.as_bytes()));
    if fits.contains(&true) { Ok(user.to_owned()) } else { Err(Denial::Credentials { user: user.to_owned() }) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Credential;

    #[test]
    fn plain_takes_the_password_of_either_credential_and_denies_strangers_like_wrong_passwords() {
        let (vault, mut access) = (Vault::new(b"secret"), Access::default());
        let sealed = vault.seal("app", Scram::Sha256, &Credential::from_password(Scram::Sha256, b"pencil"));
        access.credentials.insert("app".into(), [(Scram::Sha256, sealed)].into());
        let login = |token: &str| match Exchange::new(Mechanism::Plain).step(token.as_bytes(), &vault, &access) {
            Ok((_, Outcome::Accepted { user })) => user,
            Ok(_) => panic!("PLAIN has one step"),
            Err(denial) => denial.to_string(),
        };
        assert_eq!([login("\0app\0pencil"), login("app\0app\0pencil")], ["app", "app"]);
        assert_eq!([login("\0app\0pen"), login("\0nobody\0pencil")], ["the user name or the password is wrong"; 2]);
        assert_eq!(login("admin\0app\0pencil"), ACTS_FOR_ANOTHER.to_string());
        assert_eq!(login("app"), "a PLAIN token has three parts");
    }
}
