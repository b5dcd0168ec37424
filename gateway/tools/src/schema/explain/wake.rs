//! The bodies of an unsealed WAKE and COMMAND.

use pith_model::{Catalog, Direction, Reading};
use pith_wire::wake::{Command, Wake};
use pith_wire::{Body, Frame, Kind, Publish};

use super::{Walk, describe};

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

impl Walk<'_> {
    pub(super) fn wake(&mut self, wake: Wake, frame: Frame, catalog: &Catalog) -> Option<()> {
        let (message, qos, topic) = (wake.message, wake.qos(), wake.topic);
        self.spelled_topic(topic)?;
        self.varint("reading", |_| match wake.is_empty() {
            true => format!("none, QoS {}", qos as u8),
            false => describe(Kind::Publish { message, qos }, catalog),
        })?;
        if let Some(receipt) = wake.receipt {
            let number = frame.seq().wrapping_sub(receipt.age as u16);
            let verb = if receipt.is_refused {
                "refused"
            } else {
                "took"
            };
            self.varint("receipt", |_| format!("the device {verb} command {number}"))?;
        }
        if wake.is_empty() {
            return self.remainder("padding", "ignored");
        }
        if !wake.is_batch {
            return self.after_topic(message, frame.node(), topic, catalog);
        }
        let batch = Publish {
            message,
            qos,
            topic,
            payload: wake.payload,
        };
        self.batch(batch, catalog)
    }

    pub(super) fn command(
        &mut self,
        command: Command,
        frame: Frame,
        catalog: &Catalog,
    ) -> Option<()> {
        self.spelled_topic(command.topic)?;
        let number = frame.seq().wrapping_sub(command.age as u16);
        self.varint("number", |_| match command.has_more {
            true => format!("command {number}, and another waits"),
            false => format!("command {number}"),
        })?;
        self.varint("message", |id| match catalog.by_id(command.message) {
            Some(message) => format!("{id} ({})", message.name),
            None => id.to_string(),
        })?;
        self.after_topic(command.message, frame.node(), command.topic, catalog)
    }

    fn spelled_topic(&mut self, topic: &str) -> Option<()> {
        if !topic.is_empty() {
            self.text("topic", |topic| format!("{topic:?}"))?;
        }
        Some(())
    }
}
