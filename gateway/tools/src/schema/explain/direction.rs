//! Tells an unsealed COMMAND from a WAKE, for a reader who does not know which way it went.

use pith_model::{Catalog, Direction, Reading};
use pith_wire::wake::Command;
use pith_wire::{Body, Frame};

/// The two frames share a type, and only their direction tells them apart. Here there is none, so a
/// frame is a COMMAND if it reads as one, and not as a WAKE.
pub(super) fn as_command<'a>(frame: Frame<'a>, catalog: &Catalog) -> Option<Command<'a>> {
    let fits = |id, topic: &str, payload, not| match catalog.by_id(id) {
        Some(message) => {
            message.direction != Some(not)
                && message.decode(payload, &mut Reading::default()).is_ok()
        }
        None => id == 0 && !topic.is_empty(),
    };
    let command = frame.command().ok()?;
    let Ok(Body::Wake(wake)) = frame.packet().map(|packet| packet.body) else {
        return Some(command);
    };
    let is_wake =
        wake.message != 0 && fits(wake.message, wake.topic, wake.payload, Direction::Down);
    let is_command = fits(
        command.message,
        command.topic,
        command.payload,
        Direction::Up,
    );
    // An empty WAKE's padding is zeros, and nobody pads a WAKE at QoS 0.
    let is_padding = wake.is_empty() && wake.is_confirmed && wake.payload.iter().all(|&it| it == 0);
    (is_command && !is_wake && !is_padding).then_some(command)
}
