//! A reader of Server-Sent Events.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Lines, Write};
use std::net::TcpStream;
use std::ops::Range;

use serde_json::{Value, json};

use super::{Caller, counting, payloads};
use crate::PATIENCE;

pub struct Events {
    lines: Lines<BufReader<TcpStream>>,
    pub last_id: String,
}

impl Events {
    #[track_caller]
    pub fn open(caller: &Caller, subscription: &str) -> Self {
        Self::at(caller, &format!("{subscription}/events"))
    }

    #[track_caller]
    pub fn at(caller: &Caller, path: &str) -> Self {
        let mut socket = TcpStream::connect(caller.address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let head = caller.head("GET", path);
        socket.write_all(head.as_bytes()).unwrap();
        let mut events = Self {
            lines: BufReader::new(socket).lines(),
            last_id: String::new(),
        };
        assert_eq!(events.block()["content-type"], "text/event-stream");
        events
    }

    fn block(&mut self) -> HashMap<String, String> {
        let lines = std::iter::repeat_with(|| self.lines.next().expect("more").unwrap());
        let field = |line: String| line.split_once(": ").map(|(a, b)| (a.into(), b.into()));
        lines
            .take_while(|line| !line.is_empty())
            .filter_map(field)
            .collect()
    }

    /// The next event's name and data.
    pub fn event(&mut self) -> (String, Value) {
        loop {
            let mut block = self.block();
            self.last_id = block.remove("id").unwrap_or(self.last_id.clone());
            if let Some(data) = block.remove("data") {
                let name = block.remove("event").unwrap_or("message".into());
                return (name, serde_json::from_str(&data).unwrap());
            }
        }
    }

    #[track_caller]
    pub fn expect_numbers(&mut self, range: Range<u64>) {
        let messages: Vec<_> = range.clone().map(|_| self.event().1).collect();
        assert_eq!(payloads(&messages), counting(range));
    }

    #[track_caller]
    pub fn expect_end(mut self, status: u16) {
        let (name, problem) = self.event();
        assert_eq!((&*name, &problem["status"]), ("end", &json!(status)));
        assert!(self.lines.next().is_none());
    }
}
