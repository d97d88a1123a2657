//! HTTPS, with a certificate that is read for each connection, so that it can be renewed under a running worker.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use parking_lot::Mutex;
use rustls::{
    ServerConfig,
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use tokio_rustls::TlsAcceptor;
use vmjobs_plumbing::tls::{Identity, crypto_provider};

#[derive(Debug)]
struct Certificate {
    identity: Identity,
    /// The two files are seldom replaced at one moment.
    last_good: Mutex<Arc<CertifiedKey>>,
    is_bad: AtomicBool,
}

pub fn acceptor(identity: Identity) -> anyhow::Result<TlsAcceptor> {
    let first = Arc::new(identity.certified_key().map_err(anyhow::Error::msg)?);
    let certificate = Certificate { identity, last_good: first.into(), is_bad: false.into() };
    let config = ServerConfig::builder_with_provider(crypto_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(certificate));
    Ok(Arc::new(config).into())
}

impl ResolvesServerCert for Certificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let read = self.identity.certified_key();
        let was_bad = self.is_bad.swap(read.is_err(), Ordering::Relaxed);
        let mut last_good = self.last_good.lock();
        match read {
            Ok(key) => *last_good = Arc::new(key),
            Err(error) if !was_bad => {
                tracing::warn!(error, "cannot use `tls_cert_file`; keeping the old certificate")
            }
            Err(_) => {}
        }
        Some(last_good.clone())
    }
}
