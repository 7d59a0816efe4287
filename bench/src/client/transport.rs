use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::PATIENCE;

pub trait Stream: Read + Write + Send {}

impl<T: Read + Write + Send> Stream for T {}

#[derive(Clone)]
pub enum Transport {
    Plain,
    Tls(Arc<ClientConfig>),
}

impl Transport {
    #[expect(deprecated, reason = "the provider that the broker uses")]
    pub fn trusting(certificate: &Path) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(certificate)?)?;
        let builder = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let config = builder.with_safe_default_protocol_versions()?.with_root_certificates(roots);
        Ok(Self::Tls(config.with_no_client_auth().into()))
    }

    pub(super) fn connect(&self, address: &str) -> Result<Box<dyn Stream>> {
        let socket = TcpStream::connect(address)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        let Self::Tls(config) = self else { return Ok(Box::new(socket)) };
        let tls = ClientConnection::new(config.clone(), ServerName::from(socket.peer_addr()?.ip()))?;
        Ok(Box::new(StreamOwned::new(tls, socket)))
    }
}
