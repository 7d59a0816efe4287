//! Certificates and keys, from PEM.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;

use crate::failure::{Exit, fail};

const FENCE: &str = "-----";

#[derive(Clone)]
pub struct Pem {
    /// Where it came from, for errors.
    origin: String,
    text: String,
}

impl Pem {
    /// A properties file runs the lines of a value together, so the markers are put on lines of their own again.
    pub fn new(origin: String, text: &str) -> Self {
        let mut text = text.replace("-----BEGIN ", "\n-----BEGIN ").replace("-----END ", "\n-----END ");
        for label in ["CERTIFICATE", "KEY"] {
            text = text.replace(&format!("{label}{FENCE}"), &format!("{label}{FENCE}\n"));
        }
        Self { origin, text }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let bytes = super::read_file(path)?;
        let text = String::from_utf8_lossy(&bytes);
        if !text.contains("-----BEGIN ") {
            fail!(BadInput, "{path:?} is not PEM; convert a JKS or PKCS12 store with keytool or openssl");
        }
        Ok(Self::new(format!("{path:?}"), &text))
    }

    fn certificates(&self) -> Result<Vec<CertificateDer<'static>>> {
        match CertificateDer::pem_slice_iter(self.text.as_bytes()).collect::<Result<Vec<_>, _>>() {
            Ok(certificates) if !certificates.is_empty() => Ok(certificates),
            _ => fail!(BadInput, "{} holds no readable certificate", self.origin),
        }
    }

    fn key(&self) -> Result<PrivateKeyDer<'static>> {
        let Ok(key) = PrivateKeyDer::from_pem_slice(self.text.as_bytes()) else {
            fail!(BadInput, "{} holds no private key, or only an encrypted one", self.origin);
        };
        Ok(key)
    }
}

/// Without `authority`, the system's are trusted. Without `key`, it is beside the certificate.
pub fn connector(authority: Option<&Pem>, certificate: Option<&Pem>, key: Option<&Pem>) -> Result<TlsConnector> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match authority {
        Some(authority) => authority.certificates()?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    if roots.is_empty() {
        let origin = authority.map_or("this system", |authority| &authority.origin);
        fail!(BadInput, "{origin} has no usable CA certificate: give one with --tls-ca");
    }
    #[expect(deprecated, reason = "brokers use this provider too, so no other key exchange would be agreed on")]
    let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let builder = builder.with_safe_default_protocol_versions()?.with_root_certificates(roots);
    let config = match (certificate, key) {
        (None, None) => builder.with_no_client_auth(),
        (None, Some(key)) => fail!(BadInput, "the key in {} needs its certificate", key.origin),
        (Some(chain), _) => (builder.with_client_auth_cert(chain.certificates()?, key.unwrap_or(chain).key()?))
            .map_err(|error| Exit::BadInput.because(format_args!("cannot use {}: {error}", chain.origin)))?,
    };
    Ok(Arc::new(config).into())
}
