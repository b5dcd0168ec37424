//! Joining a parent, and letting a child in.

use std::{convert::Infallible, io, net::SocketAddr, num::NonZeroU16, sync::Arc, time::Duration};

use pith_access::{Credentials, Identity, tls};
use pith_plugin::{Reason, Refusal, Reject};
use rustls::ServerConfig;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

use super::{
    Hub,
    codec::{Greeting, Hello},
    config::Parent,
    link::Link,
};
use crate::{
    Error, Kind, Name,
    dial::{self, Dialer, HANDSHAKE},
    duty,
    status::Report,
    wire::{Stream, Wire},
};

const HEARTBEAT_S: NonZeroU16 = NonZeroU16::new(10).unwrap();
/// The pause after `accept` fails, as it does while no file descriptor is free.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

async fn greeting(wire: &mut Wire) -> io::Result<Greeting> {
    loop {
        if let Some(greeting) = Greeting::read(&mut wire.input)? {
            return Ok(greeting);
        }
        wire.turn().await?;
    }
}

pub struct Uplink {
    hub: Arc<Hub>,
    dialer: Dialer,
    hello: Hello,
    report: Arc<Report>,
}

pub fn prepare(own: &Name, config: &Parent) -> Result<(Dialer, Hello), Error> {
    let wrong = |problem| Error::Config(format!("parent {}: {problem}", config.address));
    let dialer = Dialer::new(&config.address, config.tls.as_ref()).map_err(wrong)?;
    let password = dial::password(config.password.as_ref(), config.password_file.as_deref());
    let hello = Hello {
        name: own.clone(),
        password: password.map_err(wrong)?,
        heartbeat_s: config.heartbeat_s.unwrap_or(HEARTBEAT_S),
        max_bytes_per_s: config.max_bytes_per_s,
    };
    Ok((dialer, hello))
}

impl Uplink {
    pub fn new(hub: &Arc<Hub>, config: &Parent) -> Result<Self, Error> {
        let (dialer, hello) = prepare(&hub.name, config)?;
        Ok(Self {
            hub: hub.clone(),
            dialer,
            hello,
            report: hub.statuses.add(Kind::Parent, &config.address),
        })
    }

    pub async fn run(mut self) {
        loop {
            duty::until_ready(&self.hub.context).await;
            let mut up_since = None;
            let connection = async {
                let (wire, link) = timeout(HANDSHAKE, self.join()).await??;
                up_since = Some(Instant::now());
                link.run(wire, self.hello.heartbeat_s).await
            };
            let Err(error): io::Result<Infallible> = connection.await;
            self.report.down(error);
            sleep(
                self.dialer
                    .pause(up_since.map_or(Duration::ZERO, |since| since.elapsed())),
            )
            .await;
        }
    }

    async fn join(&self) -> io::Result<(Wire, Link<'_>)> {
        let mut wire = Wire::new(self.dialer.connect().await?);
        wire.assign(self.hello.max_bytes_per_s, self.report.clone());
        Greeting::Hello(self.hello.clone()).write(&mut wire.output);
        let link = match greeting(&mut wire).await? {
            Greeting::Welcome(parent) => Link::attach(&self.hub, parent, None, self.report.clone()),
            Greeting::Refusal(cause) => Err(format!("the parent refused: {cause}")),
            Greeting::Hello(_) => Err("the other end is not a parent".into()),
        };
        Ok((wire, link.map_err(io::Error::other)?))
    }
}

/// The port that children connect to.
pub struct Listener {
    pub socket: TcpListener,
    /// A reload replaces it for the connections that come after.
    pub tls: Option<watch::Receiver<Arc<ServerConfig>>>,
}

