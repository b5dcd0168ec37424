//! Looks in the mailbox of a device that wakes. The mailbox is the node's session in the broker,
//! which a task holds only for as long as this takes. `pith_link` decides what is sent.

use std::future::poll_fn;
use std::task::{self, Waker};
use std::time::Duration;

use pith_access::Identity;
use pith_link::gateway::{Choice, Collected, Collection, Picker};
use pith_model::{Catalog, Direction, NodeId};
use pith_plugin::{
    Answer, Context, Delivery, NEVER_EXPIRES, Open, Origin, Outbox, Reason, Refusal, Reject,
    Session, SessionKey, Subscribe, Taken,
};
use pith_wire::{Publish, QoS};

/// After this the device is told to ask again, so that it need not listen while a cluster waits
/// for the leases of a dead gateway.
const COLLECTION_TIME: Duration = Duration::from_secs(5);

pub(crate) async fn collect(
    context: &Context,
    node: NodeId,
    identity: Identity,
    collection: Collection,
) -> Collected {
    let work = look(context, node, identity, collection);
    let collected = tokio::time::timeout(COLLECTION_TIME, work).await;
    collected.ok().flatten().unwrap_or(Collected::Failed)
}

async fn look(
    context: &Context,
    id: NodeId,
    identity: Identity,
    collection: Collection,
) -> Option<Collected> {
    // In a cluster, a command that another gateway has acknowledged may not have come here yet.
    context.log().catch_up().await.ok()?;
    let NodeId { network, node } = id;
    let open = Open {
        key: SessionKey::Node { network, node },
        identity: identity.clone(),
        clean_start: false,
        expiry_s: NEVER_EXPIRES,
        will: None,
    };
    let about = Reject {
        node: Some(id),
        ..Reject::default()
    };
    let opened = context.sessions().open(open).await;
    let (session, _) = (opened.inspect_err(|refusal| context.reject(refusal, about))).ok()?;
    let catalog = context.catalog();
    if subscribe(context, &catalog, &session, id, &identity) {
        session.save().await.ok()?;
    }
    let mut outbox = Mailbox {
        picker: Picker::new(collection, session.marked()),
        catalog: &catalog,
        id,
        released: Vec::new(),
        too_large: Vec::new(),
        has_stopped: false,
    };
    drain(&session, &mut outbox).await?;
    for (topic, bytes) in &outbox.too_large {
        let detail = format!("a command of {bytes} bytes is too large for the device's link");
        let topic = Some(&**topic);
        context.reject(
            &Refusal::new(Reason::TooLarge, detail),
            Reject { topic, ..about },
        );
    }
    let decision = outbox.picker.decide();
    for &delivery in &outbox.released {
        session.answer(delivery, Answer::Completed);
    }
    // The device's receipt stands for all the steps of either QoS.
    let steps = match decision.answered {
        Some((_, true)) => &[Answer::Refused][..],
        _ => &[Answer::Acknowledged, Answer::Received, Answer::Completed],
    };
    if let Some((delivery, _)) = decision.answered {
        for &step in steps {
            session.answer(delivery, step);
        }
    }
    if let Some((delivery, mark)) = decision.marked {
        session.mark(delivery, mark);
    }
    if decision.answered.is_some() || decision.marked.is_some() {
        session.save().await.ok()?;
    }
    Some(decision.collected)
}

/// Shows the outbox all that waits, until it stops. `None` if the session is taken over meanwhile.
async fn drain(session: &Session, outbox: &mut Mailbox<'_>) -> Option<()> {
    while session.disconnect_reason().is_none() {
        session.drain(outbox);
        // In this order, so that a read which ends between the two is not missed.
        let is_complete = !session.is_reading()
            && (session.poll_ready(&task::Context::from_waker(Waker::noop()))).is_pending();
        if outbox.has_stopped || is_complete {
            return Some(());
        }
        tokio::task::yield_now().await;
        poll_fn(|cx| session.poll_ready(cx)).await;
    }
    None
}

/// Subscribes to the node's own topic of each message that can go down to it. Returns whether any
/// was new. A subscription that the device has made itself, such as one with `$latest/`, stands.
fn subscribe(
    context: &Context,
    catalog: &Catalog,
    session: &Session,
    node: NodeId,
    identity: &Identity,
) -> bool {
    let (policy, held) = (context.policy(), session.filters());
    let held: Vec<_> = (held.iter())
        .filter_map(|filter| match filter.starts_with('$') {
            true => Some(
                context
                    .rules()
                    .select(identity, filter, None)
                    .ok()?
                    .0
                    .topic_filter,
            ),
            false => Some(filter.to_string()),
        })
        .collect();
    let (mut topic, mut is_new) = (String::new(), false);
    for message in catalog.messages() {
        if message.direction == Some(Direction::Up) || !message.topic.has_node() {
            continue;
        }
        topic.clear();
        catalog.write_topic(message, node, &mut topic);
        let is_held = (held.iter()).any(|filter| pith_filter::topic::matches(filter, &topic));
        if !is_held && policy.may_receive(identity, &topic) {
            let request = Subscribe {
                filter: &topic,
                qos: QoS::AtLeastOnce as u8,
                ..Subscribe::default()
            };
            is_new |= session.subscribe(&request).is_ok();
        }
    }
    is_new
}

struct Mailbox<'a> {
    picker: Picker,
    catalog: &'a Catalog,
    id: NodeId,
    /// QoS 2 deliveries of an earlier connection, which lacked only their PUBCOMP.
    released: Vec<u16>,
    /// The topic and size of each command that the link can never carry.
    too_large: Vec<(String, usize)>,
    has_stopped: bool,
}

impl Outbox for Mailbox<'_> {
    fn publish(&mut self, delivery: &Delivery<'_>) -> Taken {
        // A message without a direction has one topic for both ways.
        if matches!(delivery.origin, Origin::Device { network, node, .. } if NodeId { network, node } == self.id)
        {
            return Taken::Declined;
        }
        let kind = self.catalog.by_id(delivery.message_id);
        let is_own = |kind: &_| self.catalog.is_own_topic(kind, self.id, delivery.topic);
        let topic = match kind.is_some_and(|kind| is_own(kind)) {
            true => String::new(),
            false => [delivery.prefix, delivery.topic].concat(),
        };
        let publish = Publish {
            message: delivery.message_id,
            qos: QoS::new(delivery.qos).unwrap_or(QoS::ExactlyOnce),
            topic: &topic,
            payload: delivery.payload,
        };
        match self.picker.offer(delivery.id, delivery.is_repeat, publish) {
            Choice::Keep => Taken::Sent(delivery.id),
            Choice::TooLarge => {
                let too_large = (delivery.topic.to_owned(), delivery.payload.len());
                self.too_large.push(too_large);
                Taken::TooLarge
            }
            Choice::Stop => {
                self.has_stopped = true;
                Taken::Later
            }
        }
    }

    fn release(&mut self, id: u16) -> bool {
        self.released.push(id);
        true
    }
}
