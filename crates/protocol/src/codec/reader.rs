use bytes::Bytes;

use super::{DecodeError, Fault, MAX_STRING_BYTES, Prefix, Wire};

/// Reads the fields of a known tag, and does nothing for another.
type ReadTag<'r> = &'r mut dyn FnMut(&mut Reader<'_>, u32) -> Result<(), Fault>;

/// A position in untrusted bytes.
pub struct Reader<'a> {
    frame: &'a Bytes,
    rest: &'a [u8],
    version: i16,
    flexible: bool,
    elements_left: usize,
    longest_string_bytes: usize,
    field: &'static str,
}

impl<'a> Reader<'a> {
    /// Starts in the layout of headers, which is not flexible.
    pub(crate) fn new(frame: &'a Bytes, max_elements: usize) -> Self {
        let (elements_left, field) = (max_elements, "the header");
        Self { frame, rest: frame, version: 0, flexible: false, elements_left, longest_string_bytes: 0, field }
    }

    pub(crate) fn set_version(&mut self, version: i16, first_flexible: i16) {
        (self.version, self.flexible) = (version, version >= first_flexible);
    }

    #[inline]
    pub fn version(&self) -> i16 {
        self.version
    }

    /// Reads a whole value, and says where it went wrong.
    pub(crate) fn value<T: Wire>(&mut self) -> Result<T, DecodeError> {
        let mut value = T::default();
        value.read(self).map_err(|fault| self.error(fault))?;
        Ok(value)
    }

    pub(crate) fn error(&self, fault: Fault) -> DecodeError {
        DecodeError::Malformed { field: self.field, fault }
    }

    #[inline]
    pub fn field<T: Wire>(&mut self, name: &'static str, value: &mut T) -> Result<(), Fault> {
        self.field = name;
        value.read(self)
    }

    /// Reads the tagged fields that end a struct, confining `read_tag` to the bytes of each.
    pub fn tagged_fields(&mut self, read_tag: ReadTag<'_>) -> Result<(), Fault> {
        if !self.flexible {
            return Ok(());
        }
        for _ in 0..self.varint()? {
            let tag = self.varint()?;
            let size = self.varint()?;
            let field = self.take(size as usize)?;
            let after = std::mem::replace(&mut self.rest, field);
            read_tag(self, tag)?;
            self.rest = after;
        }
        Ok(())
    }

    /// The longest string so far times the array elements so far, for a reader that began with `max_elements`.
    pub(crate) fn expansion_bytes(&self, max_elements: usize) -> usize {
        self.longest_string_bytes.saturating_mul(max_elements - self.elements_left)
    }

    pub(crate) fn rest(&self) -> &'a [u8] {
        self.rest
    }

    #[inline]
    pub(super) fn fixed<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        let (bytes, rest) = self.rest.split_first_chunk().ok_or(Fault::Truncated)?;
        self.rest = rest;
        Ok(*bytes)
    }

    /// A length, and that many bytes.
    pub(super) fn sized(&mut self, prefix: Prefix) -> Result<&'a [u8], Fault> {
        let len = self.prefix(prefix)?.ok_or(Fault::Null)?;
        if prefix == Prefix::ShortLength {
            if len > MAX_STRING_BYTES {
                return Err(Fault::StringTooLong);
            }
            self.longest_string_bytes = self.longest_string_bytes.max(len);
        }
        self.take(len)
    }

    /// Like `sized`, but shares the frame's buffer.
    pub(super) fn shared(&mut self) -> Result<Bytes, Fault> {
        self.sized(Prefix::Length).map(|bytes| self.frame.slice_ref(bytes))
    }

    /// An array's length, which is charged to the budget.
    pub(super) fn element_count(&mut self) -> Result<usize, Fault> {
        let count = self.prefix(Prefix::Length)?.ok_or(Fault::Null)?;
        if count > self.rest.len() {
            return Err(Fault::Truncated);
        }
        self.elements_left = self.elements_left.checked_sub(count).ok_or(Fault::TooManyElements)?;
        Ok(count)
    }

    /// Consumes a null and returns true, or stops at the start of the value.
    pub(super) fn null(&mut self, prefix: Prefix) -> Result<bool, Fault> {
        let start = self.rest;
        let is_null = self.prefix(prefix)?.is_none();
        if !is_null && prefix != Prefix::Marker {
            self.rest = start;
        }
        Ok(is_null)
    }

    /// As in Kafka, every negative prefix means null.
    fn prefix(&mut self, prefix: Prefix) -> Result<Option<usize>, Fault> {
        let value: i64 = match prefix {
            Prefix::Marker => i8::from_be_bytes(self.fixed()?).into(),
            _ if self.flexible => i64::from(self.varint()?) - 1,
            Prefix::ShortLength => i16::from_be_bytes(self.fixed()?).into(),
            Prefix::Length => i32::from_be_bytes(self.fixed()?).into(),
        };
        Ok(value.try_into().ok())
    }

    fn take(&mut self, len: usize) -> Result<&'a [u8], Fault> {
        self.rest.split_off(..len).ok_or(Fault::Truncated)
    }

    fn varint(&mut self) -> Result<u32, Fault> {
        let mut value = 0;
        for i in 0..5 {
            let [byte] = self.fixed()?;
            value |= u64::from(byte & 0x7f) << (7 * i);
            if byte < 0x80 {
                return value.try_into().map_err(|_| Fault::Varint);
            }
        }
        Err(Fault::Varint)
    }
}
