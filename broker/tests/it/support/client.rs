//! One blocking connection.

use std::io::{ErrorKind, Read, Write};
use std::marker::PhantomData;
use std::net::TcpStream;
use std::time::Duration;

use bytes::Bytes;
use taffrail_protocol::{Request, decode_response, encode_request};

use super::DEADLINE;

pub struct Client {
    pub stream: TcpStream,
    last_correlation_id: i32,
}

/// A request whose answer is still to be read.
pub struct Ticket<R> {
    correlation_id: i32,
    version: i16,
    request: PhantomData<R>,
}

pub fn framed(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_be_bytes(), body].concat()
}

impl Client {
    pub fn connect(address: &str) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        stream.set_write_timeout(Some(DEADLINE)).unwrap();
        Self { stream, last_correlation_id: 0 }
    }

    /// The request's frame, for the caller to send.
    pub fn encode<R: Request>(&mut self, version: i16, request: &R) -> (Bytes, Ticket<R>) {
        self.last_correlation_id += 1;
        let correlation_id = self.last_correlation_id;
        let frame = encode_request(correlation_id, version, Some("test"), request).into_bytes().unwrap();
        (frame, Ticket { correlation_id, version, request: PhantomData })
    }

    #[track_caller]
    pub fn write(&mut self, bytes: &[u8]) {
        self.stream.write_all(bytes).unwrap();
    }

    #[track_caller]
    pub fn send_at<R: Request>(&mut self, version: i16, request: &R) -> Ticket<R> {
        let (frame, ticket) = self.encode(version, request);
        self.write(&frame);
        ticket
    }

    #[track_caller]
    pub fn send<R: Request>(&mut self, request: &R) -> Ticket<R> {
        self.send_at(R::MAX_VERSION, request)
    }

    /// The next frame, or `None` once the broker has closed the connection.
    #[track_caller]
    pub fn read_frame(&mut self) -> Option<Bytes> {
        let mut length = [0; 4];
        match self.stream.read_exact(&mut length) {
            Err(error) if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => return None,
            read => read.expect("the broker neither answered nor closed the connection"),
        }
        let mut frame = vec![0; u32::from_be_bytes(length) as usize];
        self.stream.read_exact(&mut frame).unwrap();
        Some(frame.into())
    }

    /// Reads the next answer, which must be this one.
    #[track_caller]
    pub fn receive<R: Request>(&mut self, ticket: Ticket<R>) -> R::Response {
        let Some(frame) = self.read_frame() else { panic!("{} v{} closed the connection", R::NAME, ticket.version) };
        let (correlation_id, response) = decode_response::<R>(frame, ticket.version).unwrap();
        assert_eq!(correlation_id, ticket.correlation_id, "an answer came out of turn");
        response
    }

    #[track_caller]
    pub fn ask_at<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        let ticket = self.send_at(version, request);
        self.receive(ticket)
    }

    /// At the newest version.
    #[track_caller]
    pub fn ask<R: Request>(&mut self, request: &R) -> R::Response {
        self.ask_at(R::MAX_VERSION, request)
    }

    #[track_caller]
    pub fn assert_closed(&mut self) {
        assert!(self.read_frame().is_none(), "the broker answered instead of closing the connection");
    }

    /// A slow machine can only make this miss an early answer, never fail.
    #[track_caller]
    pub fn assert_silent(&mut self) {
        self.stream.set_read_timeout(Some(Duration::from_millis(100))).unwrap();
        assert_eq!(self.stream.peek(&mut [0]).map_err(|error| error.kind()), Err(ErrorKind::WouldBlock));
        self.stream.set_read_timeout(Some(DEADLINE)).unwrap();
    }
}
