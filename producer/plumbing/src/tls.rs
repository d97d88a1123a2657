//! The process's cryptography provider, and the files of certificates that a client trusts and shows.

use std::{
    fmt::Display,
    path::{Path, PathBuf},
};

use rustls::{
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};
use secrecy::ExposeSecret;

use crate::secret::Secret;

/// Makes `ring` the process's TLS provider, unless it has one already. Call it before making any TLS client:
/// rustls panics at first use when a program's dependencies enable two providers and nobody has chosen.
pub fn install_crypto() {
    let _already_installed = crypto_provider().install_default();
}

/// The provider of all our TLS.
#[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds with a C compiler alone")]
pub fn crypto_provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// The contents of a PEM file that holds at least one certificate.
#[derive(Clone, Debug)]
pub struct CaFile {
    /// The file's text, for libraries that parse it themselves.
    pub pem: String,
    /// Each certificate in it.
    pub certificates: Vec<CertificateDer<'static>>,
}

/// A CA file cannot be read, or holds no certificate.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}: {reason}", path.display())]
pub struct BadCaFile {
    path: PathBuf,
    reason: String,
}

impl CaFile {
    /// Reads and checks the file now, so that a mistake shows at start-up and not as a failed handshake.
    pub fn read(path: &Path) -> Result<Self, BadCaFile> {
        let bad = |reason: &dyn Display| BadCaFile { path: path.into(), reason: reason.to_string() };
        let bytes = std::fs::read(path).map_err(|error| bad(&error))?;
        match CertificateDer::pem_slice_iter(&bytes).collect::<Result<Vec<_>, _>>() {
            // Comments between the certificates may be in any encoding.
            Ok(certificates) if !certificates.is_empty() => {
                Ok(Self { pem: String::from_utf8_lossy(&bytes).into_owned(), certificates })
            }
            Ok(_) => Err(bad(&"the file holds no PEM certificate")),
            Err(error) => {
                Err(bad(&format_args!("the file holds no PEM certificate that can be read: {error}")))
            }
        }
    }

    /// The certificates, as reqwest takes them.
    #[cfg(feature = "http")]
    pub fn for_reqwest(&self) -> Vec<reqwest::Certificate> {
        // With rustls this only copies the bytes. They are checked when the client is built.
        self.certificates.iter().filter_map(|der| reqwest::Certificate::from_der(der).ok()).collect()
    }
}

/// Where a client of RabbitMQ or Redis finds its certificates. They are read for each connection, so that they can
/// be rotated.
#[derive(Clone, Debug, Default)]
pub struct ClientTls {
    /// The authorities to trust.
    pub ca_file: Option<PathBuf>,
    /// What to show a server that asks for a certificate.
    pub identity: Option<Identity>,
}

/// A certificate to show, in PEM.
#[derive(Clone, Debug)]
pub struct Identity {
    /// The certificate, and then any intermediate ones.
    pub certificate: Secret,
    /// Its private key, with no passphrase.
    pub key: Secret,
}

/// What the files of a [`ClientTls`] held at one moment. It has no `Debug`, because of the key.
#[derive(Clone, PartialEq, Eq)]
pub struct ClientPems {
    /// The authorities to trust.
    pub authorities: Option<String>,
    /// The client certificate and its key.
    pub identity: Option<(String, String)>,
}

/// One of the files of a [`ClientTls`] cannot be used. The message holds nothing of a key.
#[derive(Clone, Debug, thiserror::Error)]
pub enum BadTls {
    /// The authorities.
    #[error("cannot use the CA file {0}")]
    Authorities(BadCaFile),
    /// The certificate or its key.
    #[error("cannot use the client certificate: {0}")]
    Identity(String),
}

impl ClientTls {
    /// Reads and checks the files.
    pub fn read(&self) -> Result<ClientPems, BadTls> {
        let authorities = self.ca_file.as_deref().map(CaFile::read).transpose();
        Ok(ClientPems {
            authorities: authorities.map_err(BadTls::Authorities)?.map(|file| file.pem),
            identity: self.identity.as_ref().map(Identity::read).transpose().map_err(BadTls::Identity)?,
        })
    }
}

impl Identity {
    /// Reads and checks the files. An error holds nothing of the key.
    pub fn certified_key(&self) -> Result<CertifiedKey, String> {
        self.parse().map(|(_, certified)| certified)
    }

    fn read(&self) -> Result<(String, String), String> {
        self.parse().map(|(pems, _)| pems)
    }

    fn parse(&self) -> Result<((String, String), CertifiedKey), String> {
        let text = |secret: &Secret| {
            secret.read().map(|text| text.expose_secret().to_owned()).map_err(|error| error.to_string())
        };
        let (certificate, key) = (text(&self.certificate)?, text(&self.key)?);
        let chain = CertificateDer::pem_slice_iter(certificate.as_bytes()).collect::<Result<Vec<_>, _>>();
        let chain = chain.ok().filter(|chain| !chain.is_empty()).ok_or("it is no PEM certificate")?;
        let private = PrivateKeyDer::from_pem_slice(key.as_bytes())
            .map_err(|_| "its key is no PEM private key, or has a passphrase")?;
        match CertifiedKey::from_der(chain, private, &crypto_provider()) {
            Ok(certified) => Ok(((certificate, key), certified)),
            Err(rustls::Error::InconsistentKeys(_)) => Err("the key belongs to another certificate".into()),
            Err(error) => Err(error.to_string()),
        }
    }
}
