//! ZooKeeper's encoding of numbers, strings and lists.

use anyhow::{Context, Result, ensure};

/// A value that can be written into a record.
pub trait Put {
    fn put(&self, out: &mut Vec<u8>);
}

/// Writes the fields of a record, in order.
pub fn record(fields: &[&dyn Put]) -> Vec<u8> {
    let mut out = Vec::new();
    fields.iter().for_each(|field| field.put(&mut out));
    out
}

impl Put for bool {
    fn put(&self, out: &mut Vec<u8>) {
        out.push(u8::from(*self));
    }
}

impl Put for i32 {
    fn put(&self, out: &mut Vec<u8>) {
        out.extend(self.to_be_bytes());
    }
}

impl Put for i64 {
    fn put(&self, out: &mut Vec<u8>) {
        out.extend(self.to_be_bytes());
    }
}

impl Put for u8 {
    fn put(&self, out: &mut Vec<u8>) {
        out.push(*self);
    }
}

impl Put for String {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as i32).put(out);
        out.extend(self.as_bytes());
    }
}

impl<T: Put> Put for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as i32).put(out);
        self.iter().for_each(|item| item.put(out));
    }
}

/// A null string, buffer or list has the length -1.
impl<T: Put> Put for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        match self {
            Some(value) => value.put(out),
            None => (-1_i32).put(out),
        }
    }
}

/// The unread part of a record.
pub struct Reader<'a>(pub &'a [u8]);

impl Reader<'_> {
    pub fn boolean(&mut self) -> Result<bool> {
        Ok(self.array::<1>()? != [0])
    }

    pub fn int(&mut self) -> Result<i32> {
        self.array().map(i32::from_be_bytes)
    }

    pub fn long(&mut self) -> Result<i64> {
        self.array().map(i64::from_be_bytes)
    }

    pub fn buffer(&mut self) -> Result<Option<Vec<u8>>> {
        match self.int()? {
            -1 => Ok(None),
            length => Ok(Some(self.take(length.try_into()?)?.to_vec())),
        }
    }

    pub fn string(&mut self) -> Result<String> {
        Ok(String::from_utf8(self.buffer()?.context("a string is null")?)?)
    }

    pub fn list<T>(&mut self, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let length = usize::try_from(self.int()?).context("a list is null")?;
        (0..length).map(|_| item(self)).collect()
    }

    pub fn end(self) -> Result<()> {
        ensure!(self.0.is_empty(), "{} bytes follow the record", self.0.len());
        Ok(())
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.take(N)?.try_into()?)
    }

    fn take(&mut self, length: usize) -> Result<&[u8]> {
        self.0.split_off(..length).context("the record ends early")
    }
}
