//! Moves bytes: length-prefixed frames in, buffers and file ranges out.

mod admission;
mod buffers;
mod connection;
mod frames;
mod listener;
mod memory;
mod send;
mod stream;

use std::io;
use std::time::Duration;

use anyhow::Context as _;
use taffrail_metadata::Endpoint;
use tokio::net::{TcpListener, TcpSocket, TcpStream};

pub use admission::{Admission, ConnectionLimits};
pub use buffers::release_idle_buffers;
pub use frames::FrameReader;
pub use listener::{may_complain, serve_clients};
pub use memory::{Account, Lane, Memory};
pub use send::{Chunk, send};
pub use stream::Stream;

const BACKLOG: u32 = 1024;

/// An empty host is every address of the machine.
pub async fn bind(endpoint: &Endpoint) -> anyhow::Result<TcpListener> {
    let listen = |address: std::net::SocketAddr| {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        if address.is_ipv6() {
            rustix::net::sockopt::set_ipv6_v6only(&socket, false)?;
        }
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    let bound = if endpoint.host.is_empty() {
        match listen((std::net::Ipv6Addr::UNSPECIFIED, endpoint.port).into()) {
            Err(error) if error.kind() != io::ErrorKind::AddrInUse => listen(([0, 0, 0, 0], endpoint.port).into()),
            bound => bound,
        }
    } else {
        let addresses = tokio::net::lookup_host((endpoint.host.as_str(), endpoint.port)).await;
        // Clients of `localhost` try IPv4 first, or only.
        let chosen = addresses.map(|found| found.min_by_key(std::net::SocketAddr::is_ipv6));
        chosen.and_then(|address| listen(address.ok_or(io::ErrorKind::AddrNotAvailable)?))
    };
    bound.with_context(|| format!("cannot listen on {endpoint}"))
}

/// Outlasts a shortage of file descriptors.
pub async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await.and_then(|(stream, _)| stream.set_nodelay(true).map(|()| stream)) {
            Ok(stream) => return stream,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}
