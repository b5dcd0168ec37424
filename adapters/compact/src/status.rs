//! Tells the broker of the nodes whose status has changed, at most once a second.

use pith_link::Millis;
use pith_link::gateway::Gateway;
use pith_plugin::NodeState;

use crate::host::Host;
use crate::peer::Peer;

const INTERVAL_MS: Millis = 1000;

#[derive(Default)]
pub(crate) struct Announcer {
    not_before: Millis,
}

impl Announcer {
    pub fn due_at(&self, gateway: &Gateway<Peer>) -> Option<Millis> {
        gateway.has_changes().then_some(self.not_before)
    }

    pub fn announce(&mut self, now: Millis, gateway: &mut Gateway<Peer>, host: &mut Host) {
        if self.due_at(gateway).is_none_or(|due| now < due) {
            return;
        }
        self.not_before = now + INTERVAL_MS;
        let wall_ms = pith_clock::wall_ms();
        gateway.take_changes(|node, status| {
            let state = NodeState {
                online: status.online,
                last_seen_ms: match status.last_seen {
                    0 => 0,
                    seen => wall_ms.saturating_sub(now - seen),
                },
                frames: status.frames,
                gaps: status.gaps,
                duplicates: status.duplicates,
                rejects: status.rejects,
            };
            host.publisher.announce_node(host.id(node), state);
            if !state.online {
                host.forget_sender(node, status.last_seen, now);
            }
        });
    }
}
