//! A connection, encrypted or not, that one task reads and writes at the same time.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, Waker};

use bytes::{BufMut, BytesMut};
use parking_lot::Mutex;
use rustix::net::{SendAncillaryBuffer, SendFlags};
use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, AsyncWriteExt, Interest, copy, sink};
use tokio::net::TcpStream;
use tokio_rustls::TlsStream;

pub struct Stream {
    transport: Transport,
    moved_bytes: AtomicU64,
}

enum Transport {
    Plain(TcpStream),
    /// Locked only within one poll.
    Tls(Box<Mutex<TlsStream<TcpStream>>>),
}

impl Stream {
    pub fn plain(socket: TcpStream) -> Self {
        Self { transport: Transport::Plain(socket), moved_bytes: 0.into() }
    }

    pub fn encrypted(tls: impl Into<TlsStream<TcpStream>>) -> Self {
        Self { transport: Transport::Tls(Box::new(Mutex::new(tls.into()))), moved_bytes: 0.into() }
    }

    /// How much has been read and written so far.
    pub fn moved_bytes(&self) -> u64 {
        self.moved_bytes.load(Ordering::Relaxed)
    }

    pub(super) fn count(&self, bytes: usize) -> usize {
        self.moved_bytes.fetch_add(bytes as u64, Ordering::Relaxed);
        bytes
    }

    /// The socket, if bytes go onto it as they are.
    pub(super) fn bare(&self) -> Option<&TcpStream> {
        if let Transport::Plain(socket) = &self.transport { Some(socket) } else { None }
    }

    pub(super) async fn readable(&self) -> io::Result<()> {
        match &self.transport {
            Transport::Plain(socket) => socket.readable().await,
            Transport::Tls(tls) => poll_fn(|cx| Pin::new(&mut *tls.lock()).poll_fill_buf(cx).map_ok(drop)).await,
        }
    }

    /// Appends up to `room` bytes, for which `buffer` has capacity. Returns 0 at the stream's end.
    pub(super) fn try_read(&self, buffer: &mut BytesMut, room: usize) -> io::Result<usize> {
        let before = buffer.len();
        let result = match &self.transport {
            Transport::Plain(socket) => read_socket(socket, buffer, room),
            Transport::Tls(tls) => read_tls(Pin::new(&mut tls.lock()), buffer, room),
        };
        // An error comes again at the next read.
        if buffer.len() > before { Ok(self.count(buffer.len() - before)) } else { result.map(|()| 0) }
    }

    /// With `SendFlags::MORE`, the last bytes may be held back until further ones are written.
    pub(super) async fn write_all(&self, mut unsent: &mut [IoSlice<'_>], flags: SendFlags) -> io::Result<()> {
        while !unsent.is_empty() {
            let sent = match &self.transport {
                Transport::Plain(socket) => {
                    let write =
                        || Ok(rustix::net::sendmsg(socket, unsent, &mut SendAncillaryBuffer::default(), flags)?);
                    socket.async_io(Interest::WRITABLE, write).await?
                }
                Transport::Tls(tls) => poll_fn(|cx| Pin::new(&mut *tls.lock()).poll_write_vectored(cx, unsent)).await?,
            };
            if self.count(sent) == 0 {
                return Err(io::ErrorKind::WriteZero.into());
            }
            IoSlice::advance_slices(&mut unsent, sent);
        }
        match &self.transport {
            Transport::Tls(tls) if flags.is_empty() => poll_fn(|cx| Pin::new(&mut *tls.lock()).poll_flush(cx)).await,
            _ => Ok(()),
        }
    }

    /// Ends our side, and reads until the other has ended too. Closing over unread requests would reset the
    /// connection, which can take answers from the client.
    pub(super) async fn close(self) -> io::Result<u64> {
        async fn close(mut stream: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<u64> {
            stream.shutdown().await?;
            copy(&mut stream, &mut sink()).await
        }
        match self.transport {
            Transport::Plain(socket) => close(socket).await,
            Transport::Tls(tls) => Box::pin(close(tls.into_inner())).await,
        }
    }
}

fn read_socket(socket: &TcpStream, buffer: &mut BytesMut, room: usize) -> io::Result<()> {
    // Reporting a short read as "would block" clears the readiness, and saves the read that would find nothing.
    socket.try_io(Interest::READABLE, || {
        let received = rustix::io::read(socket, &mut buffer.spare_capacity_mut()[..room])?.0.len();
        // SAFETY: the read initialised this many bytes at the start of the spare capacity.
        unsafe { buffer.advance_mut(received) };
        if (1..room).contains(&received) { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(()) }
    })
}

fn read_tls(mut tls: Pin<&mut TlsStream<TcpStream>>, buffer: &mut BytesMut, mut room: usize) -> io::Result<()> {
    // The task registers its own waker when it next waits in `readable`.
    let cx = &mut Context::from_waker(Waker::noop());
    while room > 0 {
        let Poll::Ready(plain) = tls.as_mut().poll_fill_buf(cx)? else { return Err(io::ErrorKind::WouldBlock.into()) };
        let taken = plain.len().min(room);
        if taken == 0 {
            break;
        }
        buffer.extend_from_slice(&plain[..taken]);
        tls.as_mut().consume(taken);
        room -= taken;
    }
    Ok(())
}
