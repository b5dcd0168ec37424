//! The guard against DNS rebinding, for the HTTP and WebSocket listeners.

use std::net::IpAddr;

/// Whether `host`, from a `Host` header and without its port, is known to mean this gateway.
///
/// The owner of any other name can point it at the gateway. A browser then takes that owner's
/// pages and the gateway for one origin.
pub fn is_own_host(host: &str, listed: &[String]) -> bool {
    let name = host.trim_end_matches('.');
    name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || name.eq_ignore_ascii_case("localhost")
        || listed.iter().any(|own| own.eq_ignore_ascii_case(name))
}
