//! A session's part in the outcome of a message whose publisher asked for one.

use std::sync::Arc;

use pith_access::Identity;
use pith_model::Catalog;
use pith_store::RowId;

use super::{SessionKey, Shared};
use crate::{
    Broker, Origin,
    broker::Rules,
    extras::Notes,
    message::Message,
    outcomes::{self, Role, Tracking, Verdict},
};

impl Shared {
    /// `None` if nobody waits for the message's outcome, or this session only observes it.
    #[inline]
    pub(super) fn tracking(
        &self,
        catalog: &Catalog,
        who: &Identity,
        notes: Notes,
    ) -> Option<Tracking> {
        let tracker = notes.tracker?;
        let is_link = matches!(self.key, SessionKey::Service(_));
        // Links keep a backlog. The gateway's observers, such as the console, keep none.
        if is_link && !self.durable {
            return None;
        }
        let role = outcomes::role_of(catalog, who, is_link, notes)?;
        Some(Tracking { tracker, role })
    }

    #[inline]
    pub(super) fn confirm(
        &self,
        broker: &Arc<Broker>,
        tracking: Option<Tracking>,
        verdict: Verdict,
    ) {
        if let Some(tracking) = tracking {
            broker.confirm(tracking, self.id, verdict);
        }
    }

    /// The session's role and highest QoS for a tracked message that matched `row`, if it counts.
    pub(crate) fn will_get(
        &self,
        broker: &Broker,
        rules: &Rules,
        row: RowId,
        message: &Message<'_>,
    ) -> Option<(Role, u8)> {
        let state = self.state.lock();
        let who = &state.identity;
        let is_own = message.origin == Origin::Client(&who.client);
        let wanting = (state.subscriptions.of_row(row)).filter(|held| !(held.no_local && is_own));
        let qos = wanting.map(|held| held.qos.min(message.qos)).max()?;
        let Tracking { role, .. } = self.tracking(&rules.catalog, who, message.notes())?;
        (broker.may_see(&rules.policy, who, message)).then_some((role, qos))
    }
}
