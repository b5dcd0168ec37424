//! A receiver of callbacks and downlinks on loopback, which answers as the test tells it to.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::Value;

use super::payloads;
use crate::{Identity, PATIENCE, list, wait_for};

pub struct Receiver(TcpListener);

pub struct Call<S> {
    stream: S,
    /// The path, with its query.
    pub target: String,
    pub headers: HashMap<String, String>,
    pub body: Vec<u8>,
}

impl Receiver {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        Self(listener)
    }

    pub fn port(&self) -> u16 {
        self.0.local_addr().unwrap().port()
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/hook", self.port())
    }

    pub fn was_called(&self) -> bool {
        self.0.accept().is_ok()
    }

    #[track_caller]
    fn accept(&self) -> TcpStream {
        let (socket, _) = wait_for("a callback comes", || self.0.accept().ok());
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket
    }

    #[track_caller]
    pub fn call(&self) -> Call<TcpStream> {
        let call = self.request();
        assert_eq!(call.target, "/hook");
        call
    }

    /// The next POST, to any path.
    #[track_caller]
    pub fn request(&self) -> Call<TcpStream> {
        Call::read(self.accept()).expect("a request")
    }

    /// `None` if the gateway breaks off the handshake.
    pub fn secure_call(&self, identity: &Identity) -> Option<Call<impl Write + use<>>> {
        #[expect(deprecated, reason = "tests need no post-quantum key exchange")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder =
            ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let chain = vec![CertificateDer::from_pem_file(&identity.cert).unwrap()];
        let key = PrivateKeyDer::from_pem_file(&identity.key).unwrap();
        let config = builder
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(chain, key);
        let session = ServerConnection::new(Arc::new(config.unwrap())).unwrap();
        Call::read(StreamOwned::new(session, self.accept()))
    }
}

impl<S: Read> Call<S> {
    fn read(mut stream: S) -> Option<Self> {
        let mut reader = BufReader::new(&mut stream);
        let lines = reader.by_ref().lines().map_while(Result::ok);
        let mut head = lines.take_while(|line| !line.is_empty());
        let first = head.next()?;
        let ["POST", target, "HTTP/1.1"] = first.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{first}")
        };
        let field = |line: String| line.split_once(": ").map(|(a, b)| (a.into(), b.into()));
        let headers: HashMap<String, String> = head.filter_map(field).collect();
        let mut body = vec![0; headers["content-length"].parse().unwrap()];
        reader.read_exact(&mut body).unwrap();
        Some(Self {
            stream,
            target: target.into(),
            headers,
            body,
        })
    }
}

impl<S: Write> Call<S> {
    /// `status` may be followed by header lines. Gives the payloads that the call brought.
    pub fn answer(self, status: &str) -> Value {
        let body: Value = serde_json::from_slice(&self.body).unwrap();
        self.reply(status, "");
        payloads(list(&body["messages"]))
    }

    pub fn reply(mut self, status: &str, body: &str) {
        let length = body.len();
        let answer = format!(
            "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}"
        );
        self.stream.write_all(answer.as_bytes()).unwrap();
    }
}
