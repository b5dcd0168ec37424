use pith_access::*;

use crate::support::*;

#[test]
fn anonymous_access_follows_the_setting_the_file_and_the_listeners() {
    for (auth, users, beyond_loopback, admitted) in [
        ("", None, false, Some(true)),
        ("", None, true, None),
        ("anonymous = false", None, true, None),
        ("anonymous = false", None, false, Some(false)),
        ("anonymous = true", None, true, Some(true)),
        ("", Some(""), false, Some(false)),
        ("", Some(""), true, Some(false)),
        ("anonymous = true", Some("[user.ada]"), true, Some(true)),
        ("users = '/no/such/users.toml'", None, false, None),
    ] {
        let policy = load(auth, users, beyond_loopback).ok();
        let found = policy.map(|policy| policy.anonymous("c", None).is_some());
        assert_eq!(found, admitted, "{auth:?} {users:?} {beyond_loopback}");
    }
}

#[tokio::test]
async fn an_open_gateway_ignores_a_name_and_password() {
    let identity = Policy::open().login(password("ada", "x")).await.unwrap();
    assert_eq!(identity.user, None);
}

#[tokio::test]
async fn only_the_user_s_own_password_logs_in() {
    let users = format!("user.ada.password = '{}'\n[user.cert]", hash("right"));
    let policy = policy("anonymous = true", Some(&users));
    let long = "x".repeat(65_535);
    // The second round meets a remembered password.
    for _ in 0..2 {
        for (name, given) in [
            ("ada", "wrong"),
            ("ada", ""),
            ("ada", &long),
            ("Ada", "right"),
            ("cert", "right"),
            ("cert", ""),
        ] {
            let denied = policy.login(password(name, given)).await;
            assert_eq!(denied, Err(Denied::BadCredentials), "{name}");
        }
        let identity = policy.login(password("ada", "right")).await.unwrap();
        assert_eq!(identity.user.as_deref(), Some("ada"));
    }
}

#[tokio::test]
async fn a_node_belongs_to_its_user() {
    let users = "user.seven.node = 7\nuser.hub.node = '100-199'\n[user.ada]";
    let policy = policy("anonymous = true", Some(users));
    for (name, claimed, given) in [
        ("seven", Some(7), Ok(Some(7))),
        ("seven", None, Ok(Some(7))),
        ("seven", Some(8), Err(Denied::NotAuthorized)),
        ("hub", Some(199), Ok(Some(199))),
        ("hub", None, Ok(None)),
        ("hub", Some(7), Err(Denied::NotAuthorized)),
        ("ada", Some(8), Ok(Some(8))),
        ("ada", Some(100), Err(Denied::NotAuthorized)),
        ("unlisted", Some(7), Err(Denied::NotAuthorized)),
    ] {
        let identity = policy.login(certificate(name, claimed)).await;
        assert_eq!(
            identity.map(|i| i.node.map(|id| id.node)),
            given,
            "{name} as {claimed:?}"
        );
    }
    let free = (1..=200).filter(|&node| policy.anonymous("c", Some(node.into())).is_some());
    assert!(free.eq((1..7).chain(8..100).chain([200])));
}

#[tokio::test]
async fn a_reload_ends_the_logins_that_it_changes() {
    let entry = format!("[user.ada]\npassword = '{}'\n", hash("old"));
    let before = policy("anonymous = true", Some(&entry));
    let ada = before.login(password("ada", "old")).await.unwrap();
    let ada = Identity::from_bytes(&ada.to_bytes()).unwrap();
    let by_certificate = user(&before, "ada").await;
    let device = before.anonymous("c", Some(7.into())).unwrap();
    let changed = format!("user.ada.password = '{}'", hash("new"));
    for (auth, users, admitted) in [
        (
            "anonymous = true",
            &*format!("{entry}admin = true"),
            [true; 3],
        ),
        ("", &entry, [true, true, false]),
        ("anonymous = true", &changed, [false, true, true]),
        ("anonymous = true", &format!("{entry}node = 7"), [false; 3]),
        (
            "anonymous = true",
            "removed = ['ada']",
            [false, false, true],
        ),
    ] {
        let after = policy(auth, Some(users));
        let found = [&ada, &by_certificate, &device].map(|who| after.still_admits(who));
        assert_eq!(found, admitted, "{users}");
    }
    let stale = policy("", Some(&changed))
        .login(password("ada", "old"))
        .await;
    assert_eq!(stale, Err(Denied::BadCredentials));
}

