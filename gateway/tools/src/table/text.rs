//! A file's bytes as UTF-8 with plain line ends, for the readers of tables and of JSON.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;

/// 1 MiB, and the line feed.
pub(crate) const MAX_ROW_BYTES: u64 = (1 << 20) + 1;
/// A longer run of NULs is passed on, so that an endless one ends as a row that is too long.
const MAX_NULS: usize = 64 << 20;

pub(crate) type Text = Box<dyn BufRead + Send>;

/// The source without its byte-order mark, and with `\n` at the end of every line.
pub(crate) fn text(source: impl Read + Send + 'static) -> Text {
    decoded(source, None)
}

/// As [`text`], for a source that is in `encoding` unless a byte-order mark says otherwise.
pub(super) fn decoded(
    source: impl Read + Send + 'static,
    encoding: Option<&'static Encoding>,
) -> Text {
    let decoded = DecodeReaderBytesBuilder::new()
        .encoding(encoding)
        .bom_override(true)
        .utf8_passthru(true)
        .strip_bom(true)
        .build(source);
    Box::new(BufReader::new(Lines {
        source: decoded.chain(&b"\n"[..]),
        after_return: false,
        in_line: false,
        nuls: 0,
    }))
}

/// Turns `\r\n` and `\r` into `\n`, the only line end that the CSV reader counts.
///
/// A power cut leaves NULs where a file's last block was not written. Between lines they are
/// dropped. Inside a line two of them stay, to show that something may be lost there.
struct Lines<R> {
    source: R,
    after_return: bool,
    in_line: bool,
    /// The length of the present run of NULs.
    nuls: usize,
}

impl<R> Lines<R> {
    fn pass(&mut self, byte: u8) -> Option<u8> {
        let after_return = std::mem::replace(&mut self.after_return, byte == b'\r');
        if byte == 0 {
            self.nuls += 1;
            return (self.in_line && self.nuls <= 2 || self.nuls > MAX_NULS).then_some(0);
        }
        self.nuls = 0;
        self.in_line = !matches!(byte, b'\r' | b'\n');
        match byte {
            b'\n' if after_return => None,
            b'\r' => Some(b'\n'),
            _ => Some(byte),
        }
    }
}

impl<R: Read> Read for Lines<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let read = self.source.read(buffer)?;
            let mut kept = 0;
            for index in 0..read {
                if let Some(byte) = self.pass(buffer[index]) {
                    buffer[kept] = byte;
                    kept += 1;
                }
            }
            if kept > 0 || read == 0 {
                return Ok(kept);
            }
        }
    }
}