impl Listener {
    pub(super) async fn serve(self, hub: Arc<Hub>) {
        let mut children = JoinSet::new();
        loop {
            let accepted = self.socket.accept().await;
            while children.try_join_next().is_some() {}
            let Ok((socket, from)) = accepted else {
                sleep(ACCEPT_RETRY).await;
                continue;
            };
            if duty::check(&hub.context).is_err() {
                continue;
            }
            let Ok(slot) = hub.context.connection("tier") else {
                continue;
            };
            let (hub, tls) = (
                hub.clone(),
                self.tls.as_ref().map(|tls| tls.borrow().clone()),
            );
            children.spawn(async move {
                let _slot = slot;
                serve_child(&hub, socket, from, tls).await;
            });
        }
    }
}

async fn serve_child(
    hub: &Hub,
    socket: TcpStream,
    from: SocketAddr,
    tls: Option<Arc<ServerConfig>>,
) {
    let reject = |reason, client: Option<&str>, cause: &dyn std::fmt::Display| {
        let refusal = Refusal::new(reason, format!("a child at {from} cannot join: {cause}"));
        hub.context.reject(
            &refusal,
            Reject {
                client,
                ..Reject::default()
            },
        );
    };
    let heard = timeout(HANDSHAKE, hear(socket, tls)).await;
    let (mut wire, hello, certificate_name) = match heard.unwrap_or_else(|late| Err(late.into())) {
        Ok(heard) => heard,
        // A port check opens and closes without a word.
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return,
        Err(error) => return reject(Reason::Malformed, None, &error),
    };
    let attached = log_in(hub, &hello, certificate_name.as_deref(), from)
        .await
        .and_then(|identity| {
            let report = hub.statuses.add(Kind::Child, &hello.name);
            Ok((
                Link::attach(hub, hello.name.clone(), Some(identity), report.clone())?,
                report,
            ))
        });
    match attached {
        Ok((link, report)) => {
            wire.assign(hello.max_bytes_per_s, report.clone());
            Greeting::Welcome(hub.name.clone()).write(&mut wire.output);
            let Err(error) = link.run(wire, hello.heartbeat_s).await;
            report.down(error);
        }
        Err(cause) => {
            reject(Reason::Auth, Some(&hello.name), &cause);
            Greeting::Refusal(cause).write(&mut wire.output);
            // The child closes when it has read that.
            let closed = async {
                while wire.turn().await.is_ok() {
                    wire.input.clear();
                }
            };
            let _ = timeout(HANDSHAKE, closed).await;
        }
    }
}

async fn hear(
    socket: TcpStream,
    tls: Option<Arc<ServerConfig>>,
) -> io::Result<(Wire, Hello, Option<String>)> {
    socket.set_nodelay(true)?;
    let (stream, certificate_name): (Box<dyn Stream>, _) = match tls {
        None => (Box::new(socket), None),
        Some(config) => {
            let secured = TlsAcceptor::from(config).accept(socket).await?;
            let name = tls::certificate_name(secured.get_ref().1);
            (Box::new(secured), name)
        }
    };
    let mut wire = Wire::new(stream);
    match greeting(&mut wire).await? {
        Greeting::Hello(hello) => Ok((wire, hello, certificate_name)),
        _ => Err(io::Error::other("it did not say hello")),
    }
}

/// A child shapes the ways of the whole network, so an ordinary login is not enough.
async fn log_in(
    hub: &Hub,
    hello: &Hello,
    certificate_name: Option<&str>,
    from: SocketAddr,
) -> Result<Identity, String> {
    let (policy, name, children) = (hub.context.policy(), &*hello.name, &hub.config.children);
    let credentials = Credentials {
        client: name,
        user: Some(name),
        password: Some(hello.password.as_bytes()),
        certificate_name,
        node: None,
        peer: from.ip(),
    };
    let identity = policy
        .login(credentials)
        .await
        .map_err(|denied| denied.to_string())?;
    if let Some(user) = identity.user.as_deref().filter(|&user| user != name) {
        return Err(format!(
            "its certificate is for {user}, and its `name` must be that too"
        ));
    }
    let is_listed = children.iter().any(|child| child == name || child == "*");
    if !(is_listed || children.is_empty() && policy.is_open()) {
        return Err(format!("{name} is not in the parent's `tier.children`"));
    }
    Ok(identity)
}