#[tokio::test]
async fn the_stored_form_of_an_identity_is_fixed_and_can_grow() {
    let policy = policy("", Some("user.a.node = 7"));
    let identity = user(&policy, "a").await;
    // The stamp is the start of the SHA-256 of "7 7 ".
    let stored = [
        &b"\x01\x01\0\0\0c\x02\x01\0\0\0a\x05\x08\0\0\0"[..],
        &0x6b1da90bf8400187_u64.to_le_bytes(),
        b"\x03\x02\0\0\0\x07\0\x04\0\0\0\0",
    ]
    .concat();
    assert_eq!(identity.to_bytes(), stored);
    let later = [&stored[..], b"\x63\x02\0\0\0xy"].concat();
    assert_eq!(Identity::from_bytes(&later), Some(identity));
    assert_eq!(Identity::from_bytes(&later[..later.len() - 1]), None);
    assert_eq!(Identity::from_bytes(&[]), None);
}

/// Runs alone in a process, whose memory it measures.
#[tokio::test]
async fn hashing_leaves_no_memory_behind() {
    if std::env::var_os("PITH_ACCESS_TEST_ALONE").is_none() {
        let mut alone = std::process::Command::new(std::env::current_exe().unwrap());
        alone.arg("hashing_leaves_no_memory_behind");
        let output = alone.env("PITH_ACCESS_TEST_ALONE", "1").output().unwrap();
        return assert!(output.status.success(), "{output:?}");
    }
    let users = "user.ada.password = '$argon2id$v=19$m=19456,t=2,p=1$/YxwHb4BbeaHfEmjTSqQoQ\
                 $ZCHsXxStL/PdrTOSwwdSp/UR1dxxYidY16frSFbm0CU'";
    let policy = policy("", Some(users));
    for given in ["a", "b", "c", "d", "pw"] {
        let login = policy.login(password("ada", given)).await;
        assert_eq!(login.is_ok(), given == "pw");
    }
    // This takes the queue's lock, which a worker holds until it has let its memory go.
    policy.login(password("ada", "pw")).await.unwrap();
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let mut words = status.split_whitespace().skip_while(|&w| w != "RssAnon:");
    let kib: u32 = words.nth(1).unwrap().parse().unwrap();
    assert!(kib < 8 << 10, "{kib} KiB");
}

#[test]
fn a_saved_password_loses_its_line_ends_and_nothing_else() {
    for text in ["a b", "a b\n", "a b\r", "a b\r\n\r\n", "a b\n  \n"] {
        assert_eq!(saved_password(text), ("a b", None));
    }
    for (text, kept) in [
        ("a \r\n", "a "),
        (" a", " a"),
        ("a\nb\n", "a\nb"),
        ("\n", ""),
    ] {
        let (password, doubt) = saved_password(text);
        assert!(password == kept && doubt.is_some(), "{text:?}");
    }
}

#[tokio::test]
async fn a_listeners_guest_stays_admitted_once_stored_and_is_no_administrator() {
    let policy = policy("anonymous = false", Some(""));
    let guest = policy.login_at(Some(ListenerLogin::None), password("ada", "any"));
    let guest = Identity::from_bytes(&guest.await.unwrap().to_bytes()).unwrap();
    assert!(guest.user.is_none() && policy.still_admits(&guest));
    assert!(!policy.may_administer(&guest));
    assert!(policy.login_at(None, nobody()).await.is_err());
}
