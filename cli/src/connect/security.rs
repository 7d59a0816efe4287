//! Whether to use TLS, and who to log in as.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use clap::ValueEnum;
use taffrail_access::sasl::client;
use taffrail_metadata::Scram;
use taffrail_protocol::ErrorCode;
use taffrail_protocol::messages::sasl_authenticate::SaslAuthenticateRequest;
use taffrail_protocol::messages::sasl_handshake::SaslHandshakeRequest;
use tokio_rustls::TlsConnector;

use super::tls::{self, Pem};
use super::{Connection, Properties, read_text, variable};
use crate::failure::{check, fail};
use crate::kubernetes::{Cluster, Credential, Listener};

#[derive(clap::Args)]
pub struct Flags {
    /// Use TLS, and trust the system's CAs. The other TLS flags imply it
    #[arg(long, global = true)]
    tls: bool,
    /// Trust these CAs alone (PEM)
    #[arg(long, global = true, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// A client certificate (PEM)
    #[arg(long, global = true, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// Its key, unless that is in the same file
    #[arg(long, global = true, value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// Log in as this user
    #[arg(long, global = true, value_name = "NAME", env = "TAFFRAIL_SASL_USER")]
    sasl_user: Option<String>,
    /// The first line is the password. Or set TAFFRAIL_SASL_PASSWORD
    #[arg(long, global = true, value_name = "FILE")]
    sasl_password_file: Option<PathBuf>,
    /// [default: SCRAM-SHA-512]
    #[arg(long, global = true, value_name = "NAME", ignore_case = true)]
    sasl_mechanism: Option<Mechanism>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Mechanism {
    #[value(name = "SCRAM-SHA-512")]
    Sha512,
    #[value(name = "SCRAM-SHA-256")]
    Sha256,
    #[value(name = "PLAIN")]
    Plain,
}

#[derive(Clone)]
pub struct Security {
    uses_tls: bool,
    authority: Option<Pem>,
    certificate: Option<Pem>,
    key: Option<Pem>,
    user: Option<String>,
    password: Option<String>,
    /// `None` is PLAIN.
    scram: Option<Scram>,
}

pub struct Login {
    user: String,
    password: String,
    scram: Option<Scram>,
}

pub fn read_password(path: &Path) -> Result<String> {
    match read_text(path)?.split(['\r', '\n']).next() {
        None | Some("") => fail!(BadInput, "the first line of {path:?} is empty"),
        Some(line) => Ok(line.to_owned()),
    }
}

impl Security {
    pub fn new(flags: &Flags, file: &Properties) -> Result<Self> {
        let protocol = file.get(&["security.protocol"]).map(str::to_uppercase);
        let (file_tls, file_sasl) = match protocol.as_deref() {
            None => (None, None),
            Some(known @ ("PLAINTEXT" | "SSL" | "SASL_PLAINTEXT" | "SASL_SSL")) => {
                (Some(known.ends_with("SSL")), Some(known.starts_with("SASL")))
            }
            Some(other) => {
                fail!(BadInput, "security.protocol is PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL, not {other}")
            }
        };
        let pem = |flag: &Option<PathBuf>, locations: &[&str], inline: &[&str]| match (flag, file.get(locations)) {
            (Some(path), _) => Pem::read(path).map(Some),
            _ if file_tls == Some(false) => Ok(None),
            (None, Some(path)) => Pem::read(Path::new(path)).map(Some),
            (None, None) => Ok(file.get(inline).map(|text| Pem::new(inline.join(" or "), text))),
        };
        let authority = pem(
            &flags.tls_ca,
            &["ssl.truststore.location", "ssl.ca.location"],
            &["ssl.truststore.certificates", "ssl.ca.pem"],
        )?;
        let certificate = pem(
            &flags.tls_cert,
            &["ssl.keystore.location", "ssl.certificate.location"],
            &["ssl.keystore.certificate.chain", "ssl.certificate.pem"],
        )?;
        let key = match (&flags.tls_cert, &flags.tls_key) {
            (Some(_), None) => None,
            _ => pem(&flags.tls_key, &["ssl.key.location"], &["ssl.keystore.key", "ssl.key.pem"])?,
        };

        let from_file = |name: &str| {
            let value = file.get(&[&format!("sasl.{name}")]).map(str::to_owned).or_else(|| file.jaas_option(name));
            value.filter(|_| file_sasl != Some(false))
        };
        let user = flags.sasl_user.clone().or_else(|| from_file("username"));
        if user.is_none() && (file_sasl == Some(true) || flags.sasl_password_file.is_some()) {
            fail!(BadInput, "a login needs a user: give --sasl-user, sasl.username or sasl.jaas.config");
        }
        let password = flags.sasl_password_file.as_deref().map(read_password).transpose()?;
        let password = password.or_else(|| variable("TAFFRAIL_SASL_PASSWORD")).or_else(|| from_file("password"));
        let named = file.get(&["sasl.mechanism", "sasl.mechanisms"]).filter(|_| user.is_some());
        let mechanism = match (flags.sasl_mechanism, named.map(|name| Mechanism::from_str(name, true).ok().ok_or(name)))
        {
            (Some(mechanism), _) | (None, Some(Ok(mechanism))) => mechanism,
            (None, Some(Err(name))) => {
                fail!(BadInput, "sasl.mechanism is SCRAM-SHA-512, SCRAM-SHA-256 or PLAIN, not {name}")
            }
            (None, None) => Mechanism::Sha512,
        };
        let scram = match mechanism {
            Mechanism::Sha512 => Some(Scram::Sha512),
            Mechanism::Sha256 => Some(Scram::Sha256),
            Mechanism::Plain => None,
        };
        let has_pem = authority.is_some() || certificate.is_some() || key.is_some();
        let uses_tls = flags.tls || file_tls == Some(true) || has_pem;
        Ok(Self { uses_tls, authority, certificate, key, user, password, scram })
    }

