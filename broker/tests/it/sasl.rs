//! Logins as old, odd and hostile clients make them.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD as BASE64;
use bytes::Bytes;
use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};
use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::alter_user_scram_credentials::{
    AlterUserScramCredentialsRequest, ScramCredentialDeletion, ScramCredentialUpsertion,
};
use taffrail_protocol::messages::api_versions::ApiVersionsRequest;
use taffrail_protocol::messages::describe_user_scram_credentials::{DescribeUserScramCredentialsRequest, UserName};
use taffrail_protocol::messages::sasl_authenticate::{SaslAuthenticateRequest, SaslAuthenticateResponse};
use taffrail_protocol::messages::sasl_handshake::SaslHandshakeRequest;

use crate::support::*;

/// What salting the password gives. The broker never learns more, so the tests need no password.
const SALTED: [u8; 32] = [7; 32];

pub fn upsertion(name: &str) -> ScramCredentialUpsertion {
    let (salt, salted_password) = (Bytes::from_static(b"sixteen bytes...."), Bytes::from_static(&SALTED));
    ScramCredentialUpsertion { name: name.into(), mechanism: 1, iterations: 8192, salt, salted_password }
}

pub fn alter(client: &mut Client, deletions: &[(&str, i8)], upsertions: &[ScramCredentialUpsertion]) -> Vec<ErrorCode> {
    let deletion = |&(name, mechanism): &(&str, i8)| ScramCredentialDeletion { name: name.into(), mechanism };
    let request = AlterUserScramCredentialsRequest {
        deletions: deletions.iter().map(deletion).collect(),
        upsertions: upsertions.to_vec(),
    };
    client.ask(&request).results.iter().map(|result| result.error_code).collect()
}

/// A broker with the users "app" and "other", and a way to connect to its listener that asks for a login.
pub fn guarded(settings: &[&str]) -> (Cluster, impl Fn() -> Client + use<>) {
    let cluster = Cluster::start(1, &[settings, &["listeners=sasl_plaintext://127.0.0.1:0"]].concat());
    assert_eq!(alter(&mut cluster.client(0), &[], &["app", "other"].map(upsertion)), [ErrorCode::NONE; 2]);
    let address = cluster.stored_image().brokers[&0].registration.listeners["sasl_plaintext"].to_string();
    (cluster, move || Client::connect(&address))
}

fn shake_hands(client: &mut Client, version: i16, mechanism: &str) -> ErrorCode {
    client.ask_at(version, &SaslHandshakeRequest { mechanism: mechanism.into() }).error_code
}

fn sign(key: &[u8], message: &str) -> Vec<u8> {
    Hmac::<Sha256>::new_from_slice(key).unwrap().chain_update(message).finalize().into_bytes().to_vec()
}

/// The client's second token, and the answer that it expects. `nonce_prefix` goes before the nonce.
fn prove(user: &str, salted: &[u8], challenge: &[u8], nonce_prefix: &str) -> (String, String) {
    let challenge = str::from_utf8(challenge).unwrap();
    let signed = format!("c=biws,r={nonce_prefix}{}", &challenge.split(',').next().unwrap()[2..]);
    let (exchange, client_key) = (format!("n={user},r=ours,{challenge},{signed}"), sign(salted, "Client Key"));
    let signature = sign(&Sha256::digest(&client_key), &exchange);
    let proof: Vec<u8> = client_key.iter().zip(signature).map(|(one, other)| one ^ other).collect();
    let expected = BASE64.encode(sign(&sign(salted, "Server Key"), &exchange));
    (format!("{signed},p={}", BASE64.encode(proof)), format!("v={expected}"))
}

/// Returns the challenge, and the last answer.
fn try_login(
    client: &mut Client,
    version: i16,
    user: &str,
    salted: &[u8],
    nonce_prefix: &str,
) -> (String, SaslAuthenticateResponse) {
    assert_eq!(shake_hands(client, 1, "SCRAM-SHA-256"), ErrorCode::NONE);
    let mut send = |token: String| client.ask_at(version, &SaslAuthenticateRequest { auth_bytes: token.into() });
    let challenge = send(format!("n,,n={user},r=ours")).auth_bytes;
    let (token, expected) = prove(user, salted, &challenge, nonce_prefix);
    let answer = send(token);
    assert!(answer.error_code != ErrorCode::NONE || answer.auth_bytes == expected);
    (String::from_utf8(challenge.into()).unwrap(), answer)
}

