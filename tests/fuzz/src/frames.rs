//! Frames in datagrams, in streams and on serial lines, and `pith decode`'s account of them.

use pith_wire::long::{Head, Signal};
use pith_wire::wake::WAKE;
use pith_wire::{Body, Datagram, Frame, MAX_FRAME, Packet, Spelling, StreamBuffer, crc};

use crate::{inputs::CATALOG, schema::explain::explain};

pub fn check(input: &[u8]) {
    for bytes in [input, &mended(input)] {
        for frame in Datagram::new(bytes).flatten() {
            if let Ok(packet) = frame.packet() {
                is_spelled_back(packet);
            }
        }
        assert_eq!(stream(bytes, 1), stream(bytes, usize::MAX));
        assert_eq!(serial(bytes, 1), serial(bytes, usize::MAX));

        let frames = explain(bytes, &CATALOG);
        let parts = frames.iter().flat_map(|frame| &frame.parts);
        let covered: String = parts.map(|part| &*part.hex).collect();
        assert_eq!(covered, hex::encode(bytes));
        frames.iter().for_each(|frame| drop(frame.to_string()));
    }
}

/// The bytes as one frame with the right length and CRC, which a fuzzer would seldom guess.
pub fn mended(bytes: &[u8]) -> Vec<u8> {
    let mut frame = bytes.to_vec();
    let Some(end @ 2..) = frame.len().checked_sub(2) else {
        return frame;
    };
    let sum = match frame[0] {
        0..0x80 => {
            frame[..2].copy_from_slice(&(bytes.len() as u16).to_be_bytes());
            crc(&frame[..end])
        }
        0x80..0xC0 => !crc(&frame[..end]),
        _ => return frame,
    };
    frame[end..].copy_from_slice(&sum.to_be_bytes());
    frame
}

fn is_spelled_back(packet: Packet) {
    let mut out = vec![0; (packet.body.frame_len() + 16).min(MAX_FRAME)];
    for spelling in [Spelling::Plain, Spelling::Short] {
        // Type 14 is unknown in a plain frame, and a WAKE in a short one.
        if matches!(
            (spelling, packet.body),
            (Spelling::Short, Body::Extension { id: WAKE, .. })
        ) {
            continue;
        }
        let Ok(len) = packet.emit_as(&spelling, &mut out) else {
            assert!(matches!(packet.body, Body::Batch(_) | Body::Wake(_)));
            continue;
        };
        let mut frame = Frame::parse(&out[..len]).unwrap();
        if frame.has_brief_seq() {
            assert_eq!(frame.seq(), packet.seq & 0xFF);
            frame = frame.with_seq(packet.seq);
        }
        assert_eq!(frame.packet(), Ok(packet));
    }
    if let Body::Extension { id, body } = packet.body
        && let Ok(Some(signal)) = Signal::parse(id, body)
    {
        assert_eq!(signal.body(&mut [0; Signal::LARGE]), packet.body);
    }
    if let Body::Publish(publish) = packet.body
        && let Ok(head) = Head::parse(publish.payload)
    {
        assert_eq!(head.emit(&mut [0; Head::MAX_LEN]), publish.payload);
    }
}

/// The frames before the first fault, when a read brings `piece` bytes at most.
fn stream(mut bytes: &[u8], piece: usize) -> Vec<Vec<u8>> {
    let (mut buffer, mut frames) = (StreamBuffer::new([0; 200]), Vec::new());
    while !bytes.is_empty() {
        let space = buffer.space();
        let len = piece.min(space.len()).min(bytes.len());
        space[..len].copy_from_slice(bytes.split_off(..len).unwrap());
        buffer.filled(len);
        loop {
            match buffer.next_frame() {
                Ok(Some(frame)) => frames.push(frame.as_bytes().to_vec()),
                Ok(None) => break,
                Err(_) => return frames,
            }
        }
    }
    frames
}

fn serial(bytes: &[u8], piece: usize) -> Vec<Result<Vec<u8>, pith_serial::Fault>> {
    let (mut reader, mut frames) = (pith_serial::Reader::new(200), Vec::new());
    for piece in bytes.chunks(piece) {
        reader.feed(piece, |frame| frames.push(frame.map(<[u8]>::to_vec)));
    }
    frames
}
