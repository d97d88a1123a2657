//! The simulators' own tests.

mod command;
mod no_effect;
mod proxmox;
mod shared_core;

/// An HTTP client that ignores proxy settings and keeps no connection between requests.
fn client() -> reqwest::ClientBuilder {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, which a test can do without")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0)
}
