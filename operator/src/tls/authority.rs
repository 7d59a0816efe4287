//! The operator's own CA, and when it and its certificates are renewed.
//!
//! A CA's successor is published long before it signs anything, so that clients have learnt to trust it by then.
//!
//! Its Secret has the key `version` (1), and for each CA a key `N.pem` with its private key and then its certificate.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;

use anyhow::Context;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};

use super::AUTHORITIES;
use super::pem::{self, Certificate};
use crate::secrets::Files;

const VERSION: &str = "1";
const CERTIFICATE_START: &str = "-----BEGIN CERTIFICATE-----";

const CA_LIFETIME: SignedDuration = days(5 * 365);
/// With this much left, a CA gets its successor.
const CA_OVERLAP: SignedDuration = days(365);
/// How long a successor is published before it signs, unless its predecessor has only [`CA_LAST_DAYS`] left.
const CA_NOTICE: SignedDuration = days(180);
const CA_LAST_DAYS: SignedDuration = days(7);
const LIFETIME: SignedDuration = days(90);
const RENEW_BEFORE: SignedDuration = days(30);
/// For clients whose clocks are behind.
const BACKDATING: SignedDuration = SignedDuration::from_hours(1);

pub(super) const fn days(count: i64) -> SignedDuration {
    SignedDuration::from_hours(24 * count)
}

#[derive(Clone, PartialEq)]
struct Authority {
    key: String,
    pem: String,
    certificate: Certificate,
}

impl fmt::Debug for Authority {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.certificate.fmt(formatter)
    }
}

impl Authority {
    fn read(file: &str) -> Option<Self> {
        let (key, pem) = file.split_at(file.find(CERTIFICATE_START)?);
        let certificate = Certificate::with_key(file).ok()?;
        let can_sign = KeyPair::from_pem(key).is_ok() && certificate.subject.starts_with("CN=");
        can_sign.then(|| Self { key: key.to_owned(), pem: pem.to_owned(), certificate })
    }

    fn left(&self, now: Timestamp) -> SignedDuration {
        self.certificate.not_after.duration_since(now)
    }
}

/// The first to expire comes first.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Authorities(Vec<Authority>);

impl Authorities {
    pub fn decode(files: &Files) -> Result<Self, String> {
        if files.get("version").map(<[u8]>::trim_ascii) != Some(VERSION.as_bytes()) {
            return Err(format!("version is not {VERSION}, the only one that this operator reads"));
        }
        let read = |key: &String| Authority::read(&pem::text(files, key)?).ok_or(format!("{key} is damaged"));
        let mut all = files.0.keys().filter(|key| key.ends_with(".pem")).map(read).collect::<Result<Vec<_>, _>>()?;
        all.sort_by_key(|authority| authority.certificate.not_after);
        Ok(Self(all))
    }

    pub fn encode(&self) -> Files {
        let each = self.0.iter().enumerate().map(|(number, one)| (format!("{number}.pem"), one.key.clone() + &one.pem));
        each.chain([("version".to_owned(), VERSION.to_owned())]).collect()
    }

    /// What clients are to trust. It has no key.
    pub fn published(&self) -> Files {
        Files::from_iter([(AUTHORITIES, self.0.iter().map(|authority| authority.pem.as_str()).collect::<String>())])
    }

    pub fn without_expired(mut self, now: Timestamp) -> Self {
        self.0.retain(|authority| authority.left(now).is_positive());
        self
    }

    pub fn needs_successor(&self, now: Timestamp) -> bool {
        self.0.last().is_none_or(|newest| newest.left(now) < CA_OVERLAP)
    }

    fn signer(&self, now: Timestamp) -> Option<&Authority> {
        let goes_on = |[one, successor]: &&[Authority; 2]| {
            one.left(now) >= CA_LAST_DAYS && now.duration_since(successor.certificate.not_before) < CA_NOTICE
        };
        self.0.array_windows().find(goes_on).map(|[one, _]| one).or(self.0.last())
    }

    /// Why the brokers' `file` must be issued anew, if it must.
    pub fn why_to_issue(&self, file: Option<&[u8]>, hosts: &BTreeSet<String>, now: Timestamp) -> Option<&'static str> {
        let served = file.and_then(|file| Certificate::with_key(str::from_utf8(file).ok()?).ok());
        let Some(served) = served else { return Some("it had none") };
        let Some(signer) = self.signer(now).filter(|signer| signer.certificate.subject == served.issuer) else {
            return Some("another CA signs now");
        };
        let can_last_longer = served.not_after < signer.certificate.not_after;
        if served.not_after.duration_since(now) < RENEW_BEFORE && can_last_longer {
            Some("it was due for renewal")
        } else if served.not_before > now {
            Some("it was not valid yet")
        } else {
            (!hosts.is_subset(&served.hosts)).then_some("it has a new name or address")
        }
    }

    pub fn add_successor(&mut self, cluster: &str, now: Timestamp) -> anyhow::Result<()> {
        // Clients look a CA up by its name, so no two may share one.
        let name = format!("Taffrail CA {cluster} {:08x}", getrandom::u32()?);
        let mut params = params(&name, now, now + CA_LIFETIME);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let key = KeyPair::generate()?;
        let file = key.serialize_pem() + &params.self_signed(&key)?.pem();
        self.0.push(Authority::read(&file).context("the new CA cannot be read back")?);
        Ok(())
    }

    /// A new key and its certificate, as one file for the brokers.
    pub fn issue(&self, cluster: &str, hosts: &BTreeSet<String>, now: Timestamp) -> anyhow::Result<String> {
        let signer = self.signer(now).context("there is no CA")?;
        let own = params(signer.certificate.subject.trim_start_matches("CN="), now, now);
        let issuer = Issuer::new(own, KeyPair::from_pem(&signer.key)?);

        let mut params = params(&format!("Taffrail {cluster}"), now, signer.certificate.not_after.min(now + LIFETIME));
        params.subject_alt_names = CertificateParams::new(Vec::from_iter(hosts.iter().cloned()))?.subject_alt_names;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        Ok(key.serialize_pem() + &params.signed_by(&key, &issuer)?.pem())
    }
}

fn params(common_name: &str, now: Timestamp, not_after: Timestamp) -> CertificateParams {
    let time = |at: Timestamp| rcgen::date_time_ymd(1970, 1, 1) + at.as_duration().unsigned_abs();
    let mut params = CertificateParams::default();
    (params.not_before, params.not_after) = (time(now - BACKDATING), time(not_after));
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params
}

/// As it is read back from a certificate.
pub fn host_name(host: &str) -> String {
    host.parse::<IpAddr>().map_or_else(|_| host.to_ascii_lowercase(), |address| address.to_string())
}
