//! Encryption between brokers, with no certificate to issue or renew.
//!
//! Each process makes a key of its own, which proves nothing. The handshake that follows does: its proofs of the
//! cluster's secret cover a value that only the two ends of this very TLS session share (RFC 9266).

use std::io;
use std::sync::Arc;

use anyhow::Context as _;
use ring::rand::SystemRandom;
use ring::signature::Ed25519KeyPair;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, ConnectionCommon, DigitallySignedStruct, Error, ServerConfig, SignatureScheme, version};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::handshake::TIMEOUT;
use crate::auth::{Protocol, crypto};
use crate::net::Stream;

/// A plain session begins with the length of a short frame, and so with 0.
const FIRST_BYTE_OF_TLS: u8 = 0x16;

pub(super) struct Channel {
    pub stream: Stream,
    pub binding: Option<[u8; 32]>,
}

pub(super) struct Encryption {
    acceptor: TlsAcceptor,
    connector: TlsConnector,
}

impl Encryption {
    pub fn new() -> anyhow::Result<Self> {
        let provider = crypto();
        let document = Ed25519KeyPair::generate_pkcs8(&SystemRandom::new()).ok().context("cannot make a key")?;
        let key = provider.key_provider.load_private_key(PrivateKeyDer::Pkcs8(document.as_ref().to_vec().into()))?;
        let public = key.public_key().context("the key has no public part")?.to_vec();
        let own = AlwaysResolvesServerRawPublicKeys::new(Arc::new(CertifiedKey::new(vec![public.into()], key)));
        let mut server = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&version::TLS13])?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(own));
        server.send_tls13_tickets = 0;
        let verifier = Arc::new(AnyKey(provider.signature_verification_algorithms));
        let client = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&version::TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(verifier)
            .with_no_client_auth();
        Ok(Self { acceptor: Arc::new(server).into(), connector: Arc::new(client).into() })
    }

    pub async fn dial(&self, socket: TcpStream, protocol: Protocol) -> io::Result<Channel> {
        if protocol == Protocol::Plaintext {
            return Ok(Channel { stream: Stream::plain(socket), binding: None });
        }
        let tls = timeout(TIMEOUT, self.connector.connect(socket.peer_addr()?.ip().into(), socket)).await??;
        Ok(Channel { binding: Some(binding(tls.get_ref().1)?), stream: Stream::encrypted(tls) })
    }

    /// Takes either kind, so that a rolling restart can turn encryption on or off. Records flow from the dialler.
    pub async fn accept(&self, socket: TcpStream) -> io::Result<Channel> {
        let mut first = [0];
        timeout(TIMEOUT, socket.peek(&mut first)).await??;
        if first != [FIRST_BYTE_OF_TLS] {
            return Ok(Channel { stream: Stream::plain(socket), binding: None });
        }
        let tls = timeout(TIMEOUT, self.acceptor.accept(socket)).await??;
        Ok(Channel { binding: Some(binding(tls.get_ref().1)?), stream: Stream::encrypted(tls) })
    }
}

fn binding<Side>(session: &ConnectionCommon<Side>) -> io::Result<[u8; 32]> {
    session.export_keying_material([0; 32], b"EXPORTER-Channel-Binding", None).map_err(io::Error::other)
}

/// Accepts whoever holds the key that it shows.
#[derive(Debug)]
struct AnyKey(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyKey {
    fn verify_server_cert(
        &self,
        _key: &CertificateDer,
        _intermediates: &[CertificateDer],
        _name: &ServerName,
        _ocsp: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _message: &[u8],
        _key: &CertificateDer,
        _signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(Error::General("brokers speak only TLS 1.3".into()))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        key: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature_with_raw_key(message, &key.as_ref().into(), signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }

    fn requires_raw_public_keys(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    /// So whoever relays between two sessions of its own cannot pass a proof on.
    #[tokio::test]
    async fn only_the_two_ends_of_one_encrypted_session_share_a_binding() {
        let (encryption, listener) = (Encryption::new().unwrap(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let session = async || {
            let socket = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
            let accepted = listener.accept().await.unwrap().0;
            let (dialled, accepted) = tokio::join!(encryption.dial(socket, Protocol::Ssl), encryption.accept(accepted));
            [dialled, accepted].map(|channel| channel.unwrap().binding.unwrap())
        };
        let (first, second) = (session().await, session().await);
        assert!(first[0] == first[1] && second[0] == second[1] && first != second);
    }
}
