//! A Mosquitto site as Pith's configuration. What cannot be carried over is left out and listed,
//! and a listener that would lose a protection is left out whole.

mod acl;
mod conf;
mod line;

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    num::NonZero,
    path::Path,
};

use serde::Serialize;

use self::conf::{Conf, Security};
use crate::{
    AccessError, AuthConfig,
    password::Hash,
    tls::TlsConfig,
    users::{User, Users, check_name},
};

pub const USERS_FILE: &str = "users.toml";
const MQTT_PORT: u16 = 1883;

#[derive(Default)]
pub struct Site {
    pub config: Config,
    pub users: Users,
    pub skipped: Vec<String>,
    pub differences: Vec<String>,
}

/// The parts of pith.toml that an import fills.
#[derive(Default, Serialize)]
pub struct Config {
    mqtt: Mqtt,
    limits: Option<Limits>,
    pub auth: AuthConfig,
}

#[derive(Default, Serialize)]
struct Mqtt {
    listen: Option<SocketAddr>,
    max_keep_alive_s: Option<NonZero<u16>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    listener: Vec<Listener>,
}

#[derive(Serialize)]
struct Listener {
    listen: SocketAddr,
    websocket: bool,
    tls: Option<TlsConfig>,
}

#[derive(Serialize)]
struct Limits {
    packet_bytes: NonZero<u32>,
}

pub fn convert(path: &Path) -> Result<Site, AccessError> {
    let conf = Conf::read(path)?;
    let mut site = Site {
        skipped: conf.skipped.clone(),
        ..Site::default()
    };
    site.config.mqtt.max_keep_alive_s = conf.max_keep_alive_s;
    site.config.limits = (conf.packet_bytes).map(|packet_bytes| Limits { packet_bytes });

    // Pith has one set of users and rules: the first that has passwords, or else the first.
    let each = (conf.listeners.iter()).map(|listener| &listener.security);
    let security = each
        .filter(|_| conf.per_listener_settings)
        .min_by_key(|security| security.password_file.is_none())
        .unwrap_or(&conf.security);
    site.add_listeners(&conf, security);
    site.add_security(&conf, security)?;
    Ok(site)
}

impl Site {
    fn add_listeners(&mut self, conf: &Conf, security: &Security) {
        let mqtt = &mut self.config.mqtt;
        for theirs in &conf.listeners {
            let Some(line) = &theirs.line else { continue };
            let converted = if conf.per_listener_settings && !same(&theirs.security, security) {
                Err("its passwords, ACL or allow_anonymous differ from the imported ones".into())
            } else {
                convert_listener(theirs)
            };
            match converted {
                Ok(ours) if mqtt.listen.is_none() && !ours.websocket && ours.tls.is_none() => {
                    mqtt.listen = Some(ours.listen);
                }
                Ok(ours) => {
                    if theirs.require_certificate && !theirs.identity_is_user {
                        self.differences.push(line.note(
                            "a client's certificate now logs it in as the user of its common \
                             name, with no password",
                        ));
                    }
                    mqtt.listener.push(ours);
                }
                Err(why) => (self.skipped).push(line.note(format!("{} ({why})", line.text))),
            }
        }
        if mqtt.listen.is_none() {
            let is_taken = (mqtt.listener.iter()).any(|other| other.listen.port() == MQTT_PORT);
            let port = if is_taken { 0 } else { MQTT_PORT };
            let address = mqtt.listen.insert((Ipv4Addr::LOCALHOST, port).into());
            if !conf.listeners.is_empty() {
                let note = format!("Pith always has a plain listener, here on {address}");
                self.differences.push(note);
            }
        }
    }

    fn add_security(&mut self, conf: &Conf, security: &Security) -> Result<(), AccessError> {
        let is_local_only = conf.listeners.is_empty() && security.password_file.is_none();
        let anonymous = security.allow_anonymous.unwrap_or(is_local_only);
        self.config.auth.anonymous = Some(anonymous && !conf.has_plugin);
        self.config.auth.users = Some(USERS_FILE.into());
        if let Some(path) = &security.password_file {
            self.add_users(path)?;
        }
        if let Some(path) = &security.acl_file {
            self.config.auth.rule = acl::read(path, &mut self.skipped)?;
        }
        let has_users = !self.users.user.is_empty();
        let notes = [
            (
                conf.has_plugin,
                "a plugin may have limited clients: anonymous access is off until you have \
                 written its rules as [[auth.rule]]",
            ),
            (
                has_users && security.acl_file.is_none(),
                "$SYS is now for administrators: set `admin = true` for them in users.toml",
            ),
            (
                anonymous && !has_users && security.acl_file.is_some(),
                "without passwords, a client that only claims a user name is anonymous",
            ),
            (
                !anonymous && !has_users,
                "no password logs in yet: `pith user add NAME` adds one",
            ),
        ];
        let that_apply = notes.into_iter().filter(|&(applies, _)| applies);
        (self.differences).extend(that_apply.map(|(_, note)| note.to_owned()));
        Ok(())
    }

    fn add_users(&mut self, path: &Path) -> Result<(), AccessError> {
        for line in line::read(path)? {
            if let Err(why) = self.add_user(&line.text) {
                self.skipped.push(line.note(why));
            }
        }
        Ok(())
    }

    fn add_user(&mut self, entry: &str) -> Result<(), String> {
        let (name, hash) = entry
            .split_once(':')
            .ok_or("a line that is not NAME:HASH")?;
        let name = name.trim_end();
        check_name(name)?;
        if self.users.user.contains_key(name) {
            return Err(format!("a second entry for the user {name:?}"));
        }
        let hash = Hash::try_from(hash.trim_start().to_owned());
        let user = User {
            password: Some(hash.map_err(|why| format!("the user {name:?} ({why})"))?),
            ..User::default()
        };
        self.users.user.insert(name.to_owned(), user);
        Ok(())
    }
}

fn same(one: &Security, other: &Security) -> bool {
    one.allow_anonymous.unwrap_or(false) == other.allow_anonymous.unwrap_or(false)
        && (&one.password_file, &one.acl_file) == (&other.password_file, &other.acl_file)
}

fn convert_listener(theirs: &conf::Listener) -> Result<Listener, String> {
    if let Some(key) = &theirs.lost_protection {
        return Err(format!("it relies on {key}, which Pith does not have"));
    }
    let port = theirs.port.unwrap_or(MQTT_PORT);
    let host: IpAddr = match theirs.host.as_deref() {
        _ if port == 0 => return Err("Pith has no MQTT on Unix sockets".into()),
        None => Ipv4Addr::UNSPECIFIED.into(),
        Some("localhost") => Ipv4Addr::LOCALHOST.into(),
        Some(host) => (host.parse()).map_err(|_| "add it to pith.toml by its IP address")?,
    };
    let required = theirs.require_certificate;
    let tls = match (theirs.cert.clone(), theirs.key.clone()) {
        _ if required && theirs.ca.is_none() => {
            return Err("client certificates need their authorities in one cafile".into());
        }
        (Some(cert), Some(key)) => Some(TlsConfig {
            cert,
            key,
            // Otherwise Mosquitto never asks for a certificate, and none logs in.
            client_ca: theirs.ca.clone().filter(|_| required),
            require_client_cert: required,
            min_version: None,
        }),
        (None, None) if !required => None,
        _ => return Err("TLS needs both certfile and keyfile".into()),
    };
    Ok(Listener {
        listen: (host, port).into(),
        websocket: theirs.websocket,
        tls,
    })
}
