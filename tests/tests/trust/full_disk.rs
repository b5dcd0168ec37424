//! A disk that fills up, and is cleared again.

use std::os::unix::fs::symlink;

use crate::support::*;

const DISK_MIB: usize = 48;

struct SmallDisk(TempDir);

impl SmallDisk {
    fn mount() -> Self {
        let dir = TempDir::new().unwrap();
        let mut mount = Command::new("mount");
        mount.args(["-t", "tmpfs", "-o", &format!("size={DISK_MIB}m"), "tmpfs"]);
        succeed(mount.arg(dir.path()));
        Self(dir)
    }

    fn gateway(&self) -> Gateway {
        let builder = Gateway::builder();
        symlink(self.0.path(), builder.dir().join("data")).unwrap();
        builder.start()
    }

    fn fill(&self) {
        fs::write(self.0.path().join("ballast"), vec![1; DISK_MIB << 20]).unwrap_err();
    }

    fn clear(&self, gateway: &Gateway) {
        fs::remove_file(self.0.path().join("ballast")).unwrap();
        gateway.wait_for_metric("pith_store_writable", &[], 1);
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        Command::new("umount").arg(self.0.path()).status().ok();
    }
}

#[needs(tmpfs)]
#[test]
fn a_full_disk_gives_refusals_and_a_metric_and_then_recovers() {
    let disk = SmallDisk::mount();
    let mut gateway = disk.gateway();
    leave_session(&gateway, anonymous("away"), "t", 2);
    let mut publisher = gateway.client("");
    publisher.publish(sure("t", "before"));
    disk.fill();

    for qos in [1, 2] {
        let refused = Publish::new("t", "refused").qos(qos);
        assert_eq!(publisher.try_publish(refused.clone()), QUOTA);
        let mut old = gateway.connect(&Connect::new(Version::V311, ""));
        old.send(refused.id(1));
        assert_eq!(old.expect_close(), None);
        for transport in Transport::ALL {
            let mut device = Device::open(transport, gateway.compact(), qos.into());
            assert_eq!(device.try_publish(OPAQUE, qos, "t", b"refused"), QUOTA);
        }
    }
    assert_eq!(gateway.metrics().get("pith_store_writable", &[]), Some(0.0));
    assert!(gateway.metric("pith_store_errors_total", &[]) > 0);
    gateway.wait_for_rejects("store", 8);

    // What needs no disk goes on, for a client with a will too.
    let with_will = anonymous("").will(Publish::new("will", ""));
    let mut live = gateway.connect(&with_will);
    live.subscribe("live", 0);
    publisher.publish(Publish::new("live", "on"));
    assert_eq!(live.message().text(), "on");

    disk.clear(&gateway);
    publisher.publish(sure("t", "after"));
    // The very frame that was refused, which must not pass for a duplicate.
    Device::open(Transport::Udp, gateway.compact(), 1).publish(OPAQUE, 1, "t", b"refused");
    gateway.restart();
    let received = resume(&gateway, anonymous("away")).drain();
    assert_eq!(texts(&received), ["before", "after", "refused"]);
}

/// Fills the disk, and has a write meet it.
fn break_store(disk: &SmallDisk, gateway: &Gateway) {
    disk.fill();
    assert_eq!(gateway.client("").try_publish(sure("other", "")), QUOTA);
}

#[needs(tmpfs)]
#[test]
fn a_refused_publish_leaves_retained_messages_as_they_were() {
    let disk = SmallDisk::mount();
    let mut gateway = disk.gateway();
    let mut publisher = gateway.client("");
    publisher.publish(sure("state/door", "old").retain());
    let retained = |gateway: &Gateway| {
        let mut subscriber = gateway.client("").subscribed("state/#", 0);
        // It follows the retained messages, and needs no disk.
        subscriber.publish(Publish::new("state/end", ""));
        texts(&subscriber.messages_until("state/end")).join(" ")
    };
    // Each is the first write to meet the full disk, and so is refused only after its admission.
    for (topic, payload) in [
        ("state/door", "new"),
        ("state/door", ""),
        ("state/lamp", "new"),
    ] {
        disk.fill();
        assert_eq!(publisher.try_publish(sure(topic, payload).retain()), QUOTA);
        assert_eq!(retained(&gateway), "old");
        disk.clear(&gateway);
    }
    gateway.assert_metric("pith_retained_messages", &[], 1);
    gateway.restart_cleanly();
    assert_eq!(retained(&gateway), "old");
}

