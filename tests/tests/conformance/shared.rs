//! Shared subscriptions.

use pith_tests::mqtt::Property::*;

use crate::peer::*;

#[test]
fn each_message_goes_to_one_member_of_a_group() {
    each_version(|peer, version| {
        let mut members = ["a", "b", "c"].map(|id| peer.client(version, id));
        members
            .iter_mut()
            .for_each(|m| m.subscribe("$share/g/t/+", 1));
        peer.publish(numbered("t/x", 1, 30));
        let shares = members.map(|mut member| member.drain());
        for share in &shares {
            assert_eq!(topics(share), ["t/x"; 10]);
            assert!(numbers(share).is_sorted());
        }
        assert_eq!(sorted(numbers(&shares.concat())), Vec::from_iter(0..30));
    });
}

#[test]
fn a_group_is_its_name_together_with_its_filter() {
    let peer = Peer::start();
    let filters = ["$share/g/t", "$share/h/t", "$share/g/+", "t"];
    let clients = filters.map(|filter| peer.subscriber(filter, 0));
    peer.publish(numbered("t", 0, 4));
    for mut client in clients {
        assert_eq!(numbers(&client.drain()), [0, 1, 2, 3]);
    }
}

#[test]
fn each_member_has_its_own_qos_and_identifier() {
    let peer = Peer::start();
    let members = [0, 1, 2].map(|qos| {
        let mut client = peer.client(V5, "");
        client.subscribe_with(
            &[("$share/g/t", qos)],
            &[SubscriptionId(usize::from(qos) + 1)],
        );
        (qos, client)
    });
    peer.publish(numbered("t", 2, 3));
    for (qos, mut client) in members {
        let got = client.message();
        assert_eq!(
            (got.qos, subscription_ids(&got)),
            (qos, vec![usize::from(qos) + 1])
        );
    }
}

#[test]
fn a_shared_subscription_gets_no_retained_messages() {
    let peer = Peer::start();
    peer.publish([Publish::new("t", "x").retain()]);
    assert_eq!(peer.subscriber("$share/g/t", 0).drain(), NOTHING);
}

#[test]
fn a_shared_and_a_plain_subscription_of_one_client_each_get_a_copy() {
    let peer = Peer::configured("[mqtt]\noverlap = \"once\"", "");
    let mut client = peer.subscriber("$share/g/t", 0);
    client.subscribe("t", 0);
    peer.publish(numbered("t", 0, 1));
    assert_eq!(numbers(&client.drain()), [0, 0]);
}

#[test]
fn members_that_leave_get_no_more() {
    let peer = Peer::start();
    let [mut stays, mut unsubscribes, disconnects] =
        [(); 3].map(|()| peer.subscriber("$share/g/t", 1));
    assert_eq!(unsubscribes.unsubscribe(&["t", "$share/g/t"]), [0x11, 0]);
    disconnects.disconnect();
    peer.publish(numbered("t", 1, 4));
    assert_eq!(numbers(&stays.drain()), [0, 1, 2, 3]);
    assert_eq!(unsubscribes.drain(), NOTHING);

    // The group ends with its last member, and keeps nothing for the next.
    stays.disconnect();
    peer.publish(numbered("t", 1, 1));
    assert_eq!(peer.subscriber("$share/g/t", 1).drain(), NOTHING);
}

#[test]
fn a_group_whose_members_are_all_away_keeps_its_messages() {
    let peer = Peer::start();
    let connects = ["a", "b"].map(|id| Connect::new(V5, id).persistent());
    for connect in &connects {
        let client = peer.connect(connect).subscribed("$share/g/t", 1);
        client.disconnect();
    }
    peer.publish(numbered("t", 1, 6));
    let got = connects.map(|connect| peer.connect(&connect).drain());
    assert_eq!(sorted(numbers(&got.concat())), [0, 1, 2, 3, 4, 5]);
}

#[needs(pith)]
#[test]
fn a_connected_member_is_preferred_to_one_that_is_away() {
    let peer = Peer::pith("");
    let mut away = peer.connect(&Connect::new(V5, "away").persistent());
    away.subscribe("$share/g/t", 1);
    away.disconnect();
    let mut present = peer.subscriber("$share/g/t", 1);
    peer.publish(numbered("t", 1, 4));
    assert_eq!(numbers(&present.drain()), [0, 1, 2, 3]);
}

#[test]
fn a_qos_2_delivery_stays_with_the_member_it_began_with() {
    let peer = Peer::start();
    let connect = Connect::new(V5, "chosen").persistent();
    let mut chosen = peer.connect(&connect).subscribed("$share/g/t", 2);
    peer.publish(numbered("t", 2, 1));
    let sent = chosen.recv_publish();
    let mut other = peer.subscriber("$share/g/t", 2);
    chosen.vanish();
    assert_eq!(other.drain(), NOTHING);

    assert_eq!(peer.connect(&connect).recv_publish(), sent.dup());
    // Not even when that member's session ends.
    peer.client(V5, "chosen").disconnect();
    assert_eq!(other.drain(), NOTHING);
}

#[test]
fn a_message_that_a_member_refuses_goes_to_no_other() {
    let peer = Peer::start();
    let mut chosen = peer.subscriber("$share/g/t", 1);
    peer.publish(numbered("t", 1, 1));
    let id = chosen.recv_publish().id;
    let mut other = peer.subscriber("$share/g/t", 1);
    chosen.send(Packet::PubAck(Ack::new(id).code(0x80)));
    chosen.disconnect();
    assert_eq!(other.drain(), NOTHING);
}

fn readings() -> impl Iterator<Item = Publish> {
    (0..10).map(|n| sure("t/x", format!(r#"{{"n":{n}}}"#)))
}

fn values(messages: &[Publish]) -> Vec<u64> {
    sorted(messages.iter().map(|m| m.json()["n"].as_u64().unwrap()))
}

#[needs(pith)]
#[test]
fn a_group_shares_what_passes_its_content_filter() {
    let peer = Peer::pith("");
    let members = [V311, V5].map(|version| {
        let mut client = peer.client(version, "");
        client.subscribe("$share/g/$where/n >= 4/t/+", 1);
        client
    });
    let mut other_filter = peer.subscriber("$share/g/$where/n < 2/t/+", 1);
    peer.publish(readings());

    let shares = members.map(|mut member| member.drain());
    for share in &shares {
        assert_eq!(topics(share), ["$where/n >= 4/t/x"; 3]);
    }
    assert_eq!(values(&shares.concat()), [4, 5, 6, 7, 8, 9]);
    assert_eq!(values(&other_filter.drain()), [0, 1]);
}

#[needs(pith)]
#[test]
fn a_group_can_take_its_content_filter_from_a_user_property() {
    let peer = Peer::pith("");
    let members = [(); 2].map(|()| {
        let mut client = peer.client(V5, "");
        let filter = Property::user("where", "n >= 6");
        assert_eq!(
            client.subscribe_with(&[("$share/g/t/+", 1)], &[filter]),
            [1]
        );
        client
    });
    peer.publish(readings());
    let got = members.map(|mut member| member.drain()).concat();
    assert_eq!(topics(&got), ["t/x"; 4]);
    assert_eq!(values(&got), [6, 7, 8, 9]);
}