pub fn log_in(client: &mut Client, user: &str) -> SaslAuthenticateResponse {
    try_login(client, 2, user, &SALTED, "").1
}

fn is_served(client: &mut Client) -> bool {
    client.send(&metadata_request(&[]));
    client.read_frame().is_some()
}

#[test]
fn every_version_logs_in_and_so_does_a_client_that_repeats_its_nonce() {
    let (_cluster, connect) = guarded(&[]);
    for (version, nonce_prefix) in [(0, ""), (1, ""), (2, ""), (1, "ours")] {
        let mut client = connect();
        client.ask(&ApiVersionsRequest::default());
        let (_, answer) = try_login(&mut client, version, "app", &SALTED, nonce_prefix);
        assert_eq!((answer.error_code, answer.session_lifetime_ms), (ErrorCode::NONE, 0));
        let name = format!("t{version}{nonce_prefix}");
        let topic = client.create(&name, 1, &[]);
        assert_eq!(client.produce(&topic, sized_batch(100_000)), 0);
    }
}

#[test]
fn after_a_handshake_of_version_0_the_tokens_are_raw() {
    let (_cluster, connect) = guarded(&[]);
    for salted in [SALTED, [8; 32]] {
        let mut client = connect();
        assert_eq!(shake_hands(&mut client, 0, "SCRAM-SHA-256"), ErrorCode::NONE);
        client.write(&framed(b"n,,n=app,r=ours"));
        let (token, expected) = prove("app", &salted, &client.read_frame().unwrap(), "");
        client.write(&framed(token.as_bytes()));
        assert_eq!(client.read_frame(), (salted == SALTED).then(|| expected.into()));
        assert!(salted != SALTED || is_served(&mut client));
    }
}

#[test]
fn a_failed_login_does_not_reveal_whether_the_user_exists() {
    let (_cluster, connect) = guarded(&[]);
    let [known, unknown, again] = ["app", "nobody", "nobody"].map(|user| {
        let mut client = connect();
        let (challenge, answer) = try_login(&mut client, 2, user, &[8; 32], "");
        client.assert_closed();
        (challenge.split_once(',').unwrap().1.to_owned(), answer)
    });
    assert_eq!(known.1.error_code, ErrorCode::SASL_AUTHENTICATION_FAILED);
    assert_eq!((known.0.len(), &known.1), (unknown.0.len(), &unknown.1));
    assert!(unknown == again && unknown.0.ends_with(",i=8192"));
}

#[test]
fn a_stranger_gets_nothing_but_versions_and_little_room_or_time() {
    let (cluster, connect) = guarded(&[]);
    assert!(!is_served(&mut connect()));
    let mut halfway = connect();
    shake_hands(&mut halfway, 1, "SCRAM-SHA-256");
    assert!(!is_served(&mut halfway));
    let mut greedy = connect();
    greedy.write(&4_001_i32.to_be_bytes());
    greedy.assert_closed();

    let mut client = connect();
    let refusal = client.ask(&SaslHandshakeRequest { mechanism: "PLAIN".into() });
    assert_eq!(refusal.error_code, ErrorCode::UNSUPPORTED_SASL_MECHANISM);
    assert_eq!(refusal.mechanisms, ["SCRAM-SHA-256", "SCRAM-SHA-512"]);
    client.assert_closed();
    assert_eq!(connect().ask(&SaslAuthenticateRequest::default()).error_code, ErrorCode::ILLEGAL_SASL_STATE);
    assert_eq!(shake_hands(&mut cluster.client(0), 1, "SCRAM-SHA-256"), ErrorCode::ILLEGAL_SASL_STATE);

    let (_cluster, connect) = guarded(&["connection.login.timeout.ms=200"]);
    connect().assert_closed();
}

