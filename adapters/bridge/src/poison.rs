//! Finds a poison message: one that makes the other broker end the connection, which is the only
//! way to refuse a message in MQTT 3.1.1. The outward half of a bridge asks it, and it does no I/O.
//!
//! A link also breaks for other reasons, so it takes several connections to be sure. A message that
//! was unanswered when two connections in a row ended is a suspect, and is sent alone. It is poison
//! if it ends two more. A message that resembles a poison one goes alone at once, and has one try.

use foldhash::{HashMap, HashSet};

/// How many connections a suspect must end on its own to count as poison.
const STRIKES: u32 = 2;
/// After so many poison messages on a topic, others on it that are no smaller are not even sent.
const POISON_PER_TOPIC: u32 = 3;
const MAX_TOPICS: usize = 1024;

/// A PUBLISH, as far as a broker's limits may depend on it.
#[derive(Clone, Copy)]
pub struct Sent<'a> {
    pub id: u16,
    pub topic: &'a str,
    pub bytes: usize,
    pub qos: u8,
}

/// What is known of QoS 2 at a broker that cannot announce its highest QoS.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Qos2 {
    #[default]
    Unknown,
    Taken,
    /// A message has ended connections at QoS 2, and is being tried at QoS 1.
    Doubted,
    Refused,
}

#[derive(Default)]
pub struct Suspects {
    pub qos_2: Qos2,
    /// What was unanswered when the last connection ended.
    unanswered: HashSet<u16>,
    /// The suspects, each with how many connections it has ended while it went alone.
    strikes: HashMap<u16, u32>,
    /// For each topic with poison messages, their number and the smallest size.
    topics: HashMap<String, (u32, usize)>,
    least_poison_bytes: Option<usize>,
}

impl Suspects {
    pub fn is_empty(&self) -> bool {
        self.strikes.is_empty() && self.unanswered.is_empty()
    }

    pub fn must_go_alone(&self, sent: Sent<'_>) -> bool {
        self.strikes.contains_key(&sent.id) || self.resembles_poison(sent)
    }

    pub fn is_hopeless(&self, sent: Sent<'_>) -> bool {
        (self.topics.get(sent.topic))
            .is_some_and(|&(count, bytes)| count >= POISON_PER_TOPIC && sent.bytes >= bytes)
    }

    fn resembles_poison(&self, sent: Sent<'_>) -> bool {
        self.topics.contains_key(sent.topic)
            || (self.least_poison_bytes).is_some_and(|bytes| sent.bytes >= bytes)
    }

    /// The broker has answered a message, so that one does not end connections.
    pub fn note_answered(&mut self, sent: Sent<'_>) {
        let was_suspect = self.strikes.remove(&sent.id).is_some();
        self.unanswered.remove(&sent.id);
        self.topics.remove(sent.topic);
        (self.least_poison_bytes).take_if(|bytes| sent.bytes >= *bytes);
        self.qos_2 = match (self.qos_2, sent.qos) {
            (_, 2) => Qos2::Taken,
            (Qos2::Doubted, _) if was_suspect => Qos2::Refused,
            (known, _) => known,
        };
    }

    /// A connection has ended with these messages unanswered, none of them alone.
    pub fn note_unanswered(&mut self, ids: HashSet<u16>) {
        self.strikes.retain(|id, _| ids.contains(id));
        for &id in ids.intersection(&self.unanswered) {
            self.strikes.entry(id).or_insert(0);
        }
        self.unanswered = ids;
    }

    /// A connection has ended while this message went alone. Returns whether it is poison.
    pub fn strike(&mut self, sent: Sent<'_>) -> bool {
        let resembles = self.resembles_poison(sent);
        let strikes = self.strikes.entry(sent.id).or_insert(0);
        *strikes += 1;
        if *strikes < STRIKES && !resembles {
            return false;
        }
        if sent.qos == 2 && self.qos_2 == Qos2::Unknown {
            self.qos_2 = Qos2::Doubted;
            return false;
        }
        if self.qos_2 == Qos2::Doubted {
            self.qos_2 = Qos2::Unknown;
        }
        self.strikes.remove(&sent.id);
        self.unanswered.remove(&sent.id);
        let least = self.least_poison_bytes.get_or_insert(sent.bytes);
        *least = sent.bytes.min(*least);
        if self.topics.len() >= MAX_TOPICS {
            self.topics.clear();
        }
        let (count, bytes) = (self.topics.entry(sent.topic.into())).or_insert((0, usize::MAX));
        (*count, *bytes) = (*count + 1, sent.bytes.min(*bytes));
        true
    }

    /// The broker may have been set up anew, so every topic gets another chance.
    pub fn forget_topics(&mut self) {
        self.topics.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sent(id: u16, topic: &str, bytes: usize) -> Sent<'_> {
        let qos = 1;
        Sent {
            id,
            topic,
            bytes,
            qos,
        }
    }

    #[test]
    fn a_link_that_breaks_now_and_then_slows_no_message() {
        let mut suspects = Suspects::default();
        for id in 1..100 {
            suspects.note_unanswered([id].into_iter().collect());
            assert!(!suspects.must_go_alone(sent(id, "t", 10)));
            suspects.note_answered(sent(id, "t", 10));
        }
    }

    #[test]
    fn a_poison_message_speeds_up_finding_the_next_until_a_like_one_is_taken() {
        let (mut suspects, large) = (Suspects::default(), sent(1, "t", 900));
        (0..2).for_each(|_| suspects.note_unanswered([1].into_iter().collect()));
        assert!(suspects.must_go_alone(large));
        assert!(!suspects.strike(large) && suspects.strike(large));
        assert!(!suspects.must_go_alone(sent(2, "u", 10)));
        assert!((2..4).all(|id| suspects.strike(sent(id, "t", 900))));
        assert!(suspects.is_hopeless(sent(4, "t", 900)) && !suspects.is_hopeless(sent(4, "t", 9)));
        suspects.note_answered(sent(4, "t", 900));
        assert!(!suspects.must_go_alone(sent(5, "t", 900)));
    }
}
