//! SaslHandshake, SaslAuthenticate, and the raw tokens that came before it. Each takes effect as it arrives, since it
//! decides what the next frame may be.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use taffrail_access::sasl::{Denial, Outcome};
use taffrail_protocol::messages::sasl_authenticate::{SaslAuthenticateRequest, SaslAuthenticateResponse};
use taffrail_protocol::messages::sasl_handshake::{SaslHandshakeRequest, SaslHandshakeResponse};
use taffrail_protocol::{ErrorCode, Request};
use tokio::sync::Semaphore;

use super::admin::Failure;
use super::errors::HasErrors;
use super::{Api, Call, Client, Next, Start, Started, bad_request, encode};
use crate::auth::Framing;
use crate::net::Chunk;

pub(super) const HANDSHAKE: Api = api::<SaslHandshakeRequest>(Start::SaslHandshake);
pub(super) const AUTHENTICATE: Api = api::<SaslAuthenticateRequest>(Start::SaslAuthenticate);

/// A login's tokens have a few hundred bytes. Under this limit a stranger needs none of the memory for clients.
pub const MAX_LOGIN_REQUEST_BYTES: usize = 4_000;

/// Checking a password is slow on purpose, and strangers can ask for it. They get one thread.
static CHECKS: Semaphore = Semaphore::const_new(1);

const fn api<R: Request>(start: Start) -> Api {
    Api { key: R::KEY, name: R::NAME, versions: R::VERSIONS, holds_back_writes: false, start }
}

/// After a refusal, the connection ends.
fn answer<R: Request<Response: HasErrors>>(call: &Call, response: &R::Response, refusal: Option<String>) -> Started {
    call.client.count_errors::<R>(response);
    let chunks = encode::<R>(call.header.correlation_id, call.version(), response, Vec::new());
    let next = refusal.map_or(Next::Overlaps, |reason| Next::Close(io::Error::other(reason)));
    Started { answer: std::future::ready(Ok(chunks)).boxed(), held_bytes: 0, weight_bytes: 0, next }
}

pub(super) fn shake_hands(client: &Arc<Client>, frame: Bytes) -> io::Result<Started> {
    let (call, request) = Call::decode::<SaslHandshakeRequest>(client, frame)?;
    let framing = if call.version() == 0 { Framing::Raw } else { Framing::SaslAuthenticate };
    let refused = client.session.lock().shake_hands(&client.listener, &request.mechanism, framing).err();
    let mechanisms = client.listener.mechanisms.iter().map(|mechanism| mechanism.name().to_owned()).collect();
    let response = SaslHandshakeResponse { error_code: refused.unwrap_or_default(), mechanisms };
    Ok(answer::<SaslHandshakeRequest>(&call, &response, refused.map(|code| format!("its SaslHandshake got {code}"))))
}

pub(super) async fn authenticate(client: &Arc<Client>, frame: Bytes) -> io::Result<Started> {
    let (call, request) = Call::decode::<SaslAuthenticateRequest>(client, frame)?;
    let mut response = SaslAuthenticateResponse::default();
    let refusal = match step(client, &request.auth_bytes).await? {
        Ok(token) => {
            let lifetime_ms = client.listener.login_lifetime.map_or(0, |lifetime| lifetime.as_millis() as i64);
            (response.auth_bytes, response.session_lifetime_ms) = (token, lifetime_ms);
            None
        }
        Err(Refused { told, logged }) => {
            (response.error_code, response.error_message) = (told.code, Some(told.message));
            Some(logged)
        }
    };
    Ok(answer::<SaslAuthenticateRequest>(&call, &response, refusal))
}

/// This framing has no way to tell of a failure but to close.
pub(super) async fn raw_token(client: &Arc<Client>, frame: Bytes) -> io::Result<Started> {
    let token = step(client, &frame).await?.map_err(|refused| io::Error::other(refused.logged))?;
    let framed = [&(token.len() as u32).to_be_bytes(), &token[..]].concat();
    let answer = std::future::ready(Ok(vec![Chunk::Bytes(framed.into())])).boxed();
    Ok(Started { answer, held_bytes: 0, weight_bytes: 0, next: Next::Overlaps })
}

struct Refused {
    told: Failure,
    logged: String,
}

async fn step(client: &Arc<Client>, token: &[u8]) -> io::Result<Result<Bytes, Refused>> {
    if token.len() > MAX_LOGIN_REQUEST_BYTES {
        return Err(bad_request(format!("a SASL token has at most {MAX_LOGIN_REQUEST_BYTES} bytes")));
    }
    let Some((mechanism, framing, exchange)) = client.session.lock().take_exchange() else {
        let told = Failure::new(ErrorCode::ILLEGAL_SASL_STATE, "no SaslHandshake came before this token");
        return Ok(Err(Refused { logged: told.message.clone(), told }));
    };
    let (broker, token) = (client.broker.clone(), token.to_vec());
    let turn = CHECKS.acquire().await;
    let checked_against = client.session.lock().users_for_login(|| broker.metadata.image().access.clone());
    let check = move || {
        let _turn = turn;
        exchange.step(&token, &broker.vault, &checked_against)
    };
    let denial = match tokio::task::spawn_blocking(check).await? {
        Ok((token, Outcome::Continue(exchange))) => {
            client.session.lock().continue_exchange((mechanism, framing, exchange));
            return Ok(Ok(token.into()));
        }
        Ok((token, Outcome::Accepted { user })) => {
            if client.session.lock().complete(&user, mechanism, client.listener.login_lifetime) {
                return Ok(Ok(token.into()));
            }
            Denial::Malformed("a connection cannot change its user")
        }
        Err(denial) => denial,
    };
    client.broker.metrics.events.failed_logins.inc();
    tokio::time::sleep(client.broker.settings.failed_login_delay).await;
    let message = format!("Authentication failed with {}: {denial}", mechanism.name());
    let logged = match denial {
        Denial::Credentials { user } => format!("{message} (user {:?})", &user[..user.floor_char_boundary(100)]),
        Denial::Malformed(_) => message.clone(),
    };
    Ok(Err(Refused { told: Failure::new(ErrorCode::SASL_AUTHENTICATION_FAILED, message), logged }))
}
