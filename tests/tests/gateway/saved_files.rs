//! Files as editors and shells save them give the clean result, or a message with the cause.

use crate::support::*;

const SET: &str = r#"name = "cellar"
[[message]]
id = 40
name = "reading"
fields = [{ name = "temperature", type = "i16", unit = "°C" }]
"#;
const CONFIG: &str = r#"[auth]
users = "users.toml"
[[auth.rule]]
who = "jürgen"
allow = ["publish"]
topic = "küche"
[[mqtt.listener]]
listen = "127.0.0.1:0"
tls = { cert = "cert.pem", key = "key.pem" }
"#;

fn for_windows(text: &str) -> String {
    format!("\u{feff}{}", text.replace('\n', "\r\n"))
}

fn utf_16(text: &str) -> Vec<u8> {
    (for_windows(text).encode_utf16().flat_map(u16::to_le_bytes)).collect()
}

/// Adds `jürgen` with the password in these bytes, and gives what the command printed.
fn add_user(builder: &GatewayBuilder, saved: &[u8]) -> String {
    let file = builder.dir().join("secret.txt");
    fs::write(&file, saved).unwrap();
    let mut command = builder.command();
    command.words("user add jürgen --replace --password-stdin");
    let output = command
        .stdin(fs::File::open(file).unwrap())
        .output()
        .unwrap();
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn files_from_notepad_and_powershell_are_read() {
    let authority = Authority::new("site");
    for save in [utf_16, |text: &str| for_windows(text).into_bytes()] {
        let builder = (Gateway::builder().config(CONFIG)).only_set("cellar.toml", save(SET));
        add_user(
            &builder,
            for_windows(&(password("jürgen") + "\n")).as_bytes(),
        );
        authority.install(builder.dir());
        for name in ["pith.toml", "users.toml", "cert.pem", "key.pem"] {
            let path = builder.dir().join(name);
            fs::write(&path, save(&fs::read_to_string(&path).unwrap())).unwrap();
        }
        let gateway = builder.start();
        let mut client = gateway.connect(&login("jürgen", "c"));
        let mut is_taken = |topic| client.try_publish(Publish::new(topic, "").qos(1)) < 0x80;
        assert!(is_taken("küche") && !is_taken("hall"));
    }
}

#[test]
fn what_cannot_be_seen_in_a_file_is_named() {
    let pasted = "# from a web page\nname\u{a0}= \"a\"\n".as_bytes();
    for (text, cause) in [(pasted, "U+00A0"), (b"\n# K\xfcche\n", "UTF-8")] {
        for builder in [
            Gateway::builder().file("pith.toml", text),
            Gateway::builder().only_set("set.toml", text),
            (Gateway::builder().config("auth.users = \"users.toml\"")).file("users.toml", text),
        ] {
            let refusal = builder.refusal();
            assert!(refusal.contains(cause), "{refusal}");
        }
    }
    let printed = add_user(&Gateway::builder(), b"secret \r\n");
    assert!(printed.contains("ends with a space"), "{printed}");
}
