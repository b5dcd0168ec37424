//! `serial://PATH?baud=N`.

use std::io;
use std::path::Path;
use std::time::Duration;

use pith_serial::Reader;
use pith_wire::MAX_FRAME;
use serial2::SerialPort;

use super::interface::{Arrival, READ_BYTES, Transport, unless_idle};

pub(super) struct Serial {
    port: SerialPort,
    reader: Reader,
    buffer: Vec<u8>,
}

impl Serial {
    pub fn open(path: &Path, baud: u32, timeout: Duration) -> io::Result<Self> {
        let mut port = SerialPort::open(path, baud)?;
        port.set_write_timeout(timeout)?;
        // What waits there was meant for an earlier run.
        port.discard_input_buffer()?;
        // Ends whatever the gateway has heard so far.
        port.write_all(&[0])?;
        Ok(Self {
            port,
            reader: Reader::new(MAX_FRAME),
            buffer: vec![0; READ_BYTES],
        })
    }
}

impl Transport for Serial {
    fn send(&mut self, frames: &[u8]) -> io::Result<()> {
        let mut wrapped = Vec::new();
        pith_serial::wrap(frames, &mut wrapped);
        self.port.write_all(&wrapped)
    }

    fn receive(&mut self, wait: Duration, take: &mut dyn FnMut(Arrival)) -> io::Result<()> {
        self.port.set_read_timeout(wait)?;
        let length = match unless_idle(self.port.read(&mut self.buffer))? {
            Some(0) => return Err(io::Error::other("the port was hung up")),
            length => length.unwrap_or(0),
        };
        // A damaged frame is as good as lost: what matters is repeated.
        self.reader.feed(&self.buffer[..length], |frame| {
            frame
                .into_iter()
                .map(Arrival::Datagram)
                .for_each(&mut *take)
        });
        Ok(())
    }
}
