//! Publishes the nodes' changed states on `$SYS/pith/nodes`. The dispatcher calls it every round,
//! but it publishes at most once a second, since a state changes with every frame.

use pith_link::Millis;
use pith_link::gateway::Gateway;
use pith_model::NodeId;
use pith_plugin::NodeState;

use crate::admit::Admission;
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

    pub fn announce(
        &mut self,
        now: Millis,
        gateway: &mut Gateway<Peer>,
        network: u16,
        admission: &mut Admission,
    ) {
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
            admission
                .publisher
                .announce_node(NodeId::new(network, node), state);
            if !state.online {
                admission.forget_sender(node);
            }
        });
    }
}
