//! The process's cryptography provider, and the files of certificates that `ca_file` settings name.

use std::{
    fmt::Display,
    path::{Path, PathBuf},
};

use rustls::{
    crypto::CryptoProvider,
    pki_types::{CertificateDer, pem::PemObject},
};

/// Makes `ring` the process's TLS provider, unless it has one already. Call it before making any TLS client:
/// rustls panics at first use when a program's dependencies enable two providers and nobody has chosen.
pub fn install_crypto() {
    let _already_installed = crypto_provider().install_default();
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds with a C compiler alone")]
pub(crate) fn crypto_provider() -> CryptoProvider {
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
