use pith_tests::prelude::*;

/// What it prints if it succeeds, and else its complaint.
fn status(gateway: &Gateway, options: &[&str], password: &str) -> Result<String, String> {
    let mut command = gateway.pith(&format!("status --url {}", gateway.http()));
    command.args(options).env("PITH_PASSWORD", password);
    verdict(command.output().unwrap())
}

#[test]
fn it_shows_the_gateway_and_no_client_can_command_the_terminal() {
    let gateway = Gateway::start("");
    let mut client = gateway.client("a\u{1b}[2J\r\n\u{9b}\u{202e}z");
    client.publish(sure("news", "x"));
    let _other = gateway.client("b");
    let shown = status(&gateway, &["--limit", "1"], "").unwrap();
    assert_mentions(&shown, &[r"mqtt:a\u{1b}[2J\r\n\u{9b}\u{202e}z"]);
    assert!(!shown.contains(|it: char| it.is_control() && it != '\n'));
    let has_row = |words: &[&str]| {
        (shown.lines()).any(|line| Vec::from_iter(line.split_whitespace()).starts_with(words))
    };
    assert!(
        has_row(&["published", "1"]) && has_row(&["connections", "mqtt", "2"]),
        "{shown}"
    );
    assert!(
        has_row(&["1", "room_climate", "rooms/{node}/climate"]),
        "{shown}"
    );
    assert!(
        shown.contains("raise --limit") && !shown.contains("mqtt:b"),
        "{shown}"
    );
}

#[test]
fn it_logs_in_or_says_how_to() {
    let gateway = Gateway::start("");
    add_user(gateway.dir(), "root --admin");
    let root = ["--user", "root"];
    assert!(
        status(&gateway, &[], "")
            .unwrap_err()
            .contains("give --user")
    );
    assert!(
        status(&gateway, &root, "wrong")
            .unwrap_err()
            .contains("password is wrong")
    );
    assert!(
        status(&gateway, &root, &password("root"))
            .unwrap()
            .contains("\n  root  yes")
    );
}
