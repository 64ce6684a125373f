//! Reads and writes the basic values of Jute, ZooKeeper's serialisation format.

use bytes::{Buf, BufMut};

/// The bytes ended before the record did, or a length in them is impossible.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Malformed;

impl From<bytes::TryGetError> for Malformed {
    fn from(_: bytes::TryGetError) -> Self {
        Self
    }
}

/// The length that stands for a null buffer, string or list.
const NULL: i32 = -1;

/// The part of a frame that has not been read yet.
pub(super) struct Reader<'a>(pub(super) &'a [u8]);

impl<'a> Reader<'a> {
    pub(super) fn int(&mut self) -> Result<i32, Malformed> {
        Ok(self.0.try_get_i32()?)
    }

    pub(super) fn long(&mut self) -> Result<i64, Malformed> {
        Ok(self.0.try_get_i64()?)
    }

    pub(super) fn bool(&mut self) -> Result<bool, Malformed> {
        Ok(self.0.try_get_u8()? != 0)
    }

    pub(super) fn buffer(&mut self) -> Result<Option<&'a [u8]>, Malformed> {
        self.length()?.map(|length| self.0.split_off(..length).ok_or(Malformed)).transpose()
    }

    /// Null is read as the empty string, because kazoo sends an empty string as null. Invalid
    /// UTF-8 becomes U+FFFD, as in Java.
    pub(super) fn string(&mut self) -> Result<String, Malformed> {
        Ok(String::from_utf8_lossy(self.buffer()?.unwrap_or_default()).into_owned())
    }

    /// Null is read as the empty list. Memory is taken for the items that are there, not for the
    /// number that the sender claims.
    pub(super) fn list<T>(
        &mut self,
        item: impl Fn(&mut Self) -> Result<T, Malformed>,
    ) -> Result<Vec<T>, Malformed> {
        (0..self.length()?.unwrap_or(0)).map(|_| item(self)).collect()
    }

    fn length(&mut self) -> Result<Option<usize>, Malformed> {
        match self.int()? {
            NULL => Ok(None),
            length => usize::try_from(length).map(Some).map_err(|_| Malformed),
        }
    }
}

/// Appends Jute values.
pub(super) trait Writer: BufMut {
    fn put_length(&mut self, length: usize) {
        self.put_i32(saturating_int(length));
    }

    fn put_bool(&mut self, value: bool) {
        self.put_u8(value.into());
    }

    fn put_buffer(&mut self, bytes: Option<&[u8]>) {
        match bytes {
            Some(bytes) => {
                self.put_length(bytes.len());
                self.put_slice(bytes);
            }
            None => self.put_i32(NULL),
        }
    }

    fn put_string(&mut self, text: &str) {
        self.put_buffer(Some(text.as_bytes()));
    }
}

impl Writer for Vec<u8> {}

pub(super) fn saturating_int(count: usize) -> i32 {
    i32::try_from(count).unwrap_or(i32::MAX)
}
