//! Where callbacks may go: `allow` under `[rest.callbacks]`. Users choose the URLs, so without this
//! list they could make the gateway call into its own network.

use std::{
    net::{IpAddr, SocketAddr},
    sync::LazyLock,
};

use ipnet::IpNet;
use serde::Deserialize;
use url::{Host, Url};

/// The networks that are not the public internet, or that reach it only by way of another address.
static NOT_PUBLIC: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    let networks = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 \
        192.0.0.0/24 192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 \
        203.0.113.0/24 224.0.0.0/3 ::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 2002::/16 3fff::/20";
    networks.split(' ').flat_map(str::parse).collect()
});

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
pub struct Destinations(Vec<Destination>);

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
struct Destination {
    place: Place,
    /// `None` allows every port.
    port: Option<u16>,
}

#[derive(Debug, Clone, PartialEq)]
enum Place {
    Name(String),
    /// Every name with this suffix, which starts with a dot.
    Below(String),
    Network(IpNet),
}

impl TryFrom<String> for Destination {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(&text).ok_or_else(|| {
            format!(
                "{text:?} is no destination; write one like \"hooks.example.com\", \
                 \"*.example.com:443\", \"10.0.0.7:8080\" or \"10.1.0.0/16\""
            )
        })
    }
}

impl Destination {
    fn parse(text: &str) -> Option<Self> {
        let address = || text.parse::<IpAddr>().map(IpNet::from);
        if let Ok(network) = text.parse().or_else(|_| address()) {
            let place = Place::Network(network);
            return Some(Self { place, port: None });
        }
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) => (host, Some(port.parse().ok()?)),
            None => (text, None),
        };
        let parent = host.strip_prefix("*.");
        let place = match (Host::parse(parent.unwrap_or(host)).ok()?, parent) {
            (Host::Domain(name), _) if name.contains('*') => return None,
            (Host::Domain(name), None) => Place::Name(name),
            (Host::Domain(name), Some(_)) => Place::Below(format!(".{name}")),
            (Host::Ipv4(address), None) => Place::Network(IpAddr::V4(address).into()),
            (Host::Ipv6(address), None) => Place::Network(IpAddr::V6(address).into()),
            _ => return None,
        };
        Some(Self { place, port })
    }
}

impl Destinations {
    /// Whether a URL's name or address is listed. This looks nothing up.
    pub fn check(&self, url: &Url) -> Result<(), String> {
        let ("http" | "https", Some(host), Some(port)) =
            (url.scheme(), url.host(), url.port_or_known_default())
        else {
            return Err("a callback's URL must start with http:// or https://".into());
        };
        let is_listed = match host {
            Host::Ipv4(address) => self.list(address.into(), port),
            Host::Ipv6(address) => self.list(address.into(), port),
            Host::Domain(name) => self.on(port).any(|place| match place {
                Place::Name(listed) => name == listed,
                Place::Below(ending) => name.ends_with(ending),
                Place::Network(_) => false,
            }),
        };
        is_listed.then_some(()).ok_or_else(|| {
            format!(
                "callbacks may not go to {host}:{port}; an administrator can add it to `allow` under [rest.callbacks]"
            )
        })
    }

    /// Whoever controls a name can point it anywhere, so a private address must be listed too.
    pub fn admit_behind_a_name(&self, address: SocketAddr) -> bool {
        let ip = address.ip().to_canonical();
        self.list(ip, address.port()) || !NOT_PUBLIC.iter().any(|it| it.contains(&ip))
    }

    fn list(&self, address: IpAddr, port: u16) -> bool {
        let address = address.to_canonical();
        (self.on(port)).any(|place| matches!(place, Place::Network(it) if it.contains(&address)))
    }

    fn on(&self, port: u16) -> impl Iterator<Item = &Place> {
        let fits = move |it: &&Destination| it.port.is_none_or(|listed| listed == port);
        self.0.iter().filter(fits).map(|it| &it.place)
    }
}

/// These compare text and numbers, and open no socket.
#[cfg(test)]
mod tests {
    use super::*;

    fn listed(entries: &[&str]) -> Destinations {
        let parse = |text: &&str| Destination::parse(text).unwrap();
        Destinations(entries.iter().map(parse).collect())
    }

    #[test]
    fn a_url_must_be_listed_by_its_name_or_its_address() {
        let list = listed(&[
            "Hooks.example",
            "*.b.example:443",
            "192.0.2.0/25",
            "[2001:db8::1]:81",
        ]);
        for (url, is_allowed) in [
            ("http://hooks.EXAMPLE:9/x", true),
            ("http://hooks.example.other.example/", false),
            ("http://hooks.example@other.example/", false),
            ("ftp://hooks.example/", false),
            ("https://a.b.example/", true),
            ("http://a.b.example/", false),
            ("https://ab.example/", false),
            ("http://192.0.2.127/", true),
            ("http://[::ffff:192.0.2.1]/", true),
            ("http://192.0.2.128/", false),
            ("http://[2001:db8::1]:81/", true),
            ("http://[2001:db8::1]:82/", false),
        ] {
            let url = url.parse().unwrap();
            assert_eq!(list.check(&url).is_ok(), is_allowed, "{url}");
            assert!(Destinations::default().check(&url).is_err());
        }
    }

    #[test]
    fn a_name_leads_only_to_public_or_listed_addresses() {
        assert_eq!(NOT_PUBLIC.len(), 21);
        let list = listed(&["10.1.0.0/16"]);
        let admits =
            |ip: &str| list.admit_behind_a_name((ip.parse::<IpAddr>().unwrap(), 80).into());
        for ip in ["10.1.2.3", "172.32.0.1", "2a00::1"] {
            assert!(admits(ip), "{ip}");
        }
        for ip in [
            "10.2.0.1",
            "127.0.0.2",
            "0.0.0.0",
            "169.254.7.7",
            "::1",
            "::ffff:127.0.0.1",
            "fd00::1",
            "fe80::1",
            "64:ff9b::a00:1",
        ] {
            assert!(!admits(ip), "{ip}");
        }
    }

    #[test]
    fn what_is_no_destination_is_refused() {
        for text in [
            "",
            "*",
            "https://a.example/",
            "a.example:http",
            "a*.example",
            "*.10.0.0.1",
            "10.0.0.0/33",
        ] {
            assert_eq!(Destination::parse(text), None, "{text}");
        }
    }
}
