//! MQTT's data types, of which properties and the MQTT adapter's packets are made.

/// Says what is wrong with the bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Malformed(pub &'static str);

impl Malformed {
    #[inline]
    fn unless(self, holds: bool) -> Result<(), Self> {
        if holds { Ok(()) } else { Err(self) }
    }
}

const CUT_SHORT: Malformed = Malformed("the packet ends inside a field");

#[inline]
pub fn put_variable(out: &mut Vec<u8>, mut value: usize) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// Reads a variable byte integer, and says how many bytes it took. `None` if more must come.
#[inline]
pub fn variable_integer(bytes: &[u8]) -> Result<Option<(u32, usize)>, Malformed> {
    let mut value = 0;
    for (place, &byte) in bytes.iter().take(4).enumerate() {
        value |= u32::from(byte & 0x7f) << (7 * place);
        if byte < 0x80 {
            Malformed("a number is not in its shortest form").unless(byte != 0 || place == 0)?;
            return Ok(Some((value, place + 1)));
        }
    }
    Malformed("a number has more than four bytes").unless(bytes.len() < 4)?;
    Ok(None)
}

/// Takes fields off the front of its bytes.
#[derive(Debug, Clone, Copy)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn take(&mut self, count: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..count).ok_or(CUT_SHORT)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or(CUT_SHORT)?;
        self.0 = rest;
        Ok(*bytes)
    }

    #[inline]
    pub fn u8(&mut self) -> Result<u8, Malformed> {
        self.array().map(u8::from_be_bytes)
    }

    #[inline]
    pub fn u16(&mut self) -> Result<u16, Malformed> {
        self.array().map(u16::from_be_bytes)
    }

    #[inline]
    pub fn u32(&mut self) -> Result<u32, Malformed> {
        self.array().map(u32::from_be_bytes)
    }

    #[inline]
    pub fn variable(&mut self) -> Result<u32, Malformed> {
        let (value, length) = variable_integer(self.0)?.ok_or(CUT_SHORT)?;
        self.0 = &self.0[length..];
        Ok(value)
    }

    #[inline]
    pub fn binary(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.u16()?;
        self.take(length.into())
    }

    #[inline]
    pub fn text(&mut self) -> Result<&'a str, Malformed> {
        let bytes = self.binary()?;
        Malformed("a string holds U+0000").unless(!bytes.contains(&0))?;
        str::from_utf8(bytes).map_err(|_| Malformed("a string is not UTF-8"))
    }

    #[inline]
    pub fn finish(self) -> Result<(), Malformed> {
        Malformed("bytes follow the packet's last field").unless(self.is_empty())
    }
}
