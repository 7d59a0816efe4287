use super::Proposed;
use crate::{Image, Reason, Record, Scram, SealedCredential};

const MAX_USERS: usize = 10_000;
const MAX_NAME_BYTES: usize = 256;

pub fn set_credential(image: &Image, user: &str, scram: Scram, sealed: SealedCredential) -> Proposed {
    if !(1..=MAX_NAME_BYTES).contains(&user.len()) || user.contains(char::is_control) {
        let message = format!("a user's name has from 1 to {MAX_NAME_BYTES} bytes, and no control character");
        return Err(Reason::InvalidCredential.because(message));
    }
    let known = &image.access.credentials;
    if known.len() >= MAX_USERS && !known.contains_key(user) {
        return Err(Reason::LimitReached.because(format!("a cluster has at most {MAX_USERS} users")));
    }
    Ok(vec![Record::SetCredential { user: user.to_owned(), scram, sealed: Some(sealed) }])
}

pub fn delete_credential(image: &Image, user: &str, scram: Scram) -> Proposed {
    if !image.access.credentials.get(user).is_some_and(|own| own.contains_key(&scram)) {
        return Err(Reason::UnknownCredential.because(format!("the user has no {} credential", scram.name())));
    }
    Ok(vec![Record::SetCredential { user: user.to_owned(), scram, sealed: None }])
}
