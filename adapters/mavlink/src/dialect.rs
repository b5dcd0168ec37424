//! Finds the packets in a datagram or a telemetry log.

use foldhash::HashMap;
use pith_model::Catalog;

use crate::layout::Layout;
use crate::packet::Envelope;
use crate::{Error, Packet};

const TIMESTAMP: usize = size_of::<u64>();

/// The messages of a catalog that have a `mavlink` key. Make it once for each catalog.
#[derive(Clone, Debug, Default)]
pub struct Dialect {
    layouts: HashMap<u32, Layout>,
}

/// One entry of a tlog.
#[derive(Clone, Debug)]
pub struct Record<'a> {
    /// Where it starts in the log.
    pub offset: usize,
    /// Microseconds since 1970. It means nothing where `packet` has no header.
    pub time_us: u64,
    pub packet: Result<Packet<'a>, Error>,
}

impl Dialect {
    pub fn new(catalog: &Catalog) -> Self {
        let layouts = catalog
            .messages()
            .filter_map(|message| Some((message.mavlink?.id, Layout::of(message)?)));
        Self {
            layouts: layouts.collect(),
        }
    }

    /// Whether no loaded set came from MAVLink.
    pub fn is_empty(&self) -> bool {
        self.layouts.is_empty()
    }

    /// The packets of one datagram. Each fault is one item, and the packets after it still come.
    pub fn packets<'a>(
        &'a self,
        mut datagram: &'a [u8],
    ) -> impl Iterator<Item = Result<Packet<'a>, Error>> {
        std::iter::from_fn(move || (!datagram.is_empty()).then(|| self.take(&mut datagram, 0)))
    }

    /// The records of a tlog: packets, each behind a big-endian timestamp.
    pub fn records<'a>(&'a self, log: &'a [u8]) -> impl Iterator<Item = Record<'a>> {
        let mut rest = log;
        std::iter::from_fn(move || {
            (!rest.is_empty()).then(|| Record {
                offset: log.len() - rest.len(),
                time_us: rest.first_chunk().copied().map_or(0, u64::from_be_bytes),
                packet: self.take(&mut rest, TIMESTAMP),
            })
        })
    }

    /// Takes `lead` bytes and a packet off `input`, or else the bytes that one fault spoils.
    fn take<'a>(&'a self, input: &mut &'a [u8], lead: usize) -> Result<Packet<'a>, Error> {
        let whole = *input;
        let envelope_at = |start: usize| Envelope::at_start_of(whole.get(start + lead..)?);
        // Only a right checksum tells a packet's start from a stray 0xfd.
        let next_sound = || {
            let is_sound = |&start: &usize| {
                envelope_at(start).is_some_and(|it| it.is_ok_and(|it| self.open(&it).is_ok()))
            };
            (1..whole.len()).find(is_sound).unwrap_or(whole.len())
        };
        let (len, result) = match envelope_at(0) {
            // A damaged packet is skipped whole, so that one carried inside it is never taken.
            Some(Ok(envelope)) => (lead + envelope.bytes.len(), self.open(&envelope)),
            Some(Err(cut)) => (whole.len(), Err(cut)),
            None if whole.len() <= lead => (
                whole.len(),
                Err(Error::Cut {
                    needed: lead + 1,
                    present: whole.len(),
                }),
            ),
            None => {
                let len = next_sound();
                (len, Err(Error::Noise(len)))
            }
        };
        *input = &whole[len..];
        result
    }

    pub(crate) fn open<'a>(&'a self, envelope: &Envelope<'a>) -> Result<Packet<'a>, Error> {
        envelope.open(self.layouts.get(&envelope.header.id))
    }
}
