//! Puts an admitted message into its batch, with the rows that it is for.

use std::sync::Arc;

use pith_filter::{Content, Format, Subject};
use pith_model::{MessageType, NodeId, Reading};
use prost::Message as _;

use crate::{
    Broker, Limits, NodeState, Origin, Publisher, Refusal, SessionKey,
    broker::Rules,
    entry,
    extras::{Address, Notes},
    message::Message,
    node_states,
    publisher::Batch,
    render, retained,
    table::{Matched, Table},
};

pub(crate) struct Router<'a> {
    pub broker: &'a Arc<Broker>,
    pub table: &'a Table,
    pub batch: &'a mut Batch,
    pub matched: &'a mut Matched,
}

impl Router<'_> {
    /// Retains, matches and renders a message. The table's lock makes the first two one step:
    /// a new subscription gets the message either as retained or live, and never misses it.
    /// Only `limits` can refuse it, and nothing has changed then.
    #[inline]
    pub fn publish(
        &mut self,
        message: &mut Message<'_>,
        decoded: Option<(&MessageType, &Reading)>,
        limits: Option<&Limits>,
    ) -> Result<(), Refusal> {
        let topics = &self.table.rules.topics;
        message.priority = topics.priority(message.topic);
        message.is_kept = topics.keeps(
            message.topic,
            decoded.is_some() || !message.extras.is_empty() && message.decoded().is_some(),
        );
        if message.retain {
            self.retain(message, limits)?;
        }
        self.find_rows(message, decoded, false);
        self.add(message, decoded);
        Ok(())
    }

    /// Matched as a stored message is, so that `changed` and `every` neither hold it back nor
    /// take note of it.
    pub fn retract(
        &mut self,
        message: &mut Message<'_>,
        decoded: Option<(&MessageType, &Reading)>,
    ) {
        message.priority = self.table.rules.topics.priority(message.topic);
        self.match_rows(message, &subject(message, decoded), false);
        // In a cluster, each gateway has yet to match it.
        if self.table.seats.is_none() {
            (message.payload, message.schema) = (&[], None);
        }
        self.add(message, None);
    }

    /// Only subscribers to notices hear of it, and they need its offset to pull it.
    pub fn announce(&mut self, message: &mut Message<'_>) {
        self.find_rows(
            &Message {
                payload: &[],
                ..*message
            },
            None,
            true,
        );
        self.add(message, None);
    }

    /// Logs a message that no subscription is to get.
    pub fn store(&mut self, message: &mut Message<'_>) {
        self.table.start_matching(self.matched);
        self.matched.needs_offset = true;
        self.add(message, None);
    }

    fn find_rows(
        &mut self,
        message: &Message<'_>,
        decoded: Option<(&MessageType, &Reading)>,
        notices_only: bool,
    ) {
        let mut subject = subject(message, decoded);
        // Most rows never get an announcement, so it must not use up their `changed` or `every`.
        if !notices_only {
            subject.arrived_at(self.batch.now().arrival_ms(message));
        }
        self.match_rows(message, &subject, notices_only);
    }

    #[inline]
    fn match_rows(&mut self, message: &Message<'_>, subject: &Subject<'_>, notices_only: bool) {
        let (broker, table, matched) = (self.broker, self.table, &mut *self.matched);
        match &table.seats {
            None => table.matches(broker, message, subject, notices_only, matched),
            Some(seats) => {
                table.start_matching(matched);
                seats.choose(
                    broker,
                    &table.rules.policy,
                    message,
                    subject,
                    notices_only,
                    matched,
                );
            }
        }
    }

    fn retain(&mut self, message: &Message<'_>, limits: Option<&Limits>) -> Result<(), Refusal> {
        let (topic, record) = (Arc::from(message.topic), retained::record_of(message));
        let mut retained = self.broker.retained.lock();
        if let (Some(record), Some(limits)) = (&record, limits) {
            retained.check_room(&topic, record.len(), limits)?;
        }
        if message.origin == Origin::Gateway {
            retained.replace(&topic, record);
        } else if self.table.seats.is_some() {
            // The mirror brings it back, in the order that all gateways see.
            self.batch.changes.push(retained::change_of(&topic, record));
        } else {
            (self.batch.retained).push(self.broker, &mut retained, topic, record);
        }
        Ok(())
    }

    #[inline]
    fn add(&mut self, message: &mut Message<'_>, decoded: Option<(&MessageType, &Reading)>) {
        let (batch, matched) = (&mut *self.batch, &*self.matched);
        message.is_kept |= matched.needs_offset || !matched.watches.is_empty();
        if self.table.seats.is_some() {
            batch.push(message, matched);
        } else if !matched.rows.is_empty() || message.qos > 0 || message.is_kept {
            batch.push(message, matched);
            batch.render(&self.table.rules, message, decoded, matched);
        }
    }
}

