//! Rewrites frames for the transports that authenticate a device themselves: TLS with a client
//! certificate, and posts. They put the login into each CONNECT that they carry, so that the
//! dispatcher logs every device in the same way.

use std::sync::LazyLock;

use pith_wire::{
    Body, Connect, Form, Frame, MAX_FRAME, PREFIX, Packet, Spelling, next_in_stream, varint,
};
use subtle::ConstantTimeEq;

/// This password says that the user is the name in a verified certificate. It is drawn at each
/// start and never leaves the process, since no report of a refusal shows a CONNECT.
static CERTIFIED: LazyLock<String> =
    LazyLock::new(|| (0..16).map(|_| rand::random_range('\0'..='\x7f')).collect());

pub(crate) fn is_certified(password: &str) -> bool {
    password.as_bytes().ct_eq(CERTIFIED.as_bytes()).into()
}

/// Moves the whole frames of a stream to `out`, each CONNECT as one by the certificate's `name`.
pub(crate) fn certify(stream: &mut Vec<u8>, name: &str, out: &mut Vec<u8>) {
    let mut rest = &stream[..];
    loop {
        let before = rest;
        match next_in_stream(&mut rest, MAX_FRAME) {
            Ok(None) => break,
            // The dispatcher meets the same fault, and closes the connection.
            Err(_) => out.extend(std::mem::take(&mut rest)),
            Ok(Some(frame)) => {
                let certified = as_connect(frame).and_then(|connect| {
                    let connect = Connect {
                        user: name,
                        password: &CERTIFIED,
                        ..connect
                    };
                    reencode(frame, Body::Connect(connect))
                });
                out.extend(
                    certified
                        .as_deref()
                        .unwrap_or(&before[..before.len() - rest.len()]),
                );
            }
        }
    }
    stream.drain(..stream.len() - rest.len());
}

/// `None` for a sealed CONNECT too, which logs in with its key and must not be changed.
pub(crate) fn as_connect(frame: Frame<'_>) -> Option<Connect<'_>> {
    match frame.packet().ok()?.body {
        Body::Connect(connect) => Some(connect),
        _ => None,
    }
}

/// A frame with the node, number and form of `like`, unless it would be too long.
pub(crate) fn reencode(like: Frame, body: Body) -> Option<Vec<u8>> {
    let (seq, node) = (like.seq(), like.node());
    encode(Packet { seq, node, body }, like.form())
}

/// The frame states its length, so that it can stand anywhere in a stream or a datagram.
pub(crate) fn encode(packet: Packet, form: Form) -> Option<Vec<u8>> {
    let spelling = match form {
        Form::Short => Spelling::Short,
        Form::Plain | Form::Sealed => Spelling::Plain,
    };
    let mut frame = vec![0; packet.len_as(&spelling).ok()?];
    packet.emit_as(&spelling, &mut frame).ok()?;
    Some(delimited(&frame, form == Form::Short))
}

pub(crate) fn delimited(frame: &[u8], needs_prefix: bool) -> Vec<u8> {
    match needs_prefix {
        true => [
            &[PREFIX],
            varint::encode(frame.len() as u64).as_ref(),
            frame,
        ]
        .concat(),
        false => frame.to_vec(),
    }
}