#[test]
fn a_login_lasts_for_its_lifetime_and_only_its_own_user_can_renew_it() {
    let (_cluster, connect) = guarded(&["connections.max.reauth.ms=3600000"]);
    let mut client = connect();
    for _ in 0..2 {
        assert_eq!(log_in(&mut client, "app").session_lifetime_ms, 3_600_000);
        assert!(is_served(&mut client));
    }
    let mut greedy = connect();
    log_in(&mut greedy, "app");
    shake_hands(&mut greedy, 1, "SCRAM-SHA-256");
    greedy.send(&SaslAuthenticateRequest { auth_bytes: format!("n,,n=app,r={}", "x".repeat(4_000)).into() });
    greedy.assert_closed();
    assert_eq!(log_in(&mut client, "other").error_code, ErrorCode::SASL_AUTHENTICATION_FAILED);
    client.assert_closed();

    let (_cluster, connect) = guarded(&["listener.name.sasl_plaintext.connections.max.reauth.ms=300"]);
    let mut client = connect();
    log_in(&mut client, "app");
    wait_until("the login has expired", || !is_served(&mut client));
}

#[test]
fn deleting_a_user_ends_its_connections() {
    let (cluster, connect) = guarded(&[]);
    let (mut deleted, mut kept) = (connect(), connect());
    log_in(&mut deleted, "app");
    log_in(&mut kept, "other");
    assert_eq!(alter(&mut cluster.client(0), &[("app", 1)], &[]), [ErrorCode::NONE]);
    assert!(!is_served(&mut deleted) && is_served(&mut kept));
    assert_eq!(log_in(&mut connect(), "app").error_code, ErrorCode::SASL_AUTHENTICATION_FAILED);
}

#[test]
fn a_connection_outlives_a_new_password_but_does_not_pass_to_a_new_user_of_its_name() {
    let (cluster, connect) = guarded(&[]);
    let (mut admin, mut connection) = (cluster.client(0), connect());
    log_in(&mut connection, "app");
    assert_eq!(alter(&mut admin, &[], &[upsertion("app")]), [ErrorCode::NONE]);
    assert!(is_served(&mut connection));
    assert_eq!(alter(&mut admin, &[("app", 1)], &[]), [ErrorCode::NONE]);
    assert_eq!(alter(&mut admin, &[], &[upsertion("app")]), [ErrorCode::NONE]);
    assert!(!is_served(&mut connection));
    assert_eq!(log_in(&mut connect(), "app").error_code, ErrorCode::NONE);
}

#[test]
fn bad_credentials_get_kafkas_errors_and_change_nothing_of_their_user() {
    let (cluster, _) = guarded(&[]);
    let mut client = cluster.client(0);
    let like = |name, change: fn(&mut ScramCredentialUpsertion)| {
        let mut changed = upsertion(name);
        change(&mut changed);
        changed
    };
    let unacceptable = [
        upsertion(""),
        upsertion("line\nbreak"),
        like("few", |it| it.iterations = 4095),
        like("many", |it| it.iterations = 16_385),
        like("unsalted", |it| it.salt.clear()),
        like("short", |it| it.mechanism = 2),
    ];
    assert_eq!(alter(&mut client, &[], &unacceptable), [ErrorCode::UNACCEPTABLE_CREDENTIAL; 6]);
    assert_eq!(alter(&mut client, &[("app", 3)], &[]), [ErrorCode::UNSUPPORTED_SASL_MECHANISM]);
    assert_eq!(alter(&mut client, &[("app", 1)], &[upsertion("app")]), [ErrorCode::DUPLICATE_RESOURCE]);
    assert_eq!(alter(&mut client, &[("app", 1), ("app", 2)], &[]), [ErrorCode::RESOURCE_NOT_FOUND]);

    let mut describe = |names: &[&str]| {
        let users = Some(names.iter().map(|&name| UserName { name: name.into() }).collect());
        let results = client.ask(&DescribeUserScramCredentialsRequest { users }).results.into_iter();
        results
            .map(|found| (found.error_code, found.credential_infos.first().map(|info| info.iterations)))
            .collect::<Vec<_>>()
    };
    assert_eq!(describe(&[]), [(ErrorCode::NONE, Some(8192)); 2]);
    assert_eq!(
        describe(&["app", "few", "app"]),
        [(ErrorCode::DUPLICATE_RESOURCE, None), (ErrorCode::RESOURCE_NOT_FOUND, None)]
    );
}