impl Batch {
    /// Adds the latest message in each format that its rows want.
    #[inline]
    pub fn render(
        &mut self,
        rules: &Rules,
        message: &Message<'_>,
        decoded: Option<(&MessageType, &Reading)>,
        matched: &Matched,
    ) {
        if let Some((kind, reading)) = decoded {
            for format in Format::ALL
                .into_iter()
                .filter(|&format| matched.formats[format as usize])
            {
                entry::add_rendering(&mut self.renderings, format, |out| {
                    render::write(format, &rules.catalog, message, kind, reading, out)
                });
            }
        }
        entry::end_renderings(&mut self.renderings);
    }
}

/// The message as filters see it.
#[inline]
pub(crate) fn subject<'a>(
    message: &Message<'a>,
    decoded: Option<(&'a MessageType, &'a Reading)>,
) -> Subject<'a> {
    let content = decoded.map_or(Content::Bytes(message.payload), |(kind, reading)| {
        Content::Reading(kind, reading)
    });
    let sender = decoded.and_then(|(kind, _)| crate::component(kind, message.properties));
    Subject::new(message.topic, message.node, content).sent_by(sender)
}

impl Publisher {
    /// Adds one of the gateway's own `$SYS` messages to the batch. An empty retained one clears.
    pub fn announce(&mut self, topic: &str, payload: &[u8], retain: bool) {
        let mut message = Message {
            retain,
            ..Message::own(topic, payload, self.batch.now().wall_ms)
        };
        let (table, matched) = (&self.broker.table.read(), &mut Matched::default());
        let mut router = Router {
            broker: &self.broker,
            table,
            batch: &mut self.batch,
            matched,
        };
        // Without limits there is no refusal.
        let _ = router.publish(&mut message, None, None);
    }

    /// The same for a device's retained state.
    pub fn announce_node(&mut self, node: NodeId, state: NodeState) {
        let (topic, json) = (node_states::topic_of(node), state.to_json());
        let (table, matched) = (&self.broker.table.read(), &mut Matched::default());
        let mut message = Message {
            retain: true,
            priority: table.rules.topics.priority(&topic),
            is_kept: table.rules.topics.keeps(&topic, false),
            ..Message::own(&topic, &json, self.batch.now().wall_ms)
        };
        self.broker.retained.lock().set_node(node, state, &message);
        let mut router = Router {
            broker: &self.broker,
            table,
            batch: &mut self.batch,
            matched,
        };
        router.find_rows(&message, None, false);
        router.add(&mut message, None);
    }

    /// Adds a message at QoS 1 for one session, if that subscribes to the topic.
    pub(crate) fn tell(
        &mut self,
        recipient: &SessionKey,
        topic: &str,
        payload: &[u8],
        properties: &[u8],
        expires_ms: Option<u64>,
    ) {
        let mut extras = Notes {
            is_directed: true,
            ..Notes::default()
        }
        .encode_to_vec();
        let mut sessions = Vec::new();
        if self.broker.cluster().is_some() {
            let recipient = recipient.to_stored();
            extras.extend(Address { recipient }.encode_to_vec());
        } else {
            sessions = self.broker.registry.recipients(recipient);
        }
        let mut message = Message {
            qos: 1,
            properties,
            expires_ms,
            extras: &extras,
            ..Message::own(topic, payload, self.batch.now().wall_ms)
        };
        let (table, matched) = (&self.broker.table.read(), &mut Matched::default());
        table.start_matching(matched);
        for session in sessions {
            session.personal_rows(topic, matched);
        }
        Router {
            broker: &self.broker,
            table,
            batch: &mut self.batch,
            matched,
        }
        .add(&mut message, None);
    }
}
