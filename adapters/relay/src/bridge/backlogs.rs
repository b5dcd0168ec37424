//! Which stored backlog each configured bridge takes up.
//!
//! A backlog keeps the name that it was made under, and the store notes the bridge that had it
//! last. So a bridge keeps its backlog if either its name or its address stays the same.

use std::collections::BTreeMap;

use pith_plugin::{Change, Context, Key, Space};
use serde::{Deserialize, Serialize};

use super::{OWNER, config::Bridge};
use crate::{Error, Name, aside, duty, lanes, stored};

const NOTES: &str = "$backlog/";

/// What the store says of a backlog.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Note {
    name: Name,
    /// Unknown for a backlog from a release that noted none.
    address: Option<String>,
    first_name: Name,
}

pub struct Backlog {
    /// Starts the names of its sessions and keys.
    pub owner: String,
    /// The default client id is made of this, so that the other broker's session is kept too.
    pub first_name: Name,
}

pub struct Backlogs {
    /// One for each bridge, in their order.
    pub taken: Vec<Backlog>,
    /// By owner, the backlogs that no bridge takes up.
    left: BTreeMap<String, Note>,
    changes: Vec<Change>,
}

/// Whether a bridge is the one that a note speaks of.
type Test = fn(&Bridge, &Note) -> bool;

fn has_name(bridge: &Bridge, note: &Note) -> bool {
    note.name == bridge.name
}

fn has_address(bridge: &Bridge, note: &Note) -> bool {
    (note.address.as_ref()).is_some_and(|address| address.eq_ignore_ascii_case(&bridge.address))
}

/// In the order in which they are tried, each with whether a match must be the only one.
const TESTS: [(Test, bool); 4] = [
    (
        |it, note| has_name(it, note) && has_address(it, note),
        false,
    ),
    (
        |it, note| it.renamed_from.as_deref() == Some(&*note.name),
        false,
    ),
    (
        |it, note| it.renamed_from.is_none() && has_address(it, note),
        true,
    ),
    (has_name, false),
];

impl Backlogs {
    /// Changes nothing. Fails if a new bridge may be an old one under a new name and address.
    pub async fn find(context: &Context, bridges: &[Bridge], lapse_s: u32) -> Result<Self, Error> {
        let known = read_notes(context).await?;
        let mut left = known.clone();
        let mut found: Vec<Option<(String, Note)>> = vec![None; bridges.len()];
        for (test, must_be_alone) in TESTS {
            for (place, bridge) in bridges.iter().enumerate() {
                let mut notes = left.iter().filter(|(_, note)| test(bridge, note));
                let Some((owner, note)) = notes.next().filter(|_| found[place].is_none()) else {
                    continue;
                };
                let others = bridges.iter().zip(&found);
                let rivals = others.filter(|(other, found)| found.is_none() && test(other, note));
                if !must_be_alone || rivals.count() == 1 && notes.next().is_none() {
                    found[place] = left.remove_entry(&owner.clone());
                }
            }
        }
        let (mut taken, mut changes) = (Vec::new(), Vec::new());
        for (bridge, found) in bridges.iter().zip(found) {
            if found.is_none() && bridge.renamed_from.as_deref() != Some("") {
                refuse_if_any_waits(context, bridge, &left, lapse_s).await?;
            }
            let (owner, old) = found.unzip();
            let mut owner = owner.unwrap_or_else(|| format!("{OWNER}{}", bridge.name));
            // No name holds a `~`, so this one is free even if a renamed bridge has the plain one.
            while old.is_none() && known.contains_key(&owner) {
                owner.push('~');
            }
            if let Some(old) = old.as_ref().filter(|old| old.name != bridge.name) {
                let (name, was) = (&*bridge.name, &*old.name);
                tracing::info!(name, was, "a renamed bridge keeps its backlog");
            }
            let note = Note {
                name: bridge.name.clone(),
                address: Some(bridge.address.clone()),
                first_name: (old.as_ref().map_or(&bridge.name, |old| &old.first_name)).clone(),
            };
            if old.as_ref() != Some(&note) {
                let value = serde_json::to_vec(&note).unwrap_or_default();
                changes.push(Change::Put(note_key(&owner), value.into()));
            }
            let first_name = note.first_name;
            taken.push(Backlog { owner, first_name });
        }
        Ok(Self {
            taken,
            left,
            changes,
        })
    }

