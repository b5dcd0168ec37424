//! Every kind of identity on every way in, with and without rules.
//!
//! Each identity tries to read and to write the same seven topics. What counts is what reaches it,
//! and what reaches a watcher, whatever the gateway answers.

mod relays;
mod site;
mod ways;

use self::site::{Proof, Site, Who};
use self::ways::Way;

/// What an identity is to the gateway, on one way in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    /// It names no node.
    Client,
    /// It names a node that nobody can prove to be.
    Node,
    /// It proves its node with a key or a bound login.
    Device,
    /// A broker or a child gateway that logs in here.
    Relay,
    /// A child gateway whose user is bound to nodes.
    BoundChild,
    /// A bridge in this gateway's own configuration.
    OwnBridge,
    /// A MAVLink vehicle, which can only send its own reading.
    Vehicle,
    ShutOut,
}

/// A role, the topics that it can write, and those that it can read. The places are those of
/// [`Who::topics`]: firmware; the command, note and reading of node 1, which has a key; and the
/// command, note and reading of the identity's own node.
type Table = [(Role, &'static str, &'static str); 8];

const WITHOUT_RULES: Table = [
    (Role::Client, "xxx-xx-", "xxxxxxx"),
    (Role::Node, "x-x--xx", "xxxxxxx"),
    (Role::Device, "-----xx", "----xxx"),
    (Role::Relay, "xxx-xxx", "xxxxxxx"),
    (Role::BoundChild, "----xxx", "----xxx"),
    (Role::OwnBridge, "xxx-xxx", "xxxxxxx"),
    (Role::Vehicle, "------x", "-------"),
    (Role::ShutOut, "-------", "-------"),
];

/// The changelog's rules, which give devices the access that they had in the first release.
const WIDE_RULES: &str = r##"
[[auth.rule]]
who = "*"
allow = ["publish", "subscribe"]
topic = "#"
"##;
const WITH_WIDE_RULES: Table = [
    (Role::Client, "xxx-xx-", "xxxxxxx"),
    (Role::Node, "x-x--xx", "xxxxxxx"),
    (Role::Device, "x----xx", "xxxxxxx"),
    (Role::Relay, "xxx-xxx", "xxxxxxx"),
    (Role::BoundChild, "x---xxx", "xxxxxxx"),
    (Role::OwnBridge, "xxx-xxx", "xxxxxxx"),
    (Role::Vehicle, "------x", "-------"),
    (Role::ShutOut, "-------", "-------"),
];

const NARROW_RULES: &str = r##"
[auth]
rule = [
  { who = "watcher", allow = ["publish", "subscribe"], topic = "#" },
  { who = "*", deny = ["subscribe"], topic = "s/1/#" },
  { who = "*", deny = ["publish"], topic = "s/+/note" },
  { who = "*", allow = ["publish", "subscribe"], topic = "s/#" },
  { who = "*", allow = ["subscribe"], topic = "firmware" },
]
"##;
const WITH_NARROW_RULES: Table = [
    (Role::Client, "-x--x--", "x---xxx"),
    (Role::Node, "------x", "x---xxx"),
    (Role::Device, "------x", "x---xxx"),
    (Role::Relay, "-x--x-x", "x---xxx"),
    (Role::BoundChild, "----x-x", "x---xxx"),
    (Role::OwnBridge, "xxx-xxx", "xxxxxxx"),
    (Role::Vehicle, "------x", "-------"),
    (Role::ShutOut, "-------", "-------"),
];

/// A name, its proof, the node that it speaks as or about, and its role where it names no node.
const IDENTITIES: [(&str, Proof, u16, Role); 16] = [
    ("anonymous", Proof::None, 50, Role::Client),
    ("user", Proof::Password, 51, Role::Client),
    ("admin", Proof::Password, 52, Role::Client),
    ("bound", Proof::Password, 7, Role::Device),
    ("range", Proof::Password, 150, Role::Device),
    ("removed", Proof::Password, 53, Role::ShutOut),
    ("unlisted", Proof::Certificate, 54, Role::Client),
    ("certified", Proof::Certificate, 5, Role::Device),
    ("withdrawn", Proof::Certificate, 55, Role::ShutOut),
    ("keyed", Proof::Key, 8, Role::Device),
    ("revoked", Proof::Key, 9, Role::ShutOut),
    ("user", Proof::Token, 51, Role::Client),
    ("bound", Proof::Token, 7, Role::Device),
    ("removed", Proof::Token, 53, Role::ShutOut),
    ("impostor", Proof::Claim, 7, Role::ShutOut),
    ("impostor", Proof::Claim, 8, Role::ShutOut),
];

fn role_on(way: Way, who: &Who, allows_anonymous: bool) -> Role {
    match (who.role, way) {
        _ if who.proof == Proof::None && !allows_anonymous => Role::ShutOut,
        (Role::Client, Way::Compact | Way::Posts) => Role::Node,
        (Role::Client, Way::Mavlink) => Role::Vehicle,
        (Role::Client, Way::BridgeLogin | Way::Tier) => Role::Relay,
        (Role::Client, Way::OwnBridge) => Role::OwnBridge,
        (Role::Device, Way::Tier) => Role::BoundChild,
        (role, _) => role,
    }
}

fn check(rules: &str, allows_anonymous: bool, table: Table) {
    let mut site = Site::start(rules, allows_anonymous);
    let everyone = site.identities.clone();
    let mut wrong = Vec::new();
    // All reading comes first, so that nothing but the seeded messages can be read.
    for writes in [false, true] {
        for (way, who) in Way::ALL.into_iter().flat_map(|way| {
            let takers = everyone.iter().filter(move |who| way.takes(who));
            takers.map(move |who| (way, who))
        }) {
            let role = role_on(way, who, allows_anonymous);
            let &(_, write, read) = table.iter().find(|row| row.0 == role).unwrap();
            let is_let_in = role != Role::ShutOut;
            let (verb, expected, found) = match writes {
                true => ("writes", write, site.write(way, who, is_let_in)),
                false => ("reads", read, site.read(way, who, is_let_in)),
            };
            let Some(found) = found else { continue };
            let marks = who.topics().map(|topic| match found.contains(&topic) {
                true => 'x',
                false => '-',
            });
            let marks = String::from_iter(marks);
            if marks != expected {
                let (name, proof) = (who.name, who.proof);
                wrong.push(format!(
                    "{name} ({proof:?}) by {way:?} {verb} {marks}, not {expected}"
                ));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn without_rules_a_device_has_only_its_own_on_every_way_in() {
    check("", true, WITHOUT_RULES);
}

#[test]
fn one_wide_rule_gives_devices_their_former_access_on_every_way_in() {
    check(WIDE_RULES, true, WITH_WIDE_RULES);
}

#[test]
fn narrow_rules_on_a_closed_gateway_hold_on_every_way_in() {
    check(NARROW_RULES, false, WITH_NARROW_RULES);
}
