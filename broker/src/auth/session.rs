//! Where one connection stands with its login, and so which requests it may send (KIP-43, KIP-152, KIP-368).

use std::sync::Arc;
use std::time::{Duration, Instant};

use taffrail_access::Principal;
use taffrail_access::sasl::{Exchange, Mechanism};
use taffrail_metadata::Access;
use taffrail_protocol::ErrorCode;

use super::Listener;

pub struct Session {
    principal: Principal,
    login: Login,
    /// Between a SaslHandshake and the end of its exchange.
    exchange: Option<(Mechanism, Framing, Exchange)>,
    /// The users as of that exchange's first token.
    users: Option<Arc<Access>>,
}

#[derive(Clone, Copy)]
enum Login {
    NotNeeded,
    Missing,
    Done { mechanism: Mechanism, expires: Option<Instant>, user_made_at: Option<u64> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// After version 0 of SaslHandshake, each token is a frame of its own.
    Raw,
    SaslAuthenticate,
}

/// What the connection's next frame may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    Anything,
    /// A step of a login, or a stranger's ApiVersions. Any other request ends the connection, for this reason.
    Login(&'static str),
    RawToken,
}

impl Session {
    /// On a listener with SASL, `principal` only stands in until the login.
    pub fn new(listener: &Listener, principal: Principal) -> Self {
        let login = if listener.mechanisms.is_empty() { Login::NotNeeded } else { Login::Missing };
        Self { principal, login, exchange: None, users: None }
    }

    pub fn principal(&self) -> &Principal {
        &self.principal
    }

    pub fn is_stranger(&self) -> bool {
        matches!(self.login, Login::Missing)
    }

    pub fn turn(&self, made_at: impl FnOnce(&str) -> Option<u64>) -> Turn {
        match (&self.exchange, self.login) {
            (Some((_, Framing::Raw, _)), _) => Turn::RawToken,
            (Some(_), _) | (None, Login::Missing) => Turn::Login("it has not logged in"),
            _ => self.lapse(Duration::ZERO, made_at).map_or(Turn::Anything, Turn::Login),
        }
    }

    /// Why its login holds no longer, if so. One that has expired within `grace` still does.
    pub fn lapse(&self, grace: Duration, made_at: impl FnOnce(&str) -> Option<u64>) -> Option<&'static str> {
        match self.login {
            Login::Done { expires: Some(expires), .. } if expires.elapsed() > grace => Some("its login has expired"),
            Login::Done { user_made_at, .. }
                if user_made_at.is_none() || made_at(self.principal.name()) != user_made_at =>
            {
                Some("its user has been deleted")
            }
            _ => None,
        }
    }

    /// Begins a login, or a later one that extends it.
    pub fn shake_hands(&mut self, listener: &Listener, name: &str, framing: Framing) -> Result<(), ErrorCode> {
        let enabled = name.parse().ok().filter(|mechanism| listener.mechanisms.contains(mechanism));
        let mechanism = match (self.login, enabled) {
            _ if self.exchange.is_some() => return Err(ErrorCode::ILLEGAL_SASL_STATE),
            (Login::NotNeeded, _) => return Err(ErrorCode::ILLEGAL_SASL_STATE),
            (_, None) => return Err(ErrorCode::UNSUPPORTED_SASL_MECHANISM),
            (Login::Done { mechanism, .. }, Some(asked)) if asked != mechanism || framing == Framing::Raw => {
                return Err(ErrorCode::ILLEGAL_SASL_STATE);
            }
            (_, Some(asked)) => asked,
        };
        self.exchange = Some((mechanism, framing, Exchange::new(mechanism)));
        Ok(())
    }

    /// The caller puts the exchange back, completes the login, or ends the connection.
    pub fn take_exchange(&mut self) -> Option<(Mechanism, Framing, Exchange)> {
        self.exchange.take()
    }

    /// One login is checked against one set of users, so that it cannot pass from a user to its successor.
    pub fn users_for_login(&mut self, current: impl FnOnce() -> Arc<Access>) -> Arc<Access> {
        self.users.get_or_insert_with(current).clone()
    }

    pub fn continue_exchange(&mut self, exchange: (Mechanism, Framing, Exchange)) {
        self.exchange = Some(exchange);
    }

    /// False if the connection belongs to another user already.
    pub fn complete(&mut self, user: &str, mechanism: Mechanism, lifetime: Option<Duration>) -> bool {
        if !self.is_stranger() && self.principal.name() != user {
            return false;
        }
        self.principal = Principal::user(user);
        let expires = lifetime.and_then(|lifetime| Instant::now().checked_add(lifetime));
        let user_made_at = self.users.take().and_then(|users| users.made_at.get(user).copied());
        self.login = Login::Done { mechanism, expires, user_made_at };
        true
    }
}
