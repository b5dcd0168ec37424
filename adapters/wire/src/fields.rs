//! Reads and writes the fields that frames are made of. Each error names its field.

use crate::{Error, QoS, varint};

/// The bytes of a body that are still unread.
pub(crate) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn filter(&mut self) -> Result<&'a str, Error> {
        self.text("filter")
    }

    pub fn subscription(&mut self) -> Result<(&'a str, QoS), Error> {
        let filter = self.filter()?;
        let qos = QoS::new(self.byte("QoS")?).ok_or(fault("QoS", "is above 2"))?;
        Ok((filter, qos))
    }

    pub fn word(&mut self, field: &'static str) -> Result<u16, Error> {
        Ok(u16::from_be_bytes([self.byte(field)?, self.byte(field)?]))
    }

    pub fn byte(&mut self, field: &'static str) -> Result<u8, Error> {
        self.0
            .split_off_first()
            .copied()
            .ok_or(fault(field, "is missing"))
    }

    #[inline]
    pub fn varint(&mut self, field: &'static str) -> Result<u64, Error> {
        varint::read(&mut self.0).map_err(|cause| Error::Varint { field, cause })
    }

    #[inline]
    pub fn text(&mut self, field: &'static str) -> Result<&'a str, Error> {
        let bytes = usize::try_from(self.varint(field)?)
            .ok()
            .and_then(|len| self.0.split_off(..len))
            .ok_or(fault(field, "runs past the end of the frame"))?;
        str::from_utf8(bytes).map_err(|_| fault(field, "is not UTF-8"))
    }
}

pub(crate) const fn fault(field: &'static str, fault: &'static str) -> Error {
    Error::Field { field, fault }
}

/// The part of a buffer that is still to be filled. The caller has sized it for all that it puts.
pub(crate) struct Writer<'a>(pub &'a mut [u8]);

impl Writer<'_> {
    pub fn put(&mut self, bytes: &[u8]) {
        let (start, rest) = core::mem::take(&mut self.0).split_at_mut(bytes.len());
        start.copy_from_slice(bytes);
        self.0 = rest;
    }
}
