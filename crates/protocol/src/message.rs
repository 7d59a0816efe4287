use std::fmt::Debug;
use std::ops::RangeInclusive;

use bytes::Bytes;

use crate::codec::{Reader, Wire, Writer};
use crate::{DecodeError, MAX_REQUEST_ELEMENTS};

/// A struct with versions of its own, declared by [`messages!`](crate::messages!).
///
/// Encoding leaves out the fields that a version lacks, and decoding gives them their defaults. As in Kafka,
/// decoding ignores unknown tags and any bytes after the message.
pub trait Message: Wire + Clone + Debug + PartialEq + Send + Sync + 'static {
    const TYPE_NAME: &'static str;
    const MIN_VERSION: i16;
    const MAX_VERSION: i16;
    const FIRST_FLEXIBLE_VERSION: i16 = i16::MAX;

    /// The message alone, with no length, header or version before it.
    ///
    /// # Panics
    /// If it holds a [`RecordSet::External`](crate::RecordSet::External), which only a [`Frame`](crate::Frame) can.
    fn encode(&self, version: i16) -> Bytes {
        encode_after(Writer::new(), self, version)
    }

    fn decode(bytes: Bytes, version: i16) -> Result<Self, DecodeError> {
        read_body(&mut Reader::new(&bytes, MAX_REQUEST_ELEMENTS), version)
    }

    /// The version as an `i16`, then the message: how group members and Kafka's internal topics store one.
    fn encode_versioned(&self, version: i16) -> Bytes {
        let mut writer = Writer::new();
        version.write(&mut writer);
        encode_after(writer, self, version)
    }

    /// Reads what [`Message::encode_versioned`] writes, and returns the version found. One that is newer than ours
    /// is read as our newest, as the consumer protocol demands: its versions only append fields.
    fn decode_versioned(bytes: Bytes) -> Result<(i16, Self), DecodeError> {
        let mut reader = Reader::new(&bytes, MAX_REQUEST_ELEMENTS);
        let version: i16 = reader.value()?;
        Ok((version, read_body(&mut reader, version.min(Self::MAX_VERSION))?))
    }
}

/// The request of one API.
pub trait Request: Message {
    const KEY: i16;
    /// Kafka's name for the API, such as `Produce`.
    const NAME: &'static str;
    /// The versions that can be decoded.
    const VERSIONS: RangeInclusive<i16> = Self::MIN_VERSION..=Self::MAX_VERSION;
    type Response: Message;
}

fn encode_after<M: Message>(mut writer: Writer, message: &M, version: i16) -> Bytes {
    writer.set_version(version, M::FIRST_FLEXIBLE_VERSION);
    message.write(&mut writer);
    writer.finish().into_bytes().expect("external records are encoded only into a Frame")
}

pub(crate) fn check_version<M: Message>(version: i16) -> Result<(), DecodeError> {
    if (M::MIN_VERSION..=M::MAX_VERSION).contains(&version) {
        Ok(())
    } else {
        Err(DecodeError::UnsupportedVersion { message: M::TYPE_NAME, version })
    }
}

pub(crate) fn read_body<M: Message>(reader: &mut Reader<'_>, version: i16) -> Result<M, DecodeError> {
    check_version::<M>(version)?;
    reader.set_version(version, M::FIRST_FLEXIBLE_VERSION);
    reader.value()
}
