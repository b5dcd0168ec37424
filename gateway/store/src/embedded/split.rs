//! Cuts up a segment that was written under a larger `max_bytes`, so that retention can take it
//! in parts. No record moves: the parts share the segment's place in the index.

use std::io;

use fjall::Readable;

use super::{
    layout::{ENTRY_BYTES, Segment, Span},
    tables::Tables,
    walk::Walk,
};
use crate::{RouteId, damage::Losses};

/// The parts have about the same number of messages. A single record stays one part.
pub fn split(
    tables: &Tables,
    losses: &Losses,
    segment: &Segment,
    count: u64,
) -> io::Result<Vec<Segment>> {
    let step = (segment.end - segment.start).div_ceil(count);
    let part_at = |start| Segment {
        start,
        bytes: 0,
        ..*segment
    };
    let (mut parts, mut part) = (Vec::new(), part_at(segment.start));
    let snapshot = tables.db.snapshot();
    Walk::new(tables, &snapshot, losses).visit(segment.start..segment.end, |span, bytes| {
        if span.first() > part.start && span.last >= part.start + step {
            part.end = span.first();
            parts.push(std::mem::replace(&mut part, part_at(span.first())));
        }
        part.bytes += bytes.len() as u64 + ENTRY_BYTES;
        true
    })?;
    parts.push(part);

    let key = |offset, route| Span::bound(offset).index_key(segment.filed_under, route);
    let entries = snapshot.range(&tables.index, key(0, 0)..=key(segment.end, RouteId::MAX));
    // A damaged index only makes the parts seem smaller.
    for key in entries.map_while(|entry| entry.key().ok()) {
        if let Some(span) = Span::from_key(&key).filter(|span| span.last >= segment.start) {
            let place = parts.partition_point(|part| part.end <= span.last);
            if let Some(part) = parts.get_mut(place) {
                part.bytes += ENTRY_BYTES;
            }
        }
    }
    Ok(parts)
}
