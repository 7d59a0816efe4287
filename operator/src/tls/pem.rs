//! Reads PEM as a broker would. An error never quotes the input, which may be a key.

use std::collections::BTreeSet;
use std::net::IpAddr;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use x509_cert::der::Decode;
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::time::Time;

use super::{AUTHORITIES, CHAIN, KEY};
use crate::secrets::Files;

/// An issuer's clock may be ahead of ours.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(5);
/// The files of eight listeners must fit one Secret.
const MAX_FILE_BYTES: usize = 40 * 1024;

/// What the first certificate of a file says.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Certificate {
    pub subject: String,
    pub issuer: String,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
    pub hosts: BTreeSet<String>,
}

impl Certificate {
    /// Of a file that also has its key.
    pub fn with_key(pem: &str) -> Result<Self, String> {
        Self::of_pair(pem, pem)
    }

    fn of_pair(key: &str, chain: &str) -> Result<Self, String> {
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
            .map_err(|_| format!("{KEY} has no private key in PEM that is whole and not encrypted"))?;
        let key = rustls::crypto::ring::sign::any_supported_type(&key)
            .map_err(|_| format!("{KEY} is not RSA of 2048 to 4096 bits, ECDSA on P-256 or P-384, or Ed25519"))?;
        let chain = certificates(chain, CHAIN)?;
        let first = Self::parse(&chain[0]).ok_or(format!("the first certificate of {CHAIN} is broken"))?;
        CertifiedKey::new(chain, key).keys_match().map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => format!("{KEY} is not the key of the first certificate in {CHAIN}"),
            error => format!("the first certificate of {CHAIN} cannot be used: {error}"),
        })?;
        Ok(first)
    }

    fn parse(der: &[u8]) -> Option<Self> {
        let certificate = x509_cert::Certificate::from_der(der).ok()?;
        let body = certificate.tbs_certificate();
        // The last day of the year 9999 stands for no expiry, and is beyond a timestamp.
        let time = |time: Time| Timestamp::UNIX_EPOCH.checked_add(time.to_unix_duration()).unwrap_or(Timestamp::MAX);
        let names = body.get_extension::<SubjectAltName>().ok().flatten().into_iter().flat_map(|(_, names)| names.0);
        Some(Self {
            subject: body.subject().to_string(),
            issuer: body.issuer().to_string(),
            not_before: time(body.validity().not_before),
            not_after: time(body.validity().not_after),
            hosts: names.filter_map(host).collect(),
        })
    }
}

fn host(name: GeneralName) -> Option<String> {
    match name {
        GeneralName::DnsName(name) => Some(name.to_string()),
        GeneralName::IpAddress(octets) => {
            let v4 = <[u8; 4]>::try_from(octets.as_bytes()).map(IpAddr::from);
            Some(v4.or(<[u8; 16]>::try_from(octets.as_bytes()).map(IpAddr::from)).ok()?.to_string())
        }
        _ => None,
    }
}

fn certificates(pem: &str, file: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let found = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>().ok();
    found.filter(|found| !found.is_empty()).ok_or(format!("{file} has no certificate in PEM, or a broken one"))
}

/// Files that were joined can have a BOM anywhere, and one pasted from YAML is indented.
pub(super) fn text(files: &Files, key: &str) -> Result<String, String> {
    let bytes = files.get(key).ok_or(format!("{key} is missing"))?;
    if bytes.len() > MAX_FILE_BYTES {
        return Err(format!("{key} is larger than {MAX_FILE_BYTES} bytes"));
    }
    let text = String::from_utf8_lossy(bytes).replace('\u{feff}', "");
    let lines = text.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty());
    Ok(lines.flat_map(|line| [line, "\n"]).collect())
}

/// The key and the chain of a Secret in cert-manager's layout, as one file for the brokers.
pub fn identity(files: &Files, now: Timestamp) -> Result<String, String> {
    let (key, chain) = (text(files, KEY)?, text(files, CHAIN)?);
    let whole = format!("{key}{chain}");
    // The second look is the broker's, for which a certificate in the key's file comes first.
    let certificate = Certificate::of_pair(&key, &chain).and_then(|_| Certificate::with_key(&whole))?;
    if certificate.not_after < now {
        return Err(format!("{CHAIN} expired at {}", certificate.not_after));
    }
    if certificate.not_before > now + CLOCK_SKEW {
        return Err(format!("{CHAIN} is not valid before {}", certificate.not_before));
    }
    Ok(whole)
}

pub fn client_authorities(files: &Files) -> Result<String, String> {
    let (pem, mut roots) = (text(files, AUTHORITIES)?, RootCertStore::empty());
    for certificate in certificates(&pem, AUTHORITIES)? {
        roots.add(certificate).map_err(|error| format!("a certificate of {AUTHORITIES} cannot be used: {error}"))?;
    }
    Ok(pem)
}
