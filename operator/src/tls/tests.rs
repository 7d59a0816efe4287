use std::collections::BTreeSet;

use k8s_openapi::jiff::Timestamp;
use rustls::RootCertStore;
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;

use super::authority::days;
use super::*;
use crate::secrets::Files;

pub fn day(number: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000).unwrap() + days(number)
}

fn hosts(names: &[&str]) -> BTreeSet<String> {
    names.iter().map(|name| host_name(name)).collect()
}

fn made_on(made: &[i64]) -> Authorities {
    let mut authorities = Authorities::default();
    made.iter().for_each(|made| authorities.add_successor("demo", day(*made)).unwrap());
    authorities
}

/// In cert-manager's layout, and valid for 90 days.
pub fn supplied(issued: i64) -> Files {
    let authorities = made_on(&[issued]);
    let file = authorities.issue("supplied", &hosts(&["kafka.example.com"]), day(issued)).unwrap();
    let (key, chain) = file.split_at(file.find("-----BEGIN CERT").unwrap());
    Files::from_iter([
        (KEY, key.as_bytes()),
        (CHAIN, chain.as_bytes()),
        (AUTHORITIES, &authorities.published().0[AUTHORITIES]),
    ])
}

/// What a client that trusts `published` makes of a broker's `file`.
pub fn verify(published: &Files, file: &[u8], host: &str, now: Timestamp) -> Result<(), rustls::Error> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&published.0[AUTHORITIES]).map(Result::unwrap));
    let der = CertificateDer::from_pem_slice(file).unwrap();
    let (served, now) =
        (ParsedCertificate::try_from(&der)?, UnixTime::since_unix_epoch(now.as_duration().unsigned_abs()));
    #[expect(deprecated, reason = "it is the brokers' provider")]
    let algorithms = rustls::crypto::ring::default_provider().signature_verification_algorithms.all;
    verify_server_cert_signed_by_trust_anchor(&served, &roots, &[], now, algorithms)?;
    verify_server_name(&served, &ServerName::try_from(host).unwrap())
}

#[test]
fn a_ca_gets_its_successor_with_a_year_left_and_goes_when_it_expires() {
    for (made, today, kept, needs_successor) in [
        (&[][..], 0, 0, true),
        (&[0], 1459, 1, false),
        (&[0], 1461, 1, true),
        (&[0, 1461], 1824, 2, false),
        (&[0, 1461], 1826, 1, false),
        (&[0], 1826, 0, true),
    ] {
        let left = made_on(made).without_expired(day(today));
        assert_eq!((left.encode().0.len() - 1, left.needs_successor(day(today))), (kept, needs_successor), "{today}");
    }
}

#[test]
fn when_a_certificate_is_issued_anew() {
    let (one, both) = (&["a.example"][..], &["A.example", "2001:DB8:0::1", "192.0.2.1"][..]);
    for (made, (issued, has), (today, needs), expected) in [
        (&[0][..], (0, one), (59, one), None),
        (&[0], (0, one), (61, one), Some("it was due for renewal")),
        (&[0], (0, one), (400, one), Some("it was due for renewal")),
        (&[0], (9, one), (5, one), Some("it was not valid yet")),
        (&[0], (0, one), (1, both), Some("it has a new name or address")),
        (&[0], (0, both), (1, both), None),
        (&[0], (0, both), (1, one), None),
        // A successor signs once it has been published for 180 days.
        (&[0, 1461], (1630, one), (1640, one), None),
        (&[0, 1461], (1630, one), (1642, one), Some("another CA signs now")),
        // One that came late waits until the last week, and no certificate can outlast its CA.
        (&[0, 1800], (1800, one), (1817, one), None),
        (&[0, 1800], (1800, one), (1819, one), Some("another CA signs now")),
    ] {
        let authorities = made_on(made);
        let file = authorities.issue("demo", &hosts(has), day(issued)).unwrap();
        let why = authorities.why_to_issue(Some(file.as_bytes()), &hosts(needs), day(today));
        assert_eq!(why, expected, "{made:?} {issued} {today}");
    }
    for file in [None, Some(&b"\xff"[..]), Some(b"")] {
        assert_eq!(made_on(&[0]).why_to_issue(file, &hosts(one), day(0)), Some("it had none"));
    }
}

#[test]
fn a_ca_is_stored_with_its_version_and_shows_no_key() {
    let authorities = made_on(&[0, 1461]);
    assert_eq!(Authorities::decode(&authorities.encode()), Ok(authorities.clone()));
    let with = |key: &str, value: &str| {
        let mut files = authorities.encode();
        files.0.insert(key.to_owned(), value.into());
        Authorities::decode(&files).unwrap_err()
    };
    assert!(with("version", "2").starts_with("version is not 1"));
    assert_eq!(with("1.pem", "-----BEGIN CERTIFICATE-----"), "1.pem is damaged");
    let published = String::from_utf8(authorities.published().0[AUTHORITIES].clone()).unwrap();
    assert_eq!(published.matches("BEGIN CERTIFICATE").count(), 2);
    assert!(!format!("{published} {authorities:?} {:?}", authorities.encode()).contains("PRIVATE"));
}

#[test]
fn a_supplied_secret_is_refused_in_words_that_quote_none_of_it() {
    let (good, other) = (supplied(0), supplied(0));
    let with = |key: &str, value: Option<&[u8]>| {
        let mut files = good.clone();
        files.0.remove(key);
        files.0.extend(value.map(|value| (key.to_owned(), value.to_vec())));
        files
    };
    let key = &good.0[KEY];
    for (files, today, expected) in [
        (with(KEY, None), 0, "tls.key is missing"),
        (with(CHAIN, None), 0, "tls.crt is missing"),
        (with(KEY, Some(&key[..100])), 0, "tls.key has no private key in PEM that is whole and not encrypted"),
        (with(KEY, other.get(KEY)), 0, "tls.key is not the key of the first certificate in tls.crt"),
        (with(CHAIN, Some(key)), 0, "tls.crt has no certificate in PEM, or a broken one"),
        (with(CHAIN, Some(&[b'a'; 50_000])), 0, "tls.crt is larger than 40960 bytes"),
        (good.clone(), 91, "tls.crt expired at 2027-04-15T08:00:00Z"),
        (good.clone(), -1, "tls.crt is not valid before 2027-01-15T07:00:00Z"),
    ] {
        assert_eq!(identity(&files, day(today)).unwrap_err(), expected);
    }
    assert_eq!(client_authorities(&with(AUTHORITIES, None)).unwrap_err(), "ca.crt is missing");
    assert!(client_authorities(&with(AUTHORITIES, Some(key))).unwrap_err().starts_with("ca.crt has no certificate"));
}

#[test]
fn a_bom_crlf_and_indentation_change_nothing() {
    let clean = supplied(0);
    let spoil = |bytes: &[u8]| format!("\u{feff}{}", str::from_utf8(bytes).unwrap().trim().replace('\n', "\r\n  "));
    let spoilt: Files = clean.0.iter().map(|(key, bytes)| (key, spoil(bytes))).collect();
    assert_eq!(identity(&spoilt, day(0)).unwrap(), identity(&clean, day(0)).unwrap());
    assert_eq!(client_authorities(&spoilt).unwrap(), client_authorities(&clean).unwrap());
}
