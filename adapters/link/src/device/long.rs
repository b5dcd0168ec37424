//! A device's long messages: one body on its way in each direction.

use pith_wire::long::{Head, Signal};
use pith_wire::{Code, Frame, Publish, QoS};

use super::{Device, Event, Long, Phase, Platform};
use crate::link::Transmission;
use crate::long::{Heard, Offered, Reassembly, Sender};
use crate::{Millis, Record, SendError, earliest};

#[derive(Debug)]
pub(super) struct Transfers<B> {
    settings: Long<B>,
    /// The transfer, and when it last advanced.
    outgoing: Option<(Sender, Millis)>,
    incoming: Option<Reassembly>,
}

impl<B> Transfers<B> {
    fn gives_up_at(&self) -> Option<Millis> {
        Some(self.outgoing.as_ref()?.1 + Millis::from(self.settings.patience_ms?))
    }

    pub fn poll_timeout(&self) -> Option<Millis> {
        earliest([self.outgoing.as_ref()?.0.poll_timeout(), self.gives_up_at()])
    }
}

impl<B, R, P> Device<'_, B, R, P>
where
    B: AsRef<[u8]> + AsMut<[u8]>,
    R: AsMut<[Record]>,
    P: Platform,
{
    /// Announces long messages, which [`publish`](Self::publish) then uses where they are due. To
    /// send them the platform needs [`store_publish`](Platform::store_publish) and
    /// [`read_body`](Platform::read_body). Call it before all else.
    pub fn with_long_messages(mut self, settings: Long<B>) -> Result<Self, SendError> {
        self.config.session.ok_or(SendError::NoSession)?;
        self.long = Some(Transfers {
            settings,
            outgoing: None,
            incoming: None,
        });
        Ok(self)
    }

    /// Adds a NAK that is due, or fills an empty transmission with a fragment.
    pub(super) fn transmit_long(&mut self, now: Millis, out: &mut Transmission) {
        let (Some(long), outbox) = (&mut self.long, &mut self.outbox) else {
            return;
        };
        let timing = &self.config.timing;
        if let Some(seq) = outbox.head_sent.take()
            && let Some(shape) = outbox.find(seq).and_then(|head| outbox.extras(head).long)
        {
            long.outgoing.take_if(|(sender, _)| sender.seq != seq);
            let start = || (Sender::new(seq, shape, long.settings.rate_bps), now);
            (long.outgoing.get_or_insert_with(start).0).head_sent(now, timing);
        }
        long.outgoing.take_if(|(it, _)| it.head(outbox).is_none());
        if self.phase != Phase::Open {
            return;
        }
        if let Some(incoming) = &mut long.incoming {
            let buffer = long.settings.buffer.as_ref();
            incoming.transmit(self.config.node, buffer, &mut outbox.codec, out);
        }
        if let Some((sender, _)) = long.outgoing.as_mut().filter(|_| out.len() == 0) {
            let seq = sender.seq;
            sender.transmit(now, timing, outbox, out, |offset, data| {
                self.platform.read_body(seq, offset, data)
            });
        }
    }

    pub(super) fn handle_long_timeout(&mut self, now: Millis, on_event: &mut impl FnMut(Event)) {
        let Some(long) = &mut self.long else {
            return;
        };
        if long.gives_up_at().is_some_and(|at| at <= now) {
            self.give_up(now, on_event);
        } else if let Some((sender, _)) = &mut long.outgoing {
            sender.handle_timeout(now, &mut self.outbox);
        }
    }

    pub(super) fn handle_signal(
        &mut self,
        now: Millis,
        seq: u16,
        signal: Signal,
        on_event: &mut impl FnMut(Event),
    ) {
        let Some(long) = &mut self.long else {
            return;
        };
        match (signal, &mut long.incoming, &mut long.outgoing) {
            (Signal::Fragment { tag, index, data }, Some(incoming), _) if incoming.seq == seq => {
                incoming.take(now, long.settings.buffer.as_mut(), tag, index, data);
            }
            (Signal::Cancel, incoming, _) => drop(incoming.take_if(|it| it.seq == seq)),
            (Signal::Nak(nak), _, Some((sender, advanced_at))) if sender.seq == seq => {
                match sender.handle_nak(now, &self.config.timing, &mut self.outbox, nak) {
                    Heard::Progress => {
                        *advanced_at = now;
                        let bytes = sender.held_bytes();
                        on_event(Event::Progress { seq, bytes });
                    }
                    Heard::Hopeless => self.give_up(now, on_event),
                    Heard::Nothing => {}
                }
            }
            _ => {}
        }
    }

    /// Takes in a head, whose topic is already without its prefix.
    pub(super) fn handle_head(
        &mut self,
        now: Millis,
        frame: Frame,
        publish: Publish,
        on_event: &mut impl FnMut(Event),
    ) {
        if self.seen.is_copy(now, frame) {
            return self.acknowledge(frame, publish.qos, Code::SUCCESS);
        }
        let Some(mut long) = self.long.take() else {
            return self.acknowledge(frame, publish.qos, Code::TOO_LARGE);
        };
        match self.commit(now, &mut long, frame, publish) {
            Ok(Some(payload)) => {
                if self.handle_publish(now, frame, Publish { payload, ..publish }, on_event) {
                    long.incoming = None;
                }
            }
            Ok(None) => {}
            Err(code) => self.acknowledge(frame, publish.qos, code),
        }
        self.long = Some(long);
    }

    /// A gateway that has not announced long messages is sent none.
    pub(super) fn cancel_all_long(&mut self, now: Millis, on_event: &mut impl FnMut(Event)) {
        while let Some(head) = self.outbox.first_long() {
            self.cancel(now, head, on_event);
        }
    }

    fn commit<'l>(
        &self,
        now: Millis,
        long: &'l mut Transfers<B>,
        frame: Frame,
        publish: Publish,
    ) -> Result<Option<&'l [u8]>, Code> {
        let head = (Head::parse(publish.payload).ok())
            .filter(|_| publish.qos != QoS::AtMostOnce)
            .ok_or(Code::PAYLOAD_INVALID)?;
        let buffer = long.settings.buffer.as_mut();
        if Reassembly::needs(head.shape) > buffer.len() {
            return Err(Code::TOO_LARGE);
        }
        match (long.incoming.as_ref()).map(|it| it.compare(now, &self.config.timing, frame, head)) {
            Some(Offered::Late) => return Ok(None),
            Some(Offered::Same) => {}
            Some(Offered::Other) | None => long.incoming = None,
        }
        (long.incoming)
            .get_or_insert_with(|| Reassembly::new(now, frame, head, buffer))
            .commit(now, buffer)
    }

    fn give_up(&mut self, now: Millis, on_event: &mut impl FnMut(Event)) {
        let outgoing = self.long.as_mut().and_then(|long| long.outgoing.take());
        if let Some(head) = outgoing.and_then(|(sender, _)| sender.head(&self.outbox)) {
            self.cancel(now, head, on_event);
        }
    }
}
