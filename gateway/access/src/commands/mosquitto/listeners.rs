//! Converts Mosquitto's listeners, and finds the one login that fits all of them.
//!
//! Mosquitto can give each listener its own users, rules and limits. Pith has one set, so it takes
//! the strictest where one is stricter, and stops the import where they are merely different.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    path::PathBuf,
};

use serde::Serialize;

use super::{
    Site,
    conf::{self, Conf, Protocol, Security},
};
use crate::tls::TlsConfig;

const MQTT_PORT: u16 = 1883;

#[derive(Serialize)]
pub struct Listener {
    listen: SocketAddr,
    websocket: bool,
    tls: Option<TlsConfig>,
}

/// How clients log in at the imported listeners.
#[derive(Default)]
pub struct Login {
    pub anonymous: bool,
    pub password_file: Option<PathBuf>,
    pub acl_file: Option<PathBuf>,
    /// Whether a client's id is replaced by its user name. `None` if the listeners differ.
    pub user_is_client: Option<bool>,
}

/// One of Mosquitto's listeners, with the settings that hold there.
struct Source<'a> {
    listener: &'a conf::Listener,
    security: &'a Security,
    address: SocketAddr,
    allows_anonymous: bool,
}

impl Source<'_> {
    fn note(&self, note: &str) -> String {
        match &self.listener.line {
            Some(line) => line.note(format!("{} ({note})", line.text)),
            None => format!("the default listener ({note})"),
        }
    }

    fn files(&self) -> [&Option<PathBuf>; 2] {
        [&self.security.password_file, &self.security.acl_file]
    }

    fn has_tls(&self) -> bool {
        self.listener.cert.is_some()
    }

    /// Why Pith cannot check clients here as Mosquitto does.
    fn obstacle(&self) -> Option<&'static str> {
        let theirs = self.listener;
        let takes_any_name = self.allows_anonymous && self.security.password_file.is_none();
        if self.has_tls() != theirs.key.is_some() || theirs.require_certificate && !self.has_tls() {
            Some("TLS needs both certfile and keyfile")
        } else if !theirs.require_certificate {
            (self.has_tls() && (theirs.identity_is_user || theirs.subject_is_user))
                .then_some("it takes names from certificates, but lacks require_certificate")
        } else if theirs.ca.is_none() {
            Some("require_certificate needs its authorities in one cafile")
        } else if theirs.identity_is_user {
            None
        } else if theirs.subject_is_user {
            Some("use_subject_as_username: Pith names a certificate's user by its common name")
        } else {
            (!takes_any_name).then_some(
                "require_certificate without use_identity_as_username needs a certificate and a \
                 password, and in Pith a certificate logs in alone",
            )
        }
    }

    fn convert(&self) -> Listener {
        let theirs = self.listener;
        let tls = theirs.cert.clone().zip(theirs.key.clone());
        Listener {
            listen: self.address,
            websocket: theirs.protocol == Protocol::WebSocket,
            tls: tls.map(|(cert, key)| TlsConfig {
                cert,
                key,
                // Otherwise Mosquitto never asks for a certificate, and none logs in.
                client_ca: theirs.ca.clone().filter(|_| theirs.require_certificate),
                require_client_cert: theirs.require_certificate,
                min_version: theirs.min_version,
            }),
        }
    }
}

impl Site {
    pub(super) fn add_listeners(&mut self, conf: &Conf) -> Login {
        let mut sources = self.find_sources(conf);
        let first_with = |file: usize| sources.iter().find(|it| it.files()[file].is_some());
        let model = first_with(0).or(first_with(1));
        let files = model.map_or([&None; 2], Source::files).map(Option::clone);
        sources.retain(|source| {
            if source.files() == files.each_ref() {
                return true;
            }
            let note = source.note("its password_file or acl_file differs from another's");
            match source.files() {
                [None, None] => self.skipped.push(note),
                _ => self.obstacles.push(note),
            }
            false
        });
        sources.iter().for_each(|source| self.add_listener(source));
        self.add_plain_listener();
        self.limit_connections(conf, &sources);

        // Pith's other listeners ask for no certificate, so they may have only what these give.
        let plain = Vec::from_iter(sources.iter().filter(|it| !it.listener.require_certificate));
        let is_open = |it: &&&Source| it.allows_anonymous && !it.listener.user_is_client;
        let open = plain.iter().filter(is_open).count();
        if (1..plain.len()).contains(&open) {
            let note = "some listeners refuse anonymous clients, so now all of them do";
            self.differences.push(note.into());
        }
        let renaming = sources.iter().filter(|it| it.listener.user_is_client);
        let [password_file, acl_file] = files;
        Login {
            anonymous: open > 0 && open == plain.len(),
            password_file: password_file.filter(|_| !plain.is_empty()),
            acl_file,
            user_is_client: match renaming.count() {
                0 => Some(false),
                count => (count == sources.len()).then_some(true),
            },
        }
    }

