//! Cuts a delivery into fragments that fit a link whose size limit varies, as that of posts does.
//! The limit is not known when the delivery is queued, so this happens just before it is sent.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;

use pith_wire::long::{self, Head, Shape};
use pith_wire::{Body, Frame, Publish, QoS};

use super::Session;
use crate::extras::Extras;
use crate::gateway::Peer;
use crate::gateway::bodies::Outgoing;
use crate::long::Sender;
use crate::outbox::role_of;
use crate::queue::{Entry, Role, State};

impl<P: Peer> Session<P> {
    /// Makes the first delivery a long message, or gives it smaller fragments, if it would not fit
    /// frames of `largest` bytes. A later one waits until it is the first.
    pub fn refit(&mut self, largest: usize) -> Option<()> {
        let first = (self.outbox.queue.first()).filter(|it| it.role != Role::PubComp)?;
        let extras = self.outbox.extras(first);
        let shape_of = |len| self.outbox.shape_within(len, largest).ok();
        let body = match extras.long {
            Some(old) => {
                let outgoing = self.outgoing.as_ref()?;
                // The device may have passed a whole body on, and would do so again under a new head.
                let is_whole = outgoing.sender.held_bytes() == old.size();
                let fits = shape_of(old.size())?.fragment_size() >= old.fragment_size();
                Some((!is_whole && !fits).then(|| outgoing.body.clone())?)
            }
            None if first.state == State::New && self.outbox.sent_len(first) > largest => None,
            None => return None,
        };
        let frame = self.outbox.queue.frame(first).to_vec();
        let Body::Publish(publish) = Frame::parse(&frame).ok()?.packet().ok()?.body else {
            return None;
        };
        let body = body.unwrap_or_else(|| Arc::new(publish.payload.to_vec()));
        let (shape, digest) = (shape_of(body.len())?, long::digest(&body));
        let topic = (publish.topic.strip_prefix(long::TOPIC)).unwrap_or(publish.topic);
        let payload = &mut [0; Head::MAX_LEN];
        let head = Body::Publish(Publish {
            message: publish.message,
            qos: publish.qos.max(QoS::AtLeastOnce),
            topic: &[long::TOPIC, topic].concat(),
            payload: Head { shape, digest }.emit(payload),
        });
        let head_len = self
            .outbox
            .codec
            .bound(&self.outbox.packet(0, head), 0)
            .ok()?;
        (head_len <= largest).then_some(())?;
        self.replace_first(first, head, shape)?;
        let sender = Sender::new(first.seq, shape, None);
        self.outgoing = Some(Box::new(Outgoing { sender, body }));
        Some(())
    }

    /// The queue only grows at its end, so the entries behind the first are queued again.
    fn replace_first(&mut self, first: Entry, head: Body, shape: Shape) -> Option<()> {
        let outbox = &mut self.outbox;
        let extras = Extras {
            long: Some(shape),
            ..outbox.extras(first)
        };
        let copy = |entry| {
            (
                entry,
                outbox.extras(entry),
                outbox.queue.frame(entry).to_vec(),
            )
        };
        let rest: Vec<_> = outbox.queue.iter().skip(1).map(copy).collect();
        while let Some(entry) = outbox.queue.first() {
            outbox.discard(entry);
        }
        outbox
            .queue
            .grow_for(head.frame_len() + extras.cost(), usize::MAX);
        let pushed = outbox.push_numbered(first.seq, role_of(&head), head, extras);
        for (old, extras, frame) in rest {
            outbox
                .queue
                .grow_for(frame.len() + extras.cost(), usize::MAX);
            let entry = outbox.push_encoded(old.seq, old.role, extras, &frame);
            outbox.queue.set(entry, old.role, old.state);
        }
        pushed.ok().map(drop)
    }
}
