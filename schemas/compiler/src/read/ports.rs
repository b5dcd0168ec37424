//! A message's `port`, which must name it alone among the messages of its set and direction.

use std::collections::HashMap;

use pith_model::{Direction, MessageType, Signature};

use super::table::Entry;

/// One for each value of a type byte. Each is compared with all the others.
const MAX_MESSAGES_ON_A_PORT: usize = 256;

struct Claim {
    direction: Option<Direction>,
    signature: Signature,
    /// Names the message and its place.
    owner: String,
}

/// The claims so far, by set and port.
#[derive(Default)]
pub(super) struct Ports(HashMap<(String, u8), Vec<Claim>>);

impl Ports {
    pub fn claim(&mut self, message: &MessageType, port: u8, entry: Entry<'_>) {
        let claims = self.0.entry((message.set.clone(), port)).or_default();
        let (direction, signature) = (message.direction, Signature::of(message));
        let mut rivals = claims
            .iter()
            .filter(|other| direction.zip(other.direction).is_none_or(|(a, b)| a == b));
        if rivals.clone().count() >= MAX_MESSAGES_ON_A_PORT {
            let rule = format!("which {MAX_MESSAGES_ON_A_PORT} messages have, the limit");
            entry.refuse::<()>(&rule, "use another port");
        } else if let Some(other) = rivals.find(|it| !signature.excludes(&it.signature)) {
            entry.refuse::<()>(
                &format!("which is already used by {}", other.owner),
                "give each message of a set its own port in each direction, or tell them apart by \
                 `const` fields that differ at the same fixed place",
            );
        } else {
            claims.push(Claim {
                direction,
                signature,
                owner: format!("message `{}` at {}", message.name, entry.place()),
            });
        }
    }
}
