//! MQTT's data types.

use super::Violation;

const CUT_SHORT: Violation = Violation::malformed("the packet ends inside a field");

/// Reads a variable byte integer, and says how many bytes it took. `None` if more must come.
pub fn variable_integer(bytes: &[u8]) -> Result<Option<(u32, usize)>, Violation> {
    let mut value = 0;
    for (place, &byte) in bytes.iter().take(4).enumerate() {
        value |= u32::from(byte & 0x7f) << (7 * place);
        if byte < 0x80 {
            Violation::malformed("a number is not in its shortest form")
                .unless(byte != 0 || place == 0)?;
            return Ok(Some((value, place + 1)));
        }
    }
    Violation::malformed("a number has more than four bytes").unless(bytes.len() < 4)?;
    Ok(None)
}

#[derive(Debug, Clone, Copy)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn take(&mut self, count: usize) -> Result<&'a [u8], Violation> {
        self.0.split_off(..count).ok_or(CUT_SHORT)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Violation> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or(CUT_SHORT)?;
        self.0 = rest;
        Ok(*bytes)
    }

    pub fn u8(&mut self) -> Result<u8, Violation> {
        self.array().map(u8::from_be_bytes)
    }

    pub fn u16(&mut self) -> Result<u16, Violation> {
        self.array().map(u16::from_be_bytes)
    }

    pub fn u32(&mut self) -> Result<u32, Violation> {
        self.array().map(u32::from_be_bytes)
    }

    pub fn variable(&mut self) -> Result<u32, Violation> {
        let (value, length) = variable_integer(self.0)?.ok_or(CUT_SHORT)?;
        self.0 = &self.0[length..];
        Ok(value)
    }

    pub fn packet_id(&mut self) -> Result<u16, Violation> {
        let id = self.u16()?;
        Violation::protocol("the packet identifier is 0").unless(id != 0)?;
        Ok(id)
    }

    pub fn binary(&mut self) -> Result<&'a [u8], Violation> {
        let length = self.u16()?;
        self.take(length.into())
    }

    pub fn text(&mut self) -> Result<&'a str, Violation> {
        let bytes = self.binary()?;
        Violation::malformed("a string holds U+0000").unless(!bytes.contains(&0))?;
        str::from_utf8(bytes).map_err(|_| Violation::malformed("a string is not UTF-8"))
    }

    pub fn finish(self) -> Result<(), Violation> {
        Violation::malformed("bytes follow the packet's last field").unless(self.is_empty())
    }
}
