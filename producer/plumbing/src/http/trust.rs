//! Which certificates a platform's or a webhook's HTTPS server may show. There is no way to turn checking off.

use std::{path::PathBuf, sync::Arc};

use reqwest::ClientBuilder;
use rustls::{
    DigitallySignedStruct, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, ServerName, UnixTime},
};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use vmjobs_schemas::Problem;

use crate::tls::{CaFile, crypto_provider};

/// The certificates to accept. By default, those that the operating system does.
#[derive(Clone, Debug, Default)]
pub struct Trust {
    /// Accept only certificates issued by an authority in this PEM file.
    pub ca_file: Option<PathBuf>,
    /// Accept only these very certificates, whoever issued them.
    pub fingerprints: Vec<Fingerprint>,
}

/// The SHA-256 of a certificate, in hexadecimal with or without colons.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Fingerprint([u8; 32]);

impl TryFrom<String> for Fingerprint {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let bytes = hex::decode(text.trim().replace(':', "")).ok().and_then(|bytes| bytes.try_into().ok());
        bytes.map(Self).ok_or("expected a SHA-256 fingerprint: 32 pairs of hexadecimal digits")
    }
}

impl Trust {
    pub(super) fn apply(&self, client: ClientBuilder) -> Result<ClientBuilder, Problem> {
        match (&self.ca_file, self.fingerprints.is_empty()) {
            (Some(_), false) => Err(Problem::at("fingerprint", "give this or `ca_file`, not both")),
            (Some(path), true) => {
                let authorities = CaFile::read(path).map_err(|error| Problem::at("ca_file", error))?;
                Ok(client.tls_certs_only(authorities.for_reqwest()))
            }
            (None, false) => {
                let algorithms = crypto_provider().signature_verification_algorithms;
                let pinned = Pinned { fingerprints: self.fingerprints.clone(), algorithms };
                let config = rustls::ClientConfig::builder_with_provider(crypto_provider().into())
                    .with_safe_default_protocol_versions()
                    .expect("ring has the default versions")
                    .dangerous()
                    .with_custom_certificate_verifier(Arc::new(pinned))
                    .with_no_client_auth();
                Ok(client.tls_backend_preconfigured(config))
            }
            (None, true) => Ok(client),
        }
    }
}

#[derive(Debug)]
struct Pinned {
    fingerprints: Vec<Fingerprint>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let shown = Fingerprint(Sha256::digest(certificate).into());
        if self.fingerprints.contains(&shown) {
            return Ok(ServerCertVerified::assertion());
        }
        let shown = shown.0.map(|byte| format!("{byte:02X}")).join(":");
        Err(rustls::Error::General(format!("the certificate has another fingerprint: {shown}")))
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
