//! The bodies of an unsealed WAKE and COMMAND.

use pith_model::Catalog;
use pith_wire::wake::{Command, Wake};
use pith_wire::{Frame, Kind, Publish};

use super::{Walk, describe};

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
