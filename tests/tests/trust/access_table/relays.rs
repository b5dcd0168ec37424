//! The ways in that take a second gateway: a child in a tier, and the far end of a bridge.

use pith_tests::mqtt::options;

use super::site::{Site, Who};
use super::ways::{read_all, until_last};
use crate::support::*;

const PROBE: &str = r#"{"n":200}"#;
const BODY: &str = r#"{"n":201}"#;

impl Site {
    /// It has no schemas and no rules, so it sends whatever it is given.
    fn child(&self, who: &Who, is_let_in: bool) -> Option<Gateway> {
        let config = format!(
            "name = {:?}\n[[tier.parent]]\naddress = '{}'\npassword = {:?}",
            who.name,
            self.gateway.address("tier"),
            who.secret
        );
        let child = Gateway::builder().config(&config).schemas(&[]).start();
        if !is_let_in {
            let error = child.wait_for_log("link down")["error"].to_string();
            assert_mentions(&error, &["password is wrong"]);
        }
        is_let_in.then_some(child)
    }

    pub fn read_as_child(&self, who: &Who, is_let_in: bool) -> Vec<String> {
        let child = self.child(who, is_let_in);
        child.map_or_else(Vec::new, |child| read_all(&mut child.client(""), who))
    }

    pub fn write_as_child(&mut self, who: &Who, is_let_in: bool) -> Vec<String> {
        let child = self.child(who, is_let_in);
        child.map_or_else(Vec::new, |child| self.relay(&mut child.client(""), who))
    }

    /// A new bridge takes a restart.
    pub fn write_by_own_bridge(&mut self, who: &Who) -> Vec<String> {
        let far = Gateway::builder().schemas(&[]).start();
        let bridge = format!(
            "\n[[bridge]]\nname = 'far'\naddress = '{}'\n\
             topic = [{{ filter = '#', direction = 'in' }}]",
            far.mqtt()
        );
        (self.gateway).write("pith.toml", self.config.clone() + &bridge);
        self.gateway.restart_cleanly();
        self.watcher = user(&self.gateway, "watcher");
        self.watcher.subscribe("#", 1 | options::RETAINED_NEVER);
        self.relay(&mut far.client(""), who)
    }

    /// Waits until the link carries messages, and then publishes on each topic beyond it.
    fn relay(&mut self, source: &mut Client, who: &Who) -> Vec<String> {
        eventually("the link carries a reading", || {
            source.publish(sure(&who.last_topic(), PROBE));
            self.watcher.drain().iter().any(|it| it.text() == PROBE)
        });
        for topic in who.topics() {
            source.publish(sure(&topic, BODY));
        }
        until_last(who, || {
            let message = Some(self.watcher.message()).filter(|it| it.text() == BODY);
            Vec::from_iter(message.map(|it| it.topic))
        })
    }
}
