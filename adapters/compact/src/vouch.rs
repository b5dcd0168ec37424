//! A transport that has checked who is there writes that into the CONNECTs that it carries.
//! The login then goes the usual way, and no copy of such a CONNECT can come from elsewhere.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use pith_wire::{
    Body, Connect, Form, Frame, MAX_FRAME, PREFIX, Packet, Spelling, next_in_stream, varint,
};

/// As a password, it says that the user is the name in a verified certificate. It is drawn at
/// each start and never leaves the process: no report shows a CONNECT.
static CERTIFIED: LazyLock<String> = LazyLock::new(|| {
    let secret = RandomState::new();
    (0..16)
        .map(|place| char::from(secret.hash_one(place) as u8 & 0x7F))
        .collect()
});

pub(crate) fn is_certified(password: &str) -> bool {
    // Through a keyed hash, the time that comparing takes tells nothing.
    let key = RandomState::new();
    key.hash_one(password) == key.hash_one(CERTIFIED.as_str())
}

/// Moves the whole frames of a stream to `out`, each CONNECT as one by the certificate's `name`.
pub(crate) fn certify(stream: &mut Vec<u8>, name: &str, out: &mut Vec<u8>) {
    let mut rest = &stream[..];
    loop {
        let before = rest;
        match next_in_stream(&mut rest, MAX_FRAME) {
            Ok(None) => break,
            // The hub meets the same fault, and closes the line.
            Err(_) => out.extend(std::mem::take(&mut rest)),
            Ok(Some(frame)) => {
                let vouched = as_connect(frame).and_then(|connect| {
                    let (user, password) = (name, CERTIFIED.as_str());
                    respell(
                        frame,
                        Body::Connect(Connect {
                            user,
                            password,
                            ..connect
                        }),
                    )
                });
                out.extend(
                    vouched
                        .as_deref()
                        .unwrap_or(&before[..before.len() - rest.len()]),
                );
            }
        }
    }
    stream.drain(..stream.len() - rest.len());
}

/// `None` for a sealed one too: its key is its login.
pub(crate) fn as_connect(frame: Frame<'_>) -> Option<Connect<'_>> {
    match frame.packet().ok()?.body {
        Body::Connect(connect) => Some(connect),
        _ => None,
    }
}

/// A frame with the node, number and form of `like`, unless it would be too long.
pub(crate) fn respell(like: Frame, body: Body) -> Option<Vec<u8>> {
    let (seq, node) = (like.seq(), like.node());
    spell(Packet { seq, node, body }, like.form())
}

/// It states its length, so that it can stand anywhere.
pub(crate) fn spell(packet: Packet, form: Form) -> Option<Vec<u8>> {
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