#[needs(tmpfs)]
#[test]
fn the_repeat_of_a_refused_publish_still_counts_as_changed() {
    let disk = SmallDisk::mount();
    let gateway = disk.gateway();
    let (mut publisher, mut subscriber) = (gateway.client(""), gateway.client(""));
    subscriber.subscribe("$where/changed(open)/door", 1);
    let alarm = sure("door", r#"{"open":true}"#);
    disk.fill();
    assert_eq!(publisher.try_publish(alarm.clone()), QUOTA);
    disk.clear(&gateway);
    publisher.publish(alarm.clone());
    assert_eq!(subscriber.message().payload, alarm.payload);
}

#[needs(tmpfs)]
#[test]
fn wills_wait_until_the_store_takes_writes_again() {
    let disk = SmallDisk::mount();
    let mut gateway = disk.gateway();
    let mut watcher = gateway.client("").subscribed("wills/#", 1);
    leave_session(&gateway, anonymous("away"), "wills/#", 1);
    let clients = ["first", "second"].map(|id| {
        let client = gateway.connect(&anonymous(id).will(sure("wills/a", id)));
        // Its answer follows the write that stores the will.
        gateway.client("").publish(sure("other", ""));
        client
    });
    disk.fill();
    // The first will meets the full disk itself; the second finds the store refusing already.
    for (client, refusals) in clients.into_iter().zip(1..) {
        client.vanish();
        gateway.wait_for_rejects("store", refusals);
    }
    disk.clear(&gateway);
    let expected = ["first", "second"];
    assert_eq!(texts(&expected.map(|_| watcher.message())), expected);
    gateway.restart_cleanly();
    assert_eq!(
        texts(&resume(&gateway, anonymous("away")).drain()),
        expected
    );
}

#[needs(tmpfs)]
#[test]
fn a_waiting_will_never_follows_what_its_client_says_on_its_return() {
    let disk = SmallDisk::mount();
    let gateway = disk.gateway();
    let mut watcher = gateway.client("").subscribed("status", 1);
    for qos in [0, 1] {
        let connect = anonymous("sensor").will(sure("status", "offline").retain());
        let client = gateway.connect(&connect);
        gateway.client("").publish(sure("other", ""));
        break_store(&disk, &gateway);
        client.vanish();
        let mut client = gateway.client("sensor");
        let online = Publish::new("status", "online").retain().qos(qos);
        if qos == 0 {
            client.publish(online);
            client.ping();
            disk.clear(&gateway);
        } else {
            disk.clear(&gateway);
            client.publish(online);
        }
        let expected = ["offline", "online"];
        assert_eq!(texts(&expected.map(|_| watcher.message())), expected);
    }
}

#[needs(tmpfs)]
#[test]
fn what_changed_while_the_disk_was_full_is_stored_afterwards() {
    let disk = SmallDisk::mount();
    let mut gateway = disk.gateway();
    for id in ["cleared", "replaced"] {
        leave_session(&gateway, anonymous(id), "old", 1);
    }
    let mut publisher = gateway.client("");
    publisher.publish(sure("state/door", "old").retain());
    publisher.publish(sure("state/lamp", "old").retain());
    disk.fill();
    publisher.publish(Publish::new("state/door", "new").retain());
    publisher.publish(Publish::new("state/lamp", "").retain());
    publisher.ping();
    gateway.client("cleared").disconnect();
    let anew = anonymous("replaced").with(Property::SessionExpiry(3600));
    gateway.connect(&anew).disconnect();
    disk.clear(&gateway);
    gateway.restart_cleanly();

    gateway.assert_metric("pith_sessions", &[], 1);
    gateway.assert_metric("pith_subscriptions", &[], 0);
    let mut subscriber = resume(&gateway, anonymous("replaced"));
    subscriber.subscribe("state/#", 1);
    assert_eq!(texts(&subscriber.drain()), ["new"]);
}
