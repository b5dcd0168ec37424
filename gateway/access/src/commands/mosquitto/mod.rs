//! A Mosquitto site as Pith's configuration, which is never more open than the site was.
//!
//! `conf` reads the options, `listeners` converts the listeners, and `acl` converts the rules. A
//! line that restricts clients and cannot be converted is an obstacle, and stops the import.

mod acl;
mod conf;
mod harmless;
mod line;
mod listeners;

use std::{
    collections::BTreeSet,
    net::SocketAddr,
    num::NonZero,
    path::{Path, PathBuf},
};

use encoding_rs::Encoding;
use serde::Serialize;

use self::{
    conf::Conf,
    listeners::{Listener, Login},
};
use crate::{
    AccessError, AuthConfig,
    password::Hash,
    users::{User, Users, check_name},
};

pub const USERS_FILE: &str = "users.toml";

#[derive(Default)]
pub struct Site {
    pub config: Config,
    pub users: Users,
    pub skipped: Vec<String>,
    pub differences: Vec<String>,
    /// With any of these, the configuration must not be written.
    pub obstacles: Vec<String>,
}

/// The parts of pith.toml that an import fills.
#[derive(Default, Serialize)]
pub struct Config {
    mqtt: Mqtt,
    #[serde(skip_serializing_if = "Limits::is_unset")]
    limits: Limits,
    pub auth: AuthConfig,
}

#[derive(Default, Serialize)]
struct Mqtt {
    listen: Option<SocketAddr>,
    max_keep_alive_s: Option<NonZero<u16>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    listener: Vec<Listener>,
}

#[derive(Default, PartialEq, Serialize)]
struct Limits {
    connections: Option<NonZero<u32>>,
    sessions: Option<NonZero<u32>>,
    packet_bytes: Option<NonZero<u32>>,
    payload_bytes: Option<NonZero<u32>>,
}

impl Limits {
    fn is_unset(&self) -> bool {
        *self == Self::default()
    }
}

pub fn convert(path: &Path, encoding: &'static Encoding) -> Result<Site, AccessError> {
    let conf = Conf::read(path, encoding)?;
    let mut site = Site {
        skipped: conf.skipped.clone(),
        obstacles: conf.obstacles.clone(),
        ..Site::default()
    };
    site.config.mqtt.max_keep_alive_s = conf.max_keep_alive_s;
    site.config.limits.sessions = conf.sessions;
    site.config.limits.packet_bytes = conf.packet_bytes;
    site.config.limits.payload_bytes = conf.payload_bytes;
    let login = site.add_listeners(&conf);
    if site.obstacles.is_empty() {
        site.add_login(&login, encoding)?;
    }
    Ok(site)
}

impl Site {
    fn add_login(&mut self, login: &Login, encoding: &'static Encoding) -> Result<(), AccessError> {
        self.config.auth.anonymous = Some(login.anonymous);
        self.config.auth.users = Some(USERS_FILE.into());
        if let Some(path) = &login.password_file {
            self.add_users(path, encoding)?;
        }
        let mut rules_of = |file: &Option<PathBuf>, user_is_client| match file {
            Some(path) => acl::read(path, encoding, user_is_client, &mut self.skipped)
                .map(|acl| acl.into_rules(self.users.user.keys())),
            None => Ok(acl::allow_all()),
        };
        let files = [&login.anonymous_acl_file, &login.acl_file];
        self.config.auth.rule = match files {
            [None, None] => Vec::new(),
            [anonymous, users] if anonymous == users => rules_of(users, login.user_is_client)?,
            [anonymous, users] => acl::join(
                rules_of(anonymous, Some(false))?,
                rules_of(users, login.user_is_client)?,
            ),
        };
        let (has_users, has_acl) = (!self.users.user.is_empty(), login.acl_file.is_some());
        let notes = [
            (
                files[0].is_some() != files[1].is_some(),
                "the clients that had no acl_file now have a rule for `#`, which leaves out the \
                 topics that start with `$`",
            ),
            (
                has_users && !has_acl,
                "$SYS is now for administrators: set `admin = true` for them in users.toml",
            ),
            (
                login.anonymous && !has_users && has_acl,
                "without passwords, a client that only claims a user name is anonymous",
            ),
            (
                login.anonymous && !has_users,
                "until there is a user, anyone on this machine may use the console",
            ),
            (
                !login.anonymous && !has_users,
                "no password logs in yet: `pith user add NAME` adds one",
            ),
        ];
        let that_apply = notes.into_iter().filter(|&(applies, _)| applies);
        (self.differences).extend(that_apply.map(|(_, note)| note.to_owned()));
        Ok(())
    }

    fn add_users(&mut self, path: &Path, encoding: &'static Encoding) -> Result<(), AccessError> {
        let mut seen = BTreeSet::new();
        for line in line::read(path, encoding)? {
            if let Err(why) = self.add_user(&line.text, &mut seen) {
                self.skipped.push(line.note(why));
            }
        }
        Ok(())
    }

    fn add_user(&mut self, entry: &str, seen: &mut BTreeSet<String>) -> Result<(), String> {
        let (name, hash) = entry
            .split_once(':')
            .ok_or("a line that is not NAME:HASH")?;
        let name = name.trim_end();
        check_name(name)?;
        if !seen.insert(name.to_owned()) {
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
