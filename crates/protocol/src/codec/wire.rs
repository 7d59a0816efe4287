//! The types that a field can have.

use bytes::Bytes;
use uuid::Uuid;

use super::{Fault, MAX_STRING_BYTES, Reader, Writer};
use crate::{ErrorCode, Part, RecordSet};

/// An array gets room for at most this many elements before they have been read.
const UNPROVEN_ELEMENTS: usize = 32;

/// What precedes a value, and says whether it is null.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Prefix {
    /// One byte, present only where the field is nullable: for structs.
    Marker,
    /// For strings.
    ShortLength,
    /// For bytes and arrays.
    Length,
}

pub trait Wire: Default {
    const PREFIX: Prefix = Prefix::Marker;

    /// Reads over `self`. A struct's fields that the version lacks are left as they are.
    fn read(&mut self, reader: &mut Reader<'_>) -> Result<(), Fault>;

    fn write(&self, writer: &mut Writer);
}

macro_rules! fixed_size {
    ($($ty:ty: $from_bytes:expr, $to_bytes:expr;)*) => {$(
        impl Wire for $ty {
            #[inline]
            fn read(&mut self, reader: &mut Reader<'_>) -> Result<(), Fault> {
                *self = $from_bytes(reader.fixed()?);
                Ok(())
            }

            #[inline]
            fn write(&self, writer: &mut Writer) {
                writer.raw(&$to_bytes(*self));
            }
        }
    )*};
}

fixed_size! {
    bool: |[byte]: [u8; 1]| byte != 0, |value| [u8::from(value)];
    i8: i8::from_be_bytes, i8::to_be_bytes;
    i16: i16::from_be_bytes, i16::to_be_bytes;
    i32: i32::from_be_bytes, i32::to_be_bytes;
    i64: i64::from_be_bytes, i64::to_be_bytes;
    f64: f64::from_be_bytes, f64::to_be_bytes;
    Uuid: Uuid::from_bytes, Uuid::into_bytes;
    ErrorCode: |bytes| ErrorCode(i16::from_be_bytes(bytes)), |code: ErrorCode| code.0.to_be_bytes();
}

impl Wire for String {
    const PREFIX: Prefix = Prefix::ShortLength;

    /// As in Kafka, invalid UTF-8 is replaced: an odd client id does not cost a client its connection.
    fn read(&mut self, reader: &mut Reader<'_>) -> Result<(), Fault> {
        *self = String::from_utf8_lossy(reader.sized(Self::PREFIX)?).into_owned();
        Ok(())
    }

    fn write(&self, writer: &mut Writer) {
        let len = self.floor_char_boundary(MAX_STRING_BYTES);
        writer.prefix(Self::PREFIX, Some(len));
        writer.raw(&self.as_bytes()[..len]);
    }
}

impl Wire for Bytes {
    const PREFIX: Prefix = Prefix::Length;

    /// Copies: such a field, a member's metadata for one, can be kept for days, and would pin the whole read buffer.
    fn read(&mut self, reader: &mut Reader<'_>) -> Result<(), Fault> {
        *self = Bytes::copy_from_slice(reader.sized(Self::PREFIX)?);
        Ok(())
    }

    fn write(&self, writer: &mut Writer) {
        writer.bytes(self);
    }
}

impl Wire for RecordSet {
    const PREFIX: Prefix = Prefix::Length;

    fn read(&mut self, reader: &mut Reader<'_>) -> Result<(), Fault> {
        *self = Self::Bytes(reader.shared()?);
        Ok(())
    }

    fn write(&self, writer: &mut Writer) {
        match *self {
            Self::Bytes(ref bytes) => writer.bytes(bytes),
            Self::External { len, token } => {
                writer.prefix(Self::PREFIX, Some(len));
                writer.part(Part::External { len, token });
            }
        }
    }
}

impl<T: Wire> Wire for Vec<T> {
    const PREFIX: Prefix = Prefix::Length;

    fn read(&mut self, reader: &mut Reader<'_>) -> Result<(), Fault> {
        let count = reader.element_count()?;
        *self = Vec::with_capacity(count.min(UNPROVEN_ELEMENTS));
        for _ in 0..count {
            let mut element = T::default();
            element.read(reader)?;
            self.push(element);
        }
        Ok(())
    }

    fn write(&self, writer: &mut Writer) {
        writer.prefix(Self::PREFIX, Some(self.len()));
        for element in self {
            element.write(writer);
        }
    }
}

impl<T: Wire> Wire for Option<T> {
    fn read(&mut self, reader: &mut Reader<'_>) -> Result<(), Fault> {
        *self = None;
        if reader.null(T::PREFIX)? { Ok(()) } else { self.insert(T::default()).read(reader) }
    }

    fn write(&self, writer: &mut Writer) {
        let Some(value) = self else { return writer.prefix(T::PREFIX, None) };
        if T::PREFIX == Prefix::Marker {
            writer.prefix(Prefix::Marker, Some(1));
        }
        value.write(writer);
    }
}
