//! From a device's publish or batch to the broker's admission.

use pith_access::Identity;
use pith_clock::steady_ms;
use pith_link::gateway::{Fault, Host as _};
use pith_plugin::{Limit, Origin, RateLimiter, Reason, Refusal, Reject};
use pith_wire::batch::Readings;
use pith_wire::{Code, Form, Frame, Publish};

use crate::host::Host;

/// The publish rate may be used this far ahead, as it may by single frames.
const BURST_US: u64 = 1_000_000;

#[derive(Default)]
pub(crate) struct Sender {
    rate_limiter: RateLimiter,
    /// Until when its batches have used up the publish rate.
    spent_until_us: u64,
    /// Who it is without a login, under the current policy: anonymous, or known by its key.
    pub identity: Option<Identity>,
}

impl Host {
    /// Admits the payloads of one frame, all of them or none.
    #[inline]
    pub fn offer<'a>(
        &mut self,
        frame: Frame,
        publish: Publish,
        payloads: impl Iterator<Item = &'a [u8]> + Clone,
        in_session: bool,
        expiry_s: Option<u32>,
    ) -> Code {
        let (node, is_sealed) = (frame.node(), frame.form() == Form::Sealed);
        if is_sealed && !self.context.state().is_writable() {
            let detail =
                "the store cannot be written, so a replay could not be told; is the disk full?";
            return self.refuse(frame, Refusal::new(Reason::Store, detail));
        }
        let id = self.id(node);
        let sender = self.senders.entry(node).or_default();
        if is_sealed && sender.identity.is_none() {
            sender.identity = self.policy.sealed(&id.to_string(), id);
        }
        let identity = if in_session {
            self.attached.get(&node).map(|it| &it.identity)
        } else {
            sender.identity.as_ref()
        };
        let Some(identity) = identity else {
            // Its login was revoked while another is being checked, which the repeat will meet.
            self.reject(Some(node), Fault::NoSession, Some(frame.as_bytes()));
            return Code::QUOTA;
        };
        let mut publishes = (0..).zip(payloads.clone()).map(|(at, payload)| {
            let origin = Origin::Device {
                network: id.network,
                node,
                seq: frame.seq().wrapping_add(at),
            };
            pith_plugin::Publish {
                message_id: publish.message,
                qos: publish.qos as u8,
                expiry_s,
                frame: Some(frame.as_bytes()),
                ..pith_plugin::Publish::new(origin, publish.topic, payload)
            }
        });
        let (publisher, rate_limiter) = (&mut self.publisher, &mut sender.rate_limiter);
        let admitted = match payloads.size_hint() {
            // A single reading is spared the vector.
            (_, Some(1)) => publishes
                .try_for_each(|only| publisher.admit(identity, rate_limiter, &only).map(drop)),
            _ => publisher.admit_all(identity, rate_limiter, &publishes.collect::<Vec<_>>()),
        };
        if let Err(refusal) = admitted {
            return Code(refusal.reason.code());
        }
        for payload in payloads {
            (self.savings).note_accepted(&self.context, id, Publish { payload, ..publish });
        }
        Code::SUCCESS
    }

    /// Admits a batch whole or not at all, and charges the publish rate for each of its readings.
    pub fn offer_batch(
        &mut self,
        frame: Frame,
        batch: Publish,
        readings: &Readings,
        in_session: bool,
    ) -> Code {
        let count = readings.iter().len();
        let (rate, now_us) = (self.context.limits().publish_rate, steady_ms() * 1000);
        let spent_until_us = self.senders.entry(frame.node()).or_default().spent_until_us;
        // A batch larger than the rate passes too, and is paid for afterwards.
        if spent_until_us >= now_us + BURST_US {
            return self.refuse(frame, Limit::PublishRate.refuse(rate));
        }
        let code = self.offer(frame, batch, readings.iter(), in_session, None);
        if !code.is_failure() {
            let cost_us = count as u64 * 1_000_000 / u64::from(rate.max(1));
            let sender = self.senders.entry(frame.node()).or_default();
            sender.spent_until_us = now_us.max(spent_until_us) + cost_us;
        }
        code
    }

    /// Frees what is kept of a node that has gone quiet, if it has its whole publish rate back.
    pub fn forget_sender(&mut self, node: u16, last_seen_ms: u64, now_ms: u64) {
        let is_rested = |sender: &Sender| {
            sender.spent_until_us.max(last_seen_ms * 1000 + BURST_US) <= now_ms * 1000
        };
        if self.senders.get(&node).is_some_and(is_rested) {
            self.senders.remove(&node);
            self.senders.shrink_to(4 * self.senders.len());
        }
    }

    fn refuse(&self, frame: Frame, refusal: Refusal) -> Code {
        let about = Reject {
            node: self.id(frame.node()).device(),
            frame: Some(frame.as_bytes()),
            ..Reject::default()
        };
        self.context.reject(&refusal, about);
        Code(refusal.reason.code())
    }
}