    /// The listeners that serve MQTT at an address that Pith can have.
    fn find_sources<'a>(&mut self, conf: &'a Conf) -> Vec<Source<'a>> {
        let is_local_only = conf.listeners.iter().all(|it| it.line.is_none());
        let mut sources = Vec::new();
        for listener in &conf.listeners {
            if listener.line.is_none() && !is_local_only {
                let why = "it belongs to no listener; move it below one";
                let stray = listener.first_option.as_ref();
                (self.obstacles).extend(stray.map(|it| it.note(format!("{} ({why})", it.key()))));
                continue;
            }
            let security = match conf.per_listener_settings {
                true => &listener.security,
                false => &conf.security,
            };
            let mut source = Source {
                listener,
                security,
                address: (Ipv4Addr::LOCALHOST, MQTT_PORT).into(),
                allows_anonymous: (listener.allow_anonymous.or(security.allow_anonymous))
                    .unwrap_or(is_local_only && security.password_file.is_none()),
            };
            match address(listener) {
                Ok(address) => {
                    source.address = address;
                    sources.push(source);
                }
                Err(why) => self.skipped.push(source.note(why)),
            }
        }
        sources
    }

    fn add_listener(&mut self, source: &Source<'_>) {
        let (theirs, ours) = (source.listener, source.convert());
        self.obstacles.extend_from_slice(&theirs.obstacles);
        (self.obstacles).extend(source.obstacle().map(|why| source.note(why)));
        if theirs.require_certificate && !theirs.identity_is_user {
            let note = "a client's certificate now logs it in as the user of its common name";
            self.differences.push(source.note(note));
        }
        if theirs.user_is_client {
            let note = "clients keep their own ids, and none can take another user's session";
            self.differences.push(source.note(note));
        }
        let mqtt = &mut self.config.mqtt;
        if mqtt.listen.is_none() && !ours.websocket && ours.tls.is_none() {
            mqtt.listen = Some(ours.listen);
        } else {
            mqtt.listener.push(ours);
        }
    }

    fn add_plain_listener(&mut self) {
        let mqtt = &mut self.config.mqtt;
        if mqtt.listen.is_none() {
            let is_taken = (mqtt.listener.iter()).any(|other| other.listen.port() == MQTT_PORT);
            let port = if is_taken { 0 } else { MQTT_PORT };
            let address = mqtt.listen.insert((Ipv4Addr::LOCALHOST, port).into());
            let note = format!("Pith always has a plain listener, here on {address}");
            self.differences.push(note);
        }
    }

    fn limit_connections(&mut self, conf: &Conf, sources: &[Source<'_>]) {
        let listeners = sources.iter().map(|source| source.listener);
        let limits = listeners.chain(conf.listeners.iter().filter(|it| it.line.is_none()));
        let least = limits.filter_map(|listener| listener.connections).min();
        if let Some(least) = least {
            self.differences.push(format!(
                "max_connections was for one listener; `limits.connections` = {least} is for all \
                 of them together, and for HTTP"
            ));
        }
        self.config.limits.connections = least.into_iter().chain(conf.connections).min();
    }
}

/// The error says why the listener is skipped.
fn address(theirs: &conf::Listener) -> Result<SocketAddr, &'static str> {
    let port = theirs.port.unwrap_or(MQTT_PORT);
    let host = (theirs.host.as_deref()).or(theirs.line.is_none().then_some("localhost"));
    let host: IpAddr = match (host, theirs.is_ipv6_only) {
        _ if theirs.protocol == Protocol::HttpApi => return Err("http_api does not serve MQTT"),
        _ if port == 0 => return Err("Pith has no MQTT on Unix sockets"),
        (None, false) => Ipv4Addr::UNSPECIFIED.into(),
        (None, true) => Ipv6Addr::UNSPECIFIED.into(),
        (Some("localhost"), false) => Ipv4Addr::LOCALHOST.into(),
        (Some("localhost"), true) => Ipv6Addr::LOCALHOST.into(),
        (Some(host), _) => (host.parse()).map_err(|_| "add it to pith.toml by its IP address")?,
    };
    if host == Ipv6Addr::UNSPECIFIED {
        return Err("on [::] Pith takes IPv4 too; add it to pith.toml if that is wanted");
    }
    Ok((host, port).into())
}
