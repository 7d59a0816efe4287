//! What surrounds a message on a connection: the frame's length, and the request or response header.

use bytes::Bytes;

use crate::codec::{Reader, Wire, Writer};
use crate::message::{check_version, read_body};
use crate::messages::api_versions::ApiVersionsRequest;
use crate::{
    DecodeError, ErrorCode, Fault, Frame, MAX_REQUEST_ELEMENTS, MAX_REQUEST_EXPANSION_BYTES, MAX_RESPONSE_ELEMENTS,
    Request,
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RequestHeader {
    pub api_key: i16,
    pub api_version: i16,
    pub correlation_id: i32,
    pub client_id: Option<String>,
}

impl RequestHeader {
    /// The API key, version and correlation id that start every request, known to us or not.
    pub fn peek(frame_without_length: &[u8]) -> Result<(i16, i16, i32), DecodeError> {
        let [k0, k1, v0, v1, c0, c1, c2, c3, ..] = *frame_without_length else {
            return Err(DecodeError::Malformed { field: "the header", fault: Fault::Truncated });
        };
        Ok((i16::from_be_bytes([k0, k1]), i16::from_be_bytes([v0, v1]), i32::from_be_bytes([c0, c1, c2, c3])))
    }
}

/// Decodes a request within [`MAX_REQUEST_ELEMENTS`] and [`MAX_REQUEST_EXPANSION_BYTES`]. Its records share the
/// frame's buffer.
///
/// Bytes after the request are ignored, as in Kafka: librdkafka sends some in Metadata.
pub fn decode_request<R: Request>(frame_without_length: Bytes) -> Result<(RequestHeader, R), DecodeError> {
    let mut reader = Reader::new(&frame_without_length, MAX_REQUEST_ELEMENTS);
    let header = read_request_header(&mut reader)?;
    if header.api_key != R::KEY {
        return Err(DecodeError::WrongApi { expected: R::NAME, api_key: header.api_key });
    }
    check_version::<R>(header.api_version)?;
    skip_header_tags(&mut reader, header.api_version, R::FIRST_FLEXIBLE_VERSION)?;
    let request = read_body(&mut reader, header.api_version)?;
    if reader.expansion_bytes(MAX_REQUEST_ELEMENTS) > MAX_REQUEST_EXPANSION_BYTES {
        return Err(reader.error(Fault::TooMuchExpansion));
    }
    Ok((header, request))
}

/// Encodes a response, with its length and header. The caller keeps it under 2 GiB.
pub fn encode_response<R: Request>(correlation_id: i32, version: i16, response: &R::Response) -> Frame {
    let mut writer = begin_frame();
    correlation_id.write(&mut writer);
    writer.set_version(version, first_flexible_response_header::<R>());
    writer.begin_tags();
    writer.set_version(version, R::FIRST_FLEXIBLE_VERSION);
    response.write(&mut writer);
    end_frame(writer)
}

/// Encodes a request, with its length and header. The caller keeps it under 2 GiB.
pub fn encode_request<R: Request>(correlation_id: i32, version: i16, client_id: Option<&str>, request: &R) -> Frame {
    let mut writer = begin_frame();
    R::KEY.write(&mut writer);
    version.write(&mut writer);
    correlation_id.write(&mut writer);
    client_id.map(str::to_owned).write(&mut writer);
    writer.set_version(version, R::FIRST_FLEXIBLE_VERSION);
    writer.begin_tags();
    request.write(&mut writer);
    end_frame(writer)
}

/// Decodes the answer to a request of `version`, within [`MAX_RESPONSE_ELEMENTS`], and gives its correlation id.
pub fn decode_response<R: Request>(
    frame_without_length: Bytes,
    version: i16,
) -> Result<(i32, R::Response), DecodeError> {
    let mut reader = Reader::new(&frame_without_length, MAX_RESPONSE_ELEMENTS);
    let correlation_id = reader.value()?;
    skip_header_tags(&mut reader, version, first_flexible_response_header::<R>())?;
    // A broker refuses an ApiVersions that is too new in the layout of v0.
    let refused =
        R::KEY == ApiVersionsRequest::KEY && reader.rest().starts_with(&ErrorCode::UNSUPPORTED_VERSION.0.to_be_bytes());
    Ok((correlation_id, read_body(&mut reader, if refused { 0 } else { version })?))
}

/// A client must read the header of an ApiVersions response before it knows what versions the broker has.
fn first_flexible_response_header<R: Request>() -> i16 {
    if R::KEY == ApiVersionsRequest::KEY { i16::MAX } else { R::FIRST_FLEXIBLE_VERSION }
}

/// The client id keeps its old layout in flexible versions.
fn read_request_header(reader: &mut Reader<'_>) -> Result<RequestHeader, DecodeError> {
    Ok(RequestHeader {
        api_key: reader.value()?,
        api_version: reader.value()?,
        correlation_id: reader.value()?,
        client_id: reader.value()?,
    })
}

fn skip_header_tags(reader: &mut Reader<'_>, version: i16, first_flexible: i16) -> Result<(), DecodeError> {
    reader.set_version(version, first_flexible);
    reader.tagged_fields(&mut |_, _| Ok(())).map_err(|fault| reader.error(fault))
}

fn begin_frame() -> Writer {
    let mut writer = Writer::new();
    0i32.write(&mut writer);
    writer
}

fn end_frame(mut writer: Writer) -> Frame {
    writer.fill_in_length();
    writer.finish()
}
