//! Requests to the API, and checks of its answers.

use std::net::SocketAddr;
use std::ops::Range;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::http::{self, Response};
use crate::{Gateway, each, list, password, string};

#[derive(Clone)]
pub struct Caller {
    pub address: SocketAddr,
    pub headers: Vec<(String, String)>,
}

impl Caller {
    pub fn anonymous(gateway: &Gateway) -> Self {
        Self {
            address: gateway.http(),
            headers: Vec::new(),
        }
    }

    pub fn user(gateway: &Gateway, name: &str) -> Self {
        Self::basic(gateway, name, &password(name))
    }

    pub fn basic(gateway: &Gateway, name: &str, password: &str) -> Self {
        let pair = BASE64_STANDARD.encode(format!("{name}:{password}"));
        Self::anonymous(gateway).with("Authorization", &format!("Basic {pair}"))
    }

    #[track_caller]
    pub fn log_in(gateway: &Gateway, name: &str) -> Self {
        let login = json!({"name": name, "password": password(name)});
        Self::holding(
            gateway,
            &Self::anonymous(gateway).post("/v1/tokens", login).json(201),
        )
    }

    pub fn holding(gateway: &Gateway, token: &Value) -> Self {
        Self::anonymous(gateway).with(
            "Authorization",
            &format!("Bearer {}", string(&token["token"])),
        )
    }

    pub fn with(&self, name: &str, value: &str) -> Self {
        let mut caller = self.clone();
        caller.headers.push((name.into(), value.into()));
        caller
    }

    #[track_caller]
    pub fn send(&self, method: &str, path: &str, body: impl AsRef<[u8]>) -> Response {
        let headers: Vec<_> = self.headers.iter().map(|(a, b)| (&**a, &**b)).collect();
        http::request(self.address, method, path, &headers, body.as_ref())
    }

    /// The head of a request, for a test that keeps the connection.
    pub fn head(&self, method: &str, path: &str) -> String {
        let headers = self.headers.iter().map(|(a, b)| format!("{a}: {b}\r\n"));
        format!(
            "{method} {path} HTTP/1.0\r\n{}\r\n",
            headers.collect::<String>()
        )
    }

    pub fn get(&self, path: &str) -> Response {
        self.send("GET", path, "")
    }

    /// The status of a request without a body.
    pub fn status(&self, method: &str, path: &str) -> u16 {
        self.send(method, path, "").status
    }

    /// Expects 200, and gives the JSON.
    #[track_caller]
    pub fn read(&self, path: &str) -> Value {
        self.get(path).json(200)
    }

    pub fn post(&self, path: &str, body: Value) -> Response {
        self.send("POST", path, body.to_string())
    }

    pub fn put(&self, path: &str, body: Value) -> Response {
        self.send("PUT", path, body.to_string())
    }

    pub fn patch(&self, path: &str, body: Value) -> Response {
        self.send("PATCH", path, body.to_string())
    }

    pub fn delete(&self, path: &str) -> Response {
        self.send("DELETE", path, "")
    }

    #[track_caller]
    pub fn publish(&self, topic: &str, payload: impl AsRef<[u8]>) {
        self.send("POST", &format!("/v1/topics/{topic}"), payload)
            .json(200);
    }

    /// Makes a publication, and gives its path.
    #[track_caller]
    pub fn issue(&self, body: Value) -> String {
        self.create("/v1/publications", body)
    }

    /// Makes a subscription, and gives its path.
    #[track_caller]
    pub fn subscribe(&self, body: Value) -> String {
        self.create("/v1/subscriptions", body)
    }

    #[track_caller]
    fn create(&self, list: &str, body: Value) -> String {
        format!("{list}/{}", string(&self.post(list, body).json(201)["id"]))
    }

    /// Polls until nothing waits, confirming each answer.
    #[track_caller]
    pub fn drain(&self, subscription: &str) -> Vec<Value> {
        let (mut messages, mut query) = (Vec::new(), String::new());
        loop {
            let batch = self.read(&format!("{subscription}/messages{query}"));
            if list(&batch["messages"]).is_empty() && batch["more"] == false {
                return messages;
            }
            messages.extend(list(&batch["messages"]).iter().cloned());
            query = format!("?cursor={}", batch["next"]);
        }
    }

    /// Every item of a list, two to a page.
    #[track_caller]
    pub fn items(&self, path: &str) -> Vec<Value> {
        let (mut items, mut cursor) = (Vec::new(), String::new());
        loop {
            let page = self.read(&format!("{path}?limit=2&cursor={cursor}"));
            assert!(list(&page["items"]).len() <= 2);
            items.extend(list(&page["items"]).iter().cloned());
            match page["next"].as_str() {
                Some(next) => cursor = next.to_owned(),
                None => return items,
            }
        }
    }
}

pub trait Answer {
    /// Expects this status, and gives the body; null if there is none.
    fn json(&self, status: u16) -> Value;

    /// Expects a problem whose detail holds `advice`.
    fn refused(&self, status: u16, advice: &str);
}

impl Answer for Response {
    #[track_caller]
    fn json(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.body);
        match status {
            204 => Value::Null,
            _ => serde_json::from_str(&self.body).expect("the body is JSON"),
        }
    }

    #[track_caller]
    fn refused(&self, status: u16, advice: &str) {
        let problem = self.json(status);
        assert_eq!(
            self.header("content-type"),
            Some("application/problem+json")
        );
        assert_eq!(problem["status"], status);
        assert!(string(&problem["detail"]).contains(advice), "{problem}");
    }
}

pub fn payloads(messages: &[Value]) -> Value {
    each(messages, "payload")
}

/// The payloads that `publish_numbers` sends for `range`.
pub fn counting(range: Range<u64>) -> Value {
    range.collect()
}
