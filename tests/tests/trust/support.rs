//! Users, sessions and streams of numbered messages.

pub use pith_tests::prelude::*;

pub const TLS_LISTENER: &str = r#"
[[mqtt.listener]]
listen = "127.0.0.1:0"
tls = { cert = "cert.pem", key = "key.pem", client_ca = "ca.pem" }
"#;