    /// Chooses a listener of the cluster, and takes from Kubernetes what that needs and was not given.
    pub async fn fit(&mut self, cluster: &Cluster, name: Option<&str>) -> Result<Listener> {
        let held = match (&self.user, &self.certificate) {
            (Some(_), _) => Credential::Password,
            (None, Some(_)) => Credential::Certificate,
            (None, None) => Credential::None,
        };
        let listener = cluster.listener(name, held, self.uses_tls)?;
        self.uses_tls = listener.uses_tls();
        if self.uses_tls && self.authority.is_none() {
            let found =
                cluster.authority(&listener).await.context("cannot read the listener's CA, so give --tls-ca")?;
            self.authority = found.map(|text| Pem::new("the listener's ca.crt".to_owned(), &text));
        }
        if let (Some(user), None) = (&self.user, &self.password) {
            let found = cluster.password(user).await;
            self.password = Some(found.with_context(|| format!("no password was given for {user:?}"))?);
        }
        Ok(listener)
    }

    pub fn connector(&self) -> Result<Option<TlsConnector>> {
        let build = || tls::connector(self.authority.as_ref(), self.certificate.as_ref(), self.key.as_ref());
        self.uses_tls.then(build).transpose()
    }

    pub fn login(&self) -> Result<Option<Login>> {
        let Some(user) = self.user.clone() else { return Ok(None) };
        let Some(password) = self.password.clone() else {
            fail!(BadInput, "the user {user:?} needs a password: give --sasl-password-file or TAFFRAIL_SASL_PASSWORD");
        };
        if self.scram.is_none() && !self.uses_tls {
            fail!(BadInput, "PLAIN would send the password unencrypted: use TLS, or SCRAM");
        }
        Ok(Some(Login { user, password, scram: self.scram }))
    }
}

pub async fn offers_login(connection: &mut Connection) -> Option<()> {
    let answer = connection.call(&SaslHandshakeRequest { mechanism: Scram::Sha512.name().to_owned() }).await.ok()?;
    [ErrorCode::NONE, ErrorCode::UNSUPPORTED_SASL_MECHANISM].contains(&answer.error_code).then_some(())
}

impl Login {
    pub async fn perform(&self, connection: &mut Connection) -> Result<()> {
        let mechanism = self.scram.map_or("PLAIN", Scram::name).to_owned();
        let answer = connection.call(&SaslHandshakeRequest { mechanism: mechanism.clone() }).await?;
        match (answer.error_code, answer.mechanisms.join(", ")) {
            (ErrorCode::NONE, _) => {}
            (ErrorCode::UNSUPPORTED_SASL_MECHANISM, offered) => fail!(Denied, "it offers {offered}, not {mechanism}"),
            (code, _) => fail!(Denied, "it takes no login ({code})"),
        }
        let Some(scram) = self.scram else {
            return step(connection, format!("\0{}\0{}", self.user, self.password)).await.map(drop);
        };
        let login = client::Login::new(scram, &self.user);
        let challenge = step(connection, login.first_token()).await?;
        let Some(proof) = login.prove(&challenge, self.password.as_bytes()) else {
            fail!(Denied, "its SCRAM challenge is malformed or too weak");
        };
        if step(connection, proof.token).await? != proof.expected_answer {
            fail!(Denied, "it could not prove that it knows the password");
        }
        Ok(())
    }
}

async fn step(connection: &mut Connection, token: String) -> Result<String> {
    let answer = connection.call(&SaslAuthenticateRequest { auth_bytes: token.into() }).await?;
    check(answer.error_code, answer.error_message.as_deref())?;
    let lifetime_ms = u64::try_from(answer.session_lifetime_ms).ok().filter(|lifetime_ms| *lifetime_ms > 0);
    connection.expires = lifetime_ms.and_then(|ms| Instant::now().checked_add(Duration::from_millis(ms / 4 * 3)));
    Ok(String::from_utf8_lossy(&answer.auth_bytes).into_owned())
}
