//! A gateway with every listener and every kind of identity, and a message on each topic.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::{IDENTITIES, Role};
use crate::support::*;

const LISTENERS: &str = r#"
[mqtt]
listener = [
  { listen = "127.0.0.1:0", websocket = true },
  { listen = "127.0.0.1:0", tls = { cert = "cert.pem", key = "key.pem", client_ca = "ca.pem" } },
  { listen = "127.0.0.1:0", websocket = true, tls = { cert = "cert.pem", key = "key.pem", client_ca = "ca.pem" } },
]

[[compact.listener]]
listen = "127.0.0.1:0"
tls = { cert = "cert.pem", key = "key.pem", client_ca = "ca.pem" }

[mavlink]
listen = "127.0.0.1:0"

[tier]
listen = "127.0.0.1:0"
children = ["*"]
"#;

/// By id, from 1.
pub const MESSAGES: [&str; 3] = ["command", "note", "reading"];
pub const CRC_EXTRA: u8 = 50;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proof {
    None,
    /// It gives none, and names a node that has a key or a user.
    Claim,
    Password,
    Token,
    Certificate,
    Key,
}

#[derive(Clone)]
pub struct Who {
    pub name: &'static str,
    pub proof: Proof,
    pub node: u16,
    pub role: Role,
    /// Its password, token or key.
    pub secret: String,
}

impl Who {
    /// In the order in which retained messages are sent, and in which they were stored.
    pub fn topics(&self) -> [String; 7] {
        let of = |node: u16| MESSAGES.map(|message| format!("s/{node}/{message}"));
        let all = [&["firmware".into()], &of(1)[..], &of(self.node)].concat();
        all.try_into().unwrap()
    }

    /// Whoever is let in can read this, so it shows that nothing more is to come.
    pub fn last_topic(&self) -> String {
        format!("s/{}/reading", self.node)
    }

    pub fn authorization(&self) -> Option<String> {
        let pair = format!("{}:{}", self.name, self.secret);
        match self.proof {
            Proof::Password => Some(format!("Basic {}", BASE64_STANDARD.encode(pair))),
            Proof::Token => Some(format!("Bearer {}", self.secret)),
            _ => None,
        }
    }
}

pub fn set(has_directions: bool) -> String {
    let mavlink = format!("mavlink = {{ id = 0, crc_extra = {CRC_EXTRA} }}");
    let keys = match has_directions {
        true => ["direction = 'down'", "", "direction = 'up'"],
        false => [""; 3],
    };
    let mut text = "name = 'site'\n".to_owned();
    for ((id, name), key) in (1..).zip(MESSAGES).zip(keys) {
        text += &format!(
            "[[message]]\nid = {id}\nname = '{name}'\ntopic = 's/{{node}}/{name}'\n{key}\n\
             fields = [{{ name = 'n', type = 'u8' }}]\n"
        );
    }
    text + &mavlink
}

pub struct Site {
    pub gateway: Gateway,
    pub authority: Authority,
    pub identities: Vec<Who>,
    pub config: String,
    /// Subscribed to everything.
    pub watcher: Client,
}

impl Site {
    pub fn start(rules: &str, allows_anonymous: bool) -> Self {
        let users = [
            "watcher",
            "user",
            "admin --admin",
            "bound --node 7",
            "range --node 100-199",
            "removed",
        ];
        let config = format!("name = 'site'\n{LISTENERS}");
        let builder = with_users(&config, &users).file("site.toml", set(false));
        let authority = Authority::new("site");
        authority.install(builder.dir());
        let gateway = builder.schemas(&["site.toml"]).start();
        let run = |line: &str| {
            gateway
                .must(&format!("{line} --data data"))
                .trim()
                .to_owned()
        };
        let identities = IDENTITIES.map(|(name, proof, node, role)| Who {
            name,
            proof,
            node,
            role,
            secret: match proof {
                Proof::Password => password(name),
                Proof::Token => token(&gateway, name),
                Proof::Key => run(&format!("device add {node}")),
                _ => String::new(),
            },
        });
        for line in [
            "device add 1",
            "device revoke 9",
            "user add certified --certificate --node 5",
            "user remove removed",
            "user remove withdrawn --certificate",
        ] {
            run(line);
        }

        // The readings are seeded while the messages still go both ways.
        let mut watcher = user(&gateway, "watcher");
        let mut seeded = Vec::new();
        for topic in identities.iter().flat_map(Who::topics) {
            if !seeded.contains(&topic) {
                watcher.publish(sure(&topic, r#"{"n":0}"#).retain());
                seeded.push(topic);
            }
        }
        let anonymous = if allows_anonymous {
            "[auth]\nanonymous = true\n"
        } else {
            ""
        };
        let config = format!("{config}{anonymous}{rules}");
        gateway.write("site.toml", set(true));
        gateway.reconfigure(&config);
        watcher.subscribe("#", 1 | pith_tests::mqtt::options::RETAINED_NEVER);
        Self {
            gateway,
            authority,
            identities: identities.into(),
            config,
            watcher,
        }
    }
}

fn token(gateway: &Gateway, name: &str) -> String {
    let login = json!({"name": name, "password": password(name)});
    let answer = Caller::anonymous(gateway).post("/v1/tokens", login);
    string(&answer.json(201)["token"]).into()
}
