//! One connection to a broker, with one request at a time.

use std::collections::BTreeMap;
use std::io;
use std::ops::RangeInclusive;
use std::time::Instant;

use anyhow::{Context as _, Error, Result, ensure};
use bytes::Bytes;
use taffrail_protocol::messages::api_versions::ApiVersionsRequest;
use taffrail_protocol::{Request, decode_response, encode_request};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::failure::{Exit, check, fail};

const MAX_RESPONSE_BYTES: u32 = 256 << 20;
const TLS_ALERT: [u8; 2] = [0x15, 0x03];

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

pub struct Connection {
    stream: Box<dyn Stream>,
    client_id: String,
    served: BTreeMap<i16, RangeInclusive<i16>>,
    correlation_id: i32,
    /// Shortly before its login ends.
    pub expires: Option<Instant>,
}

/// The versions that have the fields which we fill in. Later ones name topics by id.
fn usable<R: Request>() -> RangeInclusive<i16> {
    match R::NAME {
        "ApiVersions" => 0..=0,
        "Produce" => 7..=11,
        "Fetch" => 10..=12,
        "DeleteTopics" => 1..=5,
        "Metadata" | "FindCoordinator" => 4..=R::MAX_VERSION,
        "OffsetFetch" => 8..=R::MAX_VERSION,
        "SaslHandshake" => 1..=1,
        _ => R::VERSIONS,
    }
}

pub fn stream_error(error: io::Error) -> Error {
    match error.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>()) {
        Some(rustls::Error::AlertReceived(rustls::AlertDescription::CertificateRequired)) => {
            Exit::Denied.because("it asks for a client certificate: give --tls-cert")
        }
        Some(refusal) => Exit::Denied.because(refusal),
        None if error.kind() == io::ErrorKind::UnexpectedEof => Exit::Unavailable.because("it closed the connection"),
        None => Exit::Unavailable.because(error),
    }
}

impl Connection {
    pub async fn open(stream: Box<dyn Stream>, client_id: String) -> Result<Self> {
        let served = [(ApiVersionsRequest::KEY, 0..=0)].into();
        let mut connection = Self { stream, client_id, served, correlation_id: 0, expires: None };
        let answer = connection.call(&ApiVersionsRequest::default()).await?;
        check(answer.error_code, None)?;
        connection.served =
            answer.api_keys.iter().map(|api| (api.api_key, api.min_version..=api.max_version)).collect();
        Ok(connection)
    }

    /// After an error, or if the future is dropped, the connection is of no more use.
    pub async fn call<R: Request>(&mut self, request: &R) -> Result<R::Response> {
        let version = self.version(R::KEY, usable::<R>());
        let version = version.with_context(|| format!("it serves no version of {} that we know", R::NAME))?;
        self.correlation_id = self.correlation_id.wrapping_add(1);
        let frame = encode_request(self.correlation_id, version, Some(&self.client_id), request);
        let answer = self.exchange(frame.into_bytes().context("the records are not in memory")?).await?;
        let (correlation_id, response) = decode_response::<R>(answer, version).context("its answer is not Kafka's")?;
        ensure!(correlation_id == self.correlation_id, "it answered another request");
        Ok(response)
    }

    fn version(&self, api_key: i16, ours: RangeInclusive<i16>) -> Option<i16> {
        let theirs = self.served.get(&api_key)?;
        ours.rev().find(|version| theirs.contains(version))
    }

    async fn exchange(&mut self, frame: Bytes) -> Result<Bytes> {
        self.stream.write_all(&frame).await.map_err(stream_error)?;
        self.stream.flush().await.map_err(stream_error)?;
        let length = self.stream.read_u32().await.map_err(stream_error)?;
        if length.to_be_bytes().starts_with(&TLS_ALERT) {
            fail!(Denied, "it speaks TLS: give --tls or --tls-ca");
        }
        ensure!(length <= MAX_RESPONSE_BYTES, "its answer is not Kafka's, or is larger than 256 MiB");
        let mut answer = vec![0; length as usize];
        self.stream.read_exact(&mut answer).await.map_err(stream_error)?;
        Ok(answer.into())
    }
}
