//! Encrypts credentials for the image, which more people can read than can read the cluster's Secret.
//!
//! A sealed credential is, in base64: its version (1), a 12-byte nonce, and the credential in postcard under
//! ChaCha20-Poly1305. The version, the mechanism and the user's name are authenticated with it.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD as BASE64;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::{hkdf, hmac};
use taffrail_metadata::{Access, Scram, SealedCredential};

use crate::{Credential, DEFAULT_ITERATIONS};

const VERSION: u8 = 1;

#[derive(Clone)]
pub struct Vault {
    key: LessSafeKey,
    decoy_key: hmac::Key,
}

fn owner(user: &str, scram: Scram) -> Aad<Vec<u8>> {
    Aad::from([&[VERSION], scram.name().as_bytes(), b" ", user.as_bytes()].concat())
}

impl Vault {
    /// From the cluster's secret. Whitespace around it does not count.
    pub fn new(secret: &[u8]) -> Self {
        let secret = secret.strip_prefix("\u{feff}".as_bytes()).unwrap_or(secret).trim_ascii();
        let root = hkdf::Salt::new(hkdf::HKDF_SHA256, b"taffrail").extract(secret);
        let key = root.expand(&[b"credentials"], &CHACHA20_POLY1305).map(UnboundKey::from);
        let decoy_key = root.expand(&[b"decoys"], hmac::HMAC_SHA512).map(hmac::Key::from);
        let short = "a key is far shorter than the most that HKDF can make";
        Self { key: LessSafeKey::new(key.expect(short)), decoy_key: decoy_key.expect(short) }
    }

    pub fn seal(&self, user: &str, scram: Scram, credential: &Credential) -> SealedCredential {
        let nonce = crate::random::<NONCE_LEN>();
        let mut body = postcard::to_stdvec(credential).expect("plain data always encodes into memory");
        let sealed =
            self.key.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), owner(user, scram), &mut body);
        sealed.expect("a credential is far shorter than the cipher's limit");
        SealedCredential(BASE64.encode([&[VERSION][..], &nonce, &body].concat()))
    }

    /// `None` also for one that was sealed under another secret.
    pub fn open(&self, access: &Access, user: &str, scram: Scram) -> Option<Credential> {
        let mut bytes = BASE64.decode(&access.credentials.get(user)?.get(&scram)?.0).ok()?;
        let ([VERSION, nonce @ ..], body) = bytes.split_first_chunk_mut::<{ 1 + NONCE_LEN }>()? else { return None };
        let plain = self.key.open_in_place(Nonce::assume_unique_for_key(*nonce), owner(user, scram), body).ok()?;
        postcard::from_bytes(plain).ok()
    }

    /// The user's credential, or else one that no password fits and that a client cannot tell from a real one. It is
    /// the same on every broker, and shaped like some real user's, since each tool has its own habits.
    pub(crate) fn open_or_decoy(&self, access: &Access, user: &str, scram: Scram) -> Credential {
        let noise = |block: u8| {
            hmac::sign(&self.decoy_key, &[&[block], scram.name().as_bytes(), user.as_bytes()].concat())
                .as_ref()
                .to_vec()
        };
        let pick = noise(0).first_chunk().copied().map_or(0, u32::from_be_bytes) as usize;
        let users = access.credentials.iter().filter(|(_, own)| own.contains_key(&scram));
        let model = users.clone().nth(pick % users.count().max(1)).and_then(|(name, _)| self.open(access, name, scram));
        let (iterations, shape) =
            model.map_or((DEFAULT_ITERATIONS, vec![0; 24]), |model| (model.iterations, model.salt));
        let mut salt: Vec<u8> = (1..).flat_map(noise).take(shape.len()).collect();
        // Kafka's own tools write a number in base 36.
        if shape.iter().all(u8::is_ascii_alphanumeric) {
            salt.iter_mut().for_each(|byte| *byte = b"0123456789abcdefghijklmnopqrstuvwxyz"[usize::from(*byte % 36)]);
        }
        let decoy = Credential { iterations, salt, stored_key: Vec::new(), server_key: Vec::new() };
        self.open(access, user, scram).unwrap_or(decoy)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &[u8] = b"0123456789abcdef";

    fn holding(user: &str, scram: Scram, sealed: &SealedCredential) -> Access {
        let mut access = Access::default();
        access.credentials.insert(user.into(), [(scram, sealed.clone())].into());
        access
    }

    #[test]
    fn a_credential_opens_only_with_its_secret_and_for_its_user_and_mechanism() {
        let sealed =
            Vault::new(SECRET).seal("app", Scram::Sha256, &Credential::from_password(Scram::Sha256, b"pencil"));
        let open = |secret, user, scram| Vault::new(secret).open(&holding(user, scram, &sealed), user, scram);
        let opened = open(b"0123456789abcdef\r\n", "app", Scram::Sha256).unwrap();
        assert!(opened.has_password(Scram::Sha256, b"pencil") && !opened.has_password(Scram::Sha256, b"pen"));
        assert!(open(b"another secret", "app", Scram::Sha256).is_none());
        assert!(open(SECRET, "admin", Scram::Sha256).is_none() && open(SECRET, "app", Scram::Sha512).is_none());
    }

    #[test]
    fn a_credential_of_version_1_opens() {
        let sealed = SealedCredential(
            "AcAKowvcs7ZdEjiRVGES/JUCkCt1MG3Pw2Pa6AA+naF+HVtfxGzzDPDhCqBTEzw4WoLE49ia+oTdu5EvjD6Y8H+G6dTB0akUVltWszBz\
             lP4lPQKxCyRRMuIPBnx2tiDQSB6N9KfvHAlPcJ4Kv+MpmJpbRUPVGYlK92s="
                .into(),
        );
        let opened = Vault::new(SECRET).open(&holding("app", Scram::Sha256, &sealed), "app", Scram::Sha256);
        assert!(opened.unwrap().has_password(Scram::Sha256, b"pencil"));
    }

    #[test]
    fn a_decoy_is_steady_and_shaped_like_a_real_credential() {
        let (vault, scram) = (Vault::new(SECRET), Scram::Sha512);
        let real = Credential::derive(scram, b"pencil", b"4kq0z81mx7", 8192);
        let access = holding("app", scram, &vault.seal("app", scram, &real));
        let [first, again, other] =
            ["nobody", "nobody", "no one"].map(|user| vault.open_or_decoy(&access, user, scram));
        assert!(first == again && first.salt != other.salt && first.salt != real.salt);
        assert!((first.iterations, first.salt.len()) == (8192, 10) && first.salt.iter().all(u8::is_ascii_alphanumeric));
        assert!(!first.has_password(scram, b"pencil") && first.check_proof(scram, b"", b"").is_none());
    }
}
