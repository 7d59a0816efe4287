//! Takes clients' connections on one port, up to the point where they send requests.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use taffrail_access::Principal;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::{Stream, connection};
use crate::api::Client;
use crate::auth::Listener;
use crate::broker::Broker;
use crate::clock;

/// Anybody who can reach the port can make connections fail, and must not be able to flood the log with that.
const MAX_COMPLAINTS_A_SECOND: u64 = 20;
/// The kernel would queue megabytes for a client that does not read, and charge them to the container.
const MAX_UNSENT_BYTES: u32 = 512 << 10;

/// Serves one listener until it is dropped, which closes its connections too.
pub async fn serve_clients(broker: Arc<Broker>, listener: Arc<Listener>, socket: TcpListener) {
    let mut connections = JoinSet::new();
    let mut isolated = broker.isolated.subscribe();
    loop {
        tokio::select! {
            stream = super::accept(&socket) => {
                if !*isolated.borrow() {
                    admit(&broker, &listener, stream, &mut connections);
                }
            }
            Some(_) = connections.join_next() => {}
            // Clients that stayed would wait here for ever, rather than find the brokers that can serve them.
            Ok(()) = isolated.changed() => if *isolated.borrow() {
                connections.abort_all();
            },
        }
    }
}

fn admit(broker: &Arc<Broker>, listener: &Arc<Listener>, socket: TcpStream, connections: &mut JoinSet<()>) {
    let Ok(address) = socket.peer_addr() else { return };
    // A socket for both IP versions shows IPv4 clients under IPv6 addresses.
    let address = SocketAddr::new(address.ip().to_canonical(), address.port());
    let admitted = match broker.admission.admit(address.ip()) {
        Ok(admitted) => admitted,
        Err(setting) => return complain(address, &io::Error::other(format!("{setting} is reached"))),
    };
    let (broker, listener) = (broker.clone(), listener.clone());
    connections.spawn(async move {
        let _counted = (admitted, broker.metrics.events.count_connection());
        if let Err(error) = serve(broker, listener, socket, address).await {
            complain(address, &error);
        }
    });
}

async fn serve(broker: Arc<Broker>, listener: Arc<Listener>, socket: TcpStream, address: SocketAddr) -> io::Result<()> {
    socket2::SockRef::from(&socket).set_tcp_notsent_lowat(MAX_UNSENT_BYTES)?;
    let (stream, principal) = match &listener.tls {
        None => (Stream::plain(socket), Principal::anonymous()),
        // Boxed, or every idle connection would keep the room for a handshake.
        Some(tls) => match timeout(broker.settings.login_timeout, Box::pin(tls.accept(socket))).await {
            Ok(Ok(accepted)) => accepted,
            // As from a probe that only connects.
            Ok(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
            Ok(Err(error)) => return Err(io::Error::other(format!("its TLS handshake failed: {error}"))),
            Err(_) => return Err(io::Error::other("its TLS handshake took too long")),
        },
    };
    connection::serve(&Arc::new(Client::new(broker, listener, address, principal)), stream).await
}

fn complain(client: SocketAddr, error: &io::Error) {
    if may_complain() {
        tracing::info!(%client, %error, "closed a connection");
    }
}

/// Whether the log has room for another line about a client's conduct.
pub fn may_complain() -> bool {
    /// The number of the next complaint. Each second owns a run of numbers.
    static NEXT: AtomicU64 = AtomicU64::new(0);
    let first = clock::now().monotonic_ms / 1000 * MAX_COMPLAINTS_A_SECOND;
    let advance = |next: u64| Some(next.max(first) + 1).filter(|after| *after <= first + MAX_COMPLAINTS_A_SECOND);
    NEXT.fetch_update(Ordering::Relaxed, Ordering::Relaxed, advance).is_ok()
}