    /// Notes who has each backlog. A gateway starts on a full disk too, and notes it next time.
    pub async fn save(&self, context: &Context) {
        if let Err(error) = stored::write(context, self.changes.clone()).await {
            tracing::warn!(%error, "the bridges' names and addresses cannot be stored");
        }
    }

    /// Keeps the backlogs of removed bridges for `lapse_s`, and clears away the empty ones.
    pub async fn park_the_rest(self, context: &Context, lapse_s: u32) -> Result<(), Error> {
        for (owner, note) in self.left {
            let prefix = aside::prefix(&owner);
            let keys = stored::scan(context, &prefix).await?.into_keys();
            let set_aside = aside::count(keys.len());
            if lanes::park(context, &owner, &note.name, set_aside, lapse_s).await? {
                continue;
            }
            let keys = keys.map(|rest| Space::Relay.key([prefix.as_bytes(), &rest].concat()));
            let keys = keys.chain([note_key(&owner), Space::Relay.key(owner)]);
            let is_cleared = stored::write(context, keys.map(Change::Delete).collect()).await;
            if is_cleared.is_ok() && set_aside > 0 {
                let (name, messages) = (&*note.name, set_aside);
                tracing::warn!(name, messages, "what a removed bridge set aside is dropped");
                pith_plugin::Dropped::SessionEnded.count(set_aside);
            }
        }
        Ok(())
    }
}

fn note_key(owner: &str) -> Key {
    Space::Relay.key(format!("{NOTES}{owner}"))
}

async fn read_notes(context: &Context) -> Result<BTreeMap<String, Note>, Error> {
    let mut notes = BTreeMap::new();
    for owner in lanes::owners(context, OWNER) {
        if let Ok(name) = Name::new(owner[OWNER.len()..].trim_end_matches('~')) {
            let note = Note {
                first_name: name.clone(),
                name,
                address: None,
            };
            notes.insert(owner, note);
        }
    }
    for (owner, value) in stored::scan(context, NOTES).await? {
        if let Ok(note) = serde_json::from_slice(&value) {
            notes.insert(String::from_utf8_lossy(&owner).into(), note);
        }
    }
    Ok(notes)
}

async fn refuse_if_any_waits(
    context: &Context,
    new: &Bridge,
    left: &BTreeMap<String, Note>,
    lapse_s: u32,
) -> Result<(), Error> {
    for (owner, Note { name, .. }) in left {
        if has_messages(context, owner, lapse_s).await? {
            return Err(Error::Config(format!(
                "bridge {} is new, and the backlog of bridge {name}, which is no longer \
                 configured, waits to be sent. If it is the same bridge, give it \
                 `renamed_from = \"{name}\"`; if it is another, `renamed_from = \"\"`",
                new.name
            )));
        }
    }
    Ok(())
}

async fn has_messages(context: &Context, owner: &str, lapse_s: u32) -> Result<bool, Error> {
    if !stored::scan(context, &aside::prefix(owner))
        .await?
        .is_empty()
    {
        return Ok(true);
    }
    let Some(cluster) = context.cluster() else {
        return Ok(lanes::unfinished(context, owner) > 0);
    };
    // A gateway that still runs the bridge may give it a backlog at any time.
    let Some(_claim) = duty::claim(cluster, owner).await else {
        return Ok(true);
    };
    let _lanes = lanes::Lanes::open_unused(context, owner, lapse_s).await?;
    context.log().catch_up().await?;
    Ok(lanes::unfinished(context, owner) > 0)
}
