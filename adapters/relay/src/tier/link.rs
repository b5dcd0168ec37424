//! A connection between two gateways that have greeted each other.

use std::{convert::Infallible, io, num::NonZeroU16, sync::Arc, time::Duration};

use pith_access::Identity;
use tokio::sync::Notify;

use super::{
    Hub,
    codec::{Decoder, Encoder},
    core::{Health, Pulse, Role, Router},
    frame::Frame,
    host::{Gateway, Linked},
};
use crate::{Name, duty, status::Report, wire::Wire};

/// How often, in each heartbeat, the timers are looked at.
const LOOKS: u32 = 8;
/// Behind more than this a beat waits, and stands for more frames when it goes.
const BEAT_BEHIND_BYTES: usize = 64 << 10;

/// The router has the link for as long as this lives.
pub struct Link<'a> {
    hub: &'a Hub,
    peer: Name,
    identity: Option<Identity>,
    report: Arc<Report>,
    wake: Arc<Notify>,
}

impl<'a> Link<'a> {
    /// A child has an identity, and a parent none. A child that comes back takes over from its
    /// old connection, which may not be known to be dead yet.
    pub fn attach(
        hub: &'a Hub,
        peer: Name,
        identity: Option<Identity>,
        report: Arc<Report>,
    ) -> Result<Self, String> {
        let role = if identity.is_some() {
            Role::Child
        } else {
            Role::Parent
        };
        let mut router = hub.router.lock();
        let is_taken = router
            .role(&peer)
            .is_some_and(|old| [old, role].contains(&Role::Parent));
        if peer == hub.name || is_taken {
            return Err(format!(
                "the name {peer} is in use here; give each gateway its own, and link two only once"
            ));
        }
        let wake = Arc::<Notify>::default();
        let linked = Linked {
            wake: wake.clone(),
            identity: identity.clone(),
            report: report.clone(),
        };
        if let Some(old) = router.host.links.insert(peer.clone(), linked) {
            old.wake.notify_one();
        }
        router.link_up(&peer, role);
        report.update(|status| status.name = peer.to_string());
        report.up();
        Ok(Self {
            hub,
            peer,
            identity,
            report,
            wake,
        })
    }

    fn is_current(&self, router: &Router<Gateway>) -> bool {
        (router.host.links.get(&self.peer)).is_some_and(|link| Arc::ptr_eq(&link.wake, &self.wake))
    }

    pub async fn run(self, mut wire: Wire, heartbeat_s: NonZeroU16) -> io::Result<Infallible> {
        let heartbeat = Duration::from_secs(heartbeat_s.get().into());
        let mut pulse = Pulse::new(heartbeat.as_millis() as u64, self.hub.now_ms());
        let (mut encoder, mut decoder) = (Encoder::default(), Decoder::default());
        let mut looks = tokio::time::interval(heartbeat / LOOKS);
        loop {
            duty::check(&self.hub.context)?;
            self.read(&mut wire, &mut decoder, &mut pulse)?;
            self.write(&mut wire, &mut encoder, &mut pulse)?;
            tokio::select! {
                // What has come is read before its absence is judged.
                biased;
                turned = wire.turn() => turned?,
                _ = looks.tick() => self.judge(&pulse)?,
                () = self.wake.notified() => {}
            }
        }
    }

    fn with_router<T>(&self, act: impl FnOnce(&mut Router<Gateway>) -> T) -> io::Result<T> {
        let mut router = self.hub.router.lock();
        if !self.is_current(&router) {
            return Err(io::Error::other(
                "another connection has taken its name over",
            ));
        }
        Ok(act(&mut router))
    }

    fn read(&self, wire: &mut Wire, decoder: &mut Decoder, pulse: &mut Pulse) -> io::Result<()> {
        if self
            .identity
            .as_ref()
            .is_some_and(|child| !self.hub.context.policy().still_admits(child))
        {
            return Err(io::Error::other("its login no longer holds"));
        }
        pulse.heard(self.hub.ms_at(wire.last_read));
        while let Some(frame) = decoder.read(&mut wire.input)? {
            if let Frame::Beat(frames) = frame {
                pulse.read_beat(frames, self.hub.now_ms());
                continue;
            }
            pulse.read_frame();
            self.with_router(|router| router.receive(&self.peer, frame, self.hub.now_ms()))?
                .map_err(io::Error::other)?;
        }
        Ok(())
    }

    fn write(&self, wire: &mut Wire, encoder: &mut Encoder, pulse: &mut Pulse) -> io::Result<()> {
        if wire.output.len() < BEAT_BEHIND_BYTES
            && let Some(frames) = pulse.beat(self.hub.now_ms())
        {
            encoder.write(&Frame::Beat(frames), &mut wire.output);
        }
        while wire.room() > 0
            && let room @ 1.. = pulse.room()
            && let Some(frame) =
                self.with_router(|router| router.next_frame(&self.peer, room, self.hub.now_ms()))?
        {
            let before = wire.output.len();
            encoder.write(&frame, &mut wire.output);
            pulse.sent(wire.output.len() - before, self.hub.now_ms());
        }
        Ok(())
    }

    fn judge(&self, pulse: &Pulse) -> io::Result<()> {
        let health = pulse.health(self.hub.now_ms());
        self.report.set_late(health != Health::Well);
        match health {
            Health::Dead => Err(io::Error::other("three heartbeats were missed")),
            _ => Ok(()),
        }
    }
}

impl Drop for Link<'_> {
    fn drop(&mut self) {
        let mut router = self.hub.router.lock();
        if self.is_current(&router) {
            router.host.links.remove(&self.peer);
            router.link_down(&self.peer);
        }
        self.report.update(|status| status.backlog = 0);
    }
}
