//! A listener's certificate and its clients' CAs, read again when their files change.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use parking_lot::Mutex;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::{RootCertStore, ServerConfig};
use taffrail_access::Principal;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use x509_cert::Certificate;
use x509_cert::der::Decode;

use crate::net::Stream;
use crate::settings::read_text;

/// A new connection has the files read again, unless that was done this recently.
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

/// With where their CAs are.
pub(super) enum ClientCertificates {
    NotAsked,
    Requested(PathBuf),
    Required(PathBuf),
}

pub struct ServerTls(Arc<Shared>);

struct Shared {
    keystore: PathBuf,
    clients: ClientCertificates,
    state: Mutex<State>,
}

struct State {
    acceptor: TlsAcceptor,
    expiry: Expiry,
    read_at: Instant,
    /// What was read last, good or bad.
    seen: Option<Pems>,
}

/// When the certificates in use stop working, in Unix time.
#[derive(Clone, Copy)]
pub struct Expiry {
    pub server_s: Option<u64>,
    /// The last, since an old CA stays in the file while its successor takes over.
    pub client_ca_s: Option<u64>,
}

#[derive(PartialEq)]
struct Pems {
    key: String,
    chain: String,
    authorities: Option<String>,
}

/// `location` is the file itself, or a directory in cert-manager's layout.
fn read_pem(location: &Path, name: &str) -> Result<String> {
    let path = if location.is_dir() { &location.join(name) } else { location };
    let text = read_text(path).with_context(|| format!("cannot read {path:?}"))?;
    // Files that were joined can have a BOM anywhere, and one pasted from YAML is indented.
    Ok(text.replace('\u{feff}', "").split(['\n', '\r']).flat_map(|line| [line.trim(), "\n"]).collect())
}

fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>().unwrap_or_default();
    ensure!(!found.is_empty(), "it has no certificate in PEM, or a broken one");
    Ok(found)
}

fn expiries_s(pem: &str) -> impl Iterator<Item = u64> {
    let parsed = certificates(pem).into_iter().flatten().filter_map(|der| Certificate::from_der(&der).ok());
    parsed.map(|certificate| certificate.tbs_certificate().validity().not_after.to_unix_duration().as_secs())
}

impl Pems {
    fn expiry(&self) -> Expiry {
        let client_ca_s = self.authorities.as_deref().and_then(|pem| expiries_s(pem).max());
        Expiry { server_s: expiries_s(&self.chain).min(), client_ca_s }
    }

    fn read(keystore: &Path, clients: &ClientCertificates) -> Result<Self> {
        let authorities = clients.truststore().map(|location| read_pem(location, "ca.crt")).transpose()?;
        Ok(Self { key: read_pem(keystore, "tls.key")?, chain: read_pem(keystore, "tls.crt")?, authorities })
    }

    fn acceptor(&self, keystore: &Path, clients: &ClientCertificates) -> Result<TlsAcceptor> {
        let mut verifier = WebPkiClientVerifier::no_client_auth();
        if let Some((pem, location)) = self.authorities.as_ref().zip(clients.truststore()) {
            let mut roots = RootCertStore::empty();
            let added = certificates(pem).and_then(|all| Ok(all.into_iter().try_for_each(|one| roots.add(one))?));
            added.with_context(|| format!("{location:?}"))?;
            let builder = WebPkiClientVerifier::builder_with_provider(roots.into(), super::crypto());
            let is_optional = matches!(clients, ClientCertificates::Requested(_));
            verifier = if is_optional { builder.allow_unauthenticated() } else { builder }.build()?;
        }
        let builder = ServerConfig::builder_with_provider(super::crypto()).with_safe_default_protocol_versions()?;
        let configure = || {
            // The parser's own error can quote a line of the key.
            let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes()).ok();
            let key = key.context("it has no private key in PEM that is whole and not encrypted")?;
            let config = builder.with_client_cert_verifier(verifier).with_single_cert(certificates(&self.chain)?, key);
            config.context("its key and its first certificate cannot be used together")
        };
        let mut config = configure().with_context(|| format!("{keystore:?}"))?;
        // A resumed session would let a client in on a certificate that has expired since.
        (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
        Ok(Arc::new(config).into())
    }
}

impl ClientCertificates {
    fn truststore(&self) -> Option<&Path> {
        match self {
            Self::NotAsked => None,
            Self::Requested(location) | Self::Required(location) => Some(location),
        }
    }
}

impl ServerTls {
    pub(super) fn load(keystore: PathBuf, clients: ClientCertificates) -> Result<Self> {
        let pems = Pems::read(&keystore, &clients)?;
        let (acceptor, expiry) = (pems.acceptor(&keystore, &clients)?, pems.expiry());
        let state = State { acceptor, expiry, read_at: Instant::now(), seen: Some(pems) };
        Ok(Self(Arc::new(Shared { keystore, clients, state: Mutex::new(state) })))
    }

    /// Of what the next client would get. Blocks while it reads the files.
    pub fn expiry(&self) -> Expiry {
        if self.0.is_reload_due() {
            self.0.reload();
        }
        self.0.state.lock().expiry
    }

    /// The principal is the subject of the client's certificate, if it has shown one.
    pub async fn accept(&self, socket: TcpStream) -> io::Result<(Stream, Principal)> {
        if self.0.is_reload_due() {
            let shared = self.0.clone();
            tokio::task::spawn_blocking(move || shared.reload()).await?;
        }
        let acceptor = self.0.state.lock().acceptor.clone();
        let tls = acceptor.accept(socket).await?;
        let principal = match tls.get_ref().1.peer_certificates().and_then(<[_]>::first) {
            Some(own) => {
                let certificate = Certificate::from_der(own).map_err(io::Error::other)?;
                Principal::user(&certificate.tbs_certificate().subject().to_string())
            }
            None => Principal::anonymous(),
        };
        Ok((Stream::encrypted(tls), principal))
    }
}

impl Shared {
    fn is_reload_due(&self) -> bool {
        let read_at = &mut self.state.lock().read_at;
        let is_due = read_at.elapsed() >= RELOAD_INTERVAL;
        if is_due {
            *read_at = Instant::now();
        }
        is_due
    }

    /// Files that are half written, or wrong, leave the last good ones in use.
    fn reload(&self) {
        let read = Pems::read(&self.keystore, &self.clients);
        let state = &mut *self.state.lock();
        if read.as_ref().ok() == state.seen.as_ref() {
            return;
        }
        state.seen = None;
        match read.and_then(|pems| state.seen.insert(pems).acceptor(&self.keystore, &self.clients)) {
            Ok(acceptor) => {
                tracing::info!(keystore = ?self.keystore, "loaded new certificates");
                state.acceptor = acceptor;
                state.expiry = state.seen.as_ref().map_or(state.expiry, Pems::expiry);
            }
            Err(error) => tracing::warn!(error = format!("{error:#}"), "keeping the old certificates"),
        }
    }
}
