//! A throwaway certificate authority, and a server certificate from it.

use std::{net::IpAddr, sync::Arc};

use rcgen::{BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair};
use rustls::{ServerConfig, pki_types::PrivatePkcs8KeyDer};
use sha2::{Digest, Sha256};
use tokio_rustls::TlsAcceptor;

/// What a client needs to trust a simulator's HTTPS.
#[derive(Clone)]
pub struct Tls {
    ca_pem: String,
    fingerprint: String,
    pub(crate) acceptor: TlsAcceptor,
}

impl Tls {
    /// Makes a CA, and a certificate for `localhost`, the loopback addresses and `address`.
    pub(crate) fn generate(address: IpAddr) -> anyhow::Result<Self> {
        let mut ca = CertificateParams::default();
        ca.distinguished_name.push(DnType::CommonName, "vmjobs-sim CA");
        ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let ca_key = KeyPair::generate()?;
        let ca_pem = ca.self_signed(&ca_key)?.pem();

        let names = ["localhost", "127.0.0.1", "::1", &address.to_string()].map(String::from);
        let mut leaf = CertificateParams::new(names)?;
        leaf.distinguished_name.push(DnType::CommonName, "vmjobs-sim");
        leaf.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
        let key = KeyPair::generate()?;
        let leaf = leaf.signed_by(&key, &Issuer::new(ca, ca_key))?;

        let fingerprint: Vec<_> =
            Sha256::digest(leaf.der()).iter().map(|byte| format!("{byte:02X}")).collect();
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, which a simulator can do without"
        )]
        let provider = rustls::crypto::ring::default_provider();
        let config = ServerConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(
                vec![leaf.der().clone()],
                PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
            )?;
        Ok(Self { ca_pem, fingerprint: fingerprint.join(":"), acceptor: Arc::new(config).into() })
    }

    /// The CA's certificate, for a client's `ca_file`.
    pub fn ca_pem(&self) -> &str {
        &self.ca_pem
    }

    /// The SHA-256 of the server's certificate, as upper-case hex pairs joined by colons.
    pub fn fingerprint(&self) -> &str {
        &self.fingerprint
    }
}
