//! A target's `verify_networks`, and the connections to guests that those allow.

use std::{
    net::{IpAddr, SocketAddr},
    sync::LazyLock,
    time::Duration,
};

use async_trait::async_trait;
use ipnet::IpNet;
use reqwest::redirect::Policy;
use serde::Deserialize;
use tokio::{net::TcpStream, time::timeout};
use vmjobs_engine::Prober;

/// A job holds a slot for this long.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub(super) struct GuestNetworks(pub Vec<IpNet>);

impl TryFrom<Vec<String>> for GuestNetworks {
    type Error = String;

    fn try_from(texts: Vec<String>) -> Result<Self, String> {
        let read = |text: &String| {
            text.parse().map_err(|_| format!("`{text}` is not a network such as 10.20.0.0/16"))
        };
        texts.iter().map(read).collect::<Result<_, _>>().map(Self)
    }
}

#[async_trait]
impl Prober for GuestNetworks {
    /// A wide network such as 0.0.0.0/0 does not open the worker's own machine, or a cloud's metadata service.
    fn may_reach(&self, address: IpAddr) -> bool {
        let is_special = |address: IpAddr| match address {
            IpAddr::V4(address) => address.is_loopback() || address.is_link_local(),
            IpAddr::V6(address) => address.is_loopback() || address.is_unicast_link_local(),
        };
        let allows = |network: &IpNet| {
            network.contains(&address) && (!is_special(address) || is_special(network.network()))
        };
        !address.is_unspecified() && self.0.iter().any(allows)
    }

    async fn answers(&self, address: SocketAddr, path: Option<&str>) -> bool {
        static HTTP: LazyLock<reqwest::Client> = LazyLock::new(|| {
            vmjobs_plumbing::tls::install_crypto();
            let client =
                reqwest::Client::builder().no_proxy().redirect(Policy::none()).pool_max_idle_per_host(0);
            client.tls_certs_only([]).timeout(PATIENCE).build().expect("a plain client builds")
        });
        match path {
            None => matches!(timeout(PATIENCE, TcpStream::connect(address)).await, Ok(Ok(_))),
            // The body is never read.
            Some(path) => HTTP
                .get(format!("http://{address}{path}"))
                .send()
                .await
                .is_ok_and(|it| it.status().is_success()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_network_that_names_it_opens_the_workers_own_machine() {
        let reaches = |network: &str, address: &str| {
            GuestNetworks::try_from(vec![network.to_owned()]).unwrap().may_reach(address.parse().unwrap())
        };
        assert!(reaches("10.20.0.0/16", "10.20.3.4") && reaches("127.0.0.0/8", "127.0.0.2"));
        for (network, address) in [
            ("10.20.0.0/16", "10.21.0.1"),
            ("0.0.0.0/0", "127.0.0.1"),
            ("0.0.0.0/0", "0.0.0.0"),
            ("0.0.0.0/0", "169.254.1.1"),
            ("::/0", "::1"),
        ] {
            assert!(!reaches(network, address), "{address}");
        }
    }
}
