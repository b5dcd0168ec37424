//! A listener's certificates, and the user that a client's certificate names.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use rustls::{
    RootCertStore, ServerConfig, ServerConnection, SupportedProtocolVersion,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem, pem::PemObject},
    server::{WebPkiClientVerifier, danger::ClientCertVerifier},
    version::{TLS12, TLS13},
};
use serde::{Deserialize, Serialize};
use x509_cert::{Certificate, der::Decode};

use crate::AccessError;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TlsConfig {
    /// PEM: the gateway's certificate, then any intermediates.
    pub cert: PathBuf,
    /// PEM: its private key, without a passphrase.
    pub key: PathBuf,
    /// PEM: the authorities whose client certificates log in.
    pub client_ca: Option<PathBuf>,
    /// Turns away a client that has no certificate. [default: false]
    #[serde(default)]
    pub require_client_cert: bool,
    /// The oldest version of TLS that a client may use. [default: "1.2"]
    pub min_version: Option<TlsVersion>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum TlsVersion {
    #[serde(rename = "1.2")]
    V1_2,
    #[serde(rename = "1.3")]
    V1_3,
}

/// The time in which every certificate of a chain is valid.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Validity {
    pub not_before: SystemTime,
    pub not_after: SystemTime,
}

impl Validity {
    /// A certificate whose dates cannot be read sets no bound, since clients may still accept it.
    fn of(chain: &[CertificateDer<'_>]) -> Self {
        /// The end of the year 9999, which X.509 uses for "never".
        const NEVER: Duration = Duration::from_secs(253_402_300_799);
        let (mut not_before, mut not_after) = (Duration::ZERO, NEVER);
        for certificate in chain.iter().flat_map(|der| Certificate::from_der(der)) {
            let validity = certificate.tbs_certificate().validity();
            not_before = not_before.max(validity.not_before.to_unix_duration());
            not_after = not_after.min(validity.not_after.to_unix_duration());
        }
        Self {
            not_before: SystemTime::UNIX_EPOCH + not_before,
            not_after: SystemTime::UNIX_EPOCH + not_after,
        }
    }

    /// Why clients refuse the chain at `now`, if they do.
    pub fn fault(&self, now: SystemTime) -> Option<&'static str> {
        if now > self.not_after {
            Some("has expired")
        } else if now < self.not_before {
            Some("is not valid yet")
        } else {
            None
        }
    }
}

impl TlsConfig {
    pub fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        [&mut self.cert, &mut self.key]
            .into_iter()
            .chain(&mut self.client_ca)
    }

    pub fn load(&self) -> Result<Arc<ServerConfig>, AccessError> {
        Ok(self.load_with_validity()?.0)
    }

    pub fn load_with_validity(&self) -> Result<(Arc<ServerConfig>, Validity), AccessError> {
        #[expect(deprecated, reason = "the other provider needs a large C build")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let clients = self.client_verifier(&provider)?;
        let chain = certificates(&self.cert)?;
        let validity = Validity::of(&chain);
        let versions: &[&SupportedProtocolVersion] = match self.min_version {
            None | Some(TlsVersion::V1_2) => &[&TLS13, &TLS12],
            Some(TlsVersion::V1_3) => &[&TLS13],
        };
        let key = PrivateKeyDer::from_pem_file(&self.key)
            .map_err(|error| pem_error(&self.key, error, "private key without a passphrase"))?;
        let config = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(versions)
            .and_then(|builder| {
                (builder.with_client_cert_verifier(clients)).with_single_cert(chain, key)
            })
            .map_err(|error| {
                let key = self.key.display();
                let problem = format!(
                    "cannot be used with the key {key} ({error}); the first certificate must be \
                     X.509 version 3, and made for that key"
                );
                AccessError::file(&self.cert, problem)
            })?;
        Ok((Arc::new(config), validity))
    }

    fn client_verifier(
        &self,
        provider: &Arc<CryptoProvider>,
    ) -> Result<Arc<dyn ClientCertVerifier>, AccessError> {
        let path = match &self.client_ca {
            Some(path) => path,
            None if self.require_client_cert => return Err(AccessError::NoClientCa),
            None => return Ok(WebPkiClientVerifier::no_client_auth()),
        };
        let mut roots = RootCertStore::empty();
        for authority in certificates(path)? {
            (roots.add(authority)).map_err(|error| AccessError::file(path, error))?;
        }
        let mut verifier =
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
        if !self.require_client_cert {
            verifier = verifier.allow_unauthenticated();
        }
        (verifier.build()).map_err(|error| AccessError::file(path, error))
    }
}

/// The common name of the client's verified certificate, once the handshake is over.
pub fn certificate_name(connection: &ServerConnection) -> Option<String> {
    if connection.is_handshaking() {
        return None;
    }
    let certificate = Certificate::from_der(connection.peer_certificates()?.first()?).ok()?;
    let name = certificate.tbs_certificate().subject().common_name();
    Some(name.ok()??.value().into_owned()).filter(|name| !name.is_empty())
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, AccessError> {
    CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .and_then(|all| match all.is_empty() {
            true => Err(pem::Error::NoItemsFound),
            false => Ok(all),
        })
        .map_err(|error| pem_error(path, error, "certificate"))
}

fn pem_error(path: &Path, error: pem::Error, wanted: &str) -> AccessError {
    match error {
        pem::Error::Io(error) => AccessError::file(path, error),
        _ => AccessError::file(path, format!("holds no {wanted} in PEM form")),
    }
}
