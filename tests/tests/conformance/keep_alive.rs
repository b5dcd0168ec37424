//! Keep-alive, the client's and the server's.

use crate::peer::*;

#[test]
fn silence_for_one_and_a_half_periods_ends_the_connection() {
    each_version(|peer, version| {
        let mut watcher = peer.subscriber("will", 0);
        let connect = Connect::new(version, "quiet").keep_alive(2);
        let start = Instant::now();
        let mut client = peer.connect(&connect.will(Publish::new("will", "gone")));
        let code = client.expect_close();
        let waited = start.elapsed().as_secs_f64();
        assert!((2.9..6.0).contains(&waited), "closed after {waited} s");
        assert_eq!(watcher.message().text(), "gone");
        assert_eq!(code, told(version, 0x8D));
    });
}

#[test]
fn any_packet_keeps_the_connection_alive() {
    let peer = Peer::start();
    let mut pinging = peer.connect(&Connect::new(V311, "pings").keep_alive(2));
    let mut publishing = peer.connect(&Connect::new(V5, "publishes").keep_alive(2));
    for _ in 0..9 {
        // The packets span more time than the keep-alive allows a silent client.
        sleep(Duration::from_millis(500));
        pinging.ping();
        publishing.publish(Publish::new("t", "x"));
    }
    publishing.ping();
}

#[test]
fn deliveries_do_not_keep_a_silent_client_alive() {
    let peer = Peer::start();
    let mut watcher = peer.subscriber("will", 0);
    let connect = Connect::new(V311, "deaf").keep_alive(2);
    let mut client = peer.connect(&connect.will(Publish::new("will", "gone")));
    client.subscribe("t", 0);
    eventually("the silent client is dropped", || {
        watcher.publish(Publish::new("t", "x"));
        !watcher.drain().is_empty()
    });
}

#[test]
fn keep_alive_zero_never_times_out() {
    let peer = Peer::configured("[mqtt]\nconnect_timeout_s = 1", "");
    let mut clients = [V31, V311, V5]
        .map(|version| peer.connect(&Connect::new(version, &format!("{version:?}")).keep_alive(0)));
    assert_eq!(property!(clients[2].connack(), ServerKeepAlive), None);
    // Silence for longer than any timeout of the server must be harmless.
    sleep(PAST_ONE_SECOND);
    clients.iter_mut().for_each(|client| client.ping());
}

#[test]
fn the_server_announces_its_cap_to_those_above_it() {
    let peer = Peer::configured("[mqtt]\nmax_keep_alive_s = 60", "max_keepalive 60");
    for (asked, announced) in [(30, None), (60, None), (61, Some(60)), (0, Some(60))] {
        let client = peer.connect(&Connect::new(V5, "").keep_alive(asked));
        assert_eq!(
            property!(client.connack(), ServerKeepAlive),
            announced,
            "{asked}"
        );
    }
}

#[needs(pith)]
#[test]
fn the_cap_binds_only_clients_that_can_be_told_of_it() {
    let peer = Peer::pith("[mqtt]\nmax_keep_alive_s = 1");
    let mut old = peer.client(V311, "old");
    let mut new = peer.client(V5, "new");
    // Both clients stay silent for longer than the cap.
    sleep(PAST_ONE_SECOND);
    assert_eq!(new.expect_close(), Some(0x8D));
    old.ping();
}
