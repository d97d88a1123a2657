//! Opening a connection to one Redis or Sentinel, with the URL and certificates as they are now.

use std::time::Duration;

use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, ConnectionAddr, ConnectionInfo, IntoConnectionInfo,
    RedisError, TlsCertificates, aio::MultiplexedConnection, io::tcp::TcpSettings,
};
use secrecy::{ExposeSecret, SecretString};
use vmjobs_plumbing::{
    secret::{Secret, has_unescaped_login},
    tls::{ClientPems, ClientTls, install_crypto},
};

use super::error::Error;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(5);

/// What a URL's file and the files of certificates held at one moment.
pub struct Login {
    pub server: ConnectionInfo,
    url: SecretString,
    pems: ClientPems,
}

impl Login {
    pub fn read(url: &Secret, tls: &ClientTls) -> Result<Self, String> {
        let url = url.read().map_err(|error| error.to_string())?;
        let pems = tls.read().map_err(|error| error.to_string())?;
        Ok(Self { server: parse(url.expose_secret())?, url, pems })
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        self.url.expose_secret() == other.url.expose_secret() && self.pems == other.pems
    }

    /// The URL's own server, at the address that a Sentinel gave.
    pub fn server_at(&self, host: String, port: u16) -> ConnectionInfo {
        let address = match self.server.addr().clone() {
            ConnectionAddr::TcpTls { insecure, tls_params, .. } => {
                ConnectionAddr::TcpTls { host, port, insecure, tls_params }
            }
            _ => ConnectionAddr::Tcp(host, port),
        };
        self.server.clone().set_addr(address)
    }

    pub async fn dial(
        &self,
        server: ConnectionInfo,
        options: AsyncConnectionConfig,
    ) -> Result<MultiplexedConnection, RedisError> {
        install_crypto();
        let server = server.set_tcp_settings(TcpSettings::default().set_nodelay(true));
        let client = if matches!(server.addr(), ConnectionAddr::TcpTls { .. }) {
            let ClientPems { authorities, identity } = self.pems.clone();
            let client_tls = identity.map(|(certificate, key)| ClientTlsConfig {
                client_cert: certificate.into(),
                client_key: key.into(),
            });
            Client::build_with_tls(
                server,
                TlsCertificates { client_tls, root_cert: authorities.map(Into::into) },
            )?
        } else {
            Client::open(server)?
        };
        let options = options
            .set_connection_timeout(Some(CONNECT_TIMEOUT))
            .set_response_timeout(Some(RESPONSE_TIMEOUT));
        client.get_multiplexed_async_connection_with_config(&options).await
    }

    /// A failure to set up a connection, with the address. A server that wants TLS or a client certificate just
    /// hangs up, so that gets a hint.
    pub fn failure(&self, address: &ConnectionAddr, error: &RedisError) -> Error {
        let hung_up = error.is_connection_dropped() && !error.is_connection_refusal();
        let hint = match address {
            ConnectionAddr::Tcp(..) if hung_up => "; if that port serves TLS, write rediss://",
            ConnectionAddr::TcpTls { .. }
                if self.pems.identity.is_none()
                    && (hung_up || error.to_string().contains("CertificateRequired")) =>
            {
                "; if it asks for a client certificate, set `redis_cert_file` and `redis_key_file`"
            }
            _ => "",
        };
        let reason = format!("cannot use {address}: {error}{hint}");
        if error.is_io_error() { Error::Unreachable(reason) } else { Error::Unusable(reason) }
    }
}

fn parse(url: &str) -> Result<ConnectionInfo, &'static str> {
    // The path of a Unix socket comes where a login would.
    if has_unescaped_login(url) && !url.contains("unix://") {
        return Err("write / ? # in a password as %2f %3f %23");
    }
    url.into_connection_info().map_err(|_| "expected a URL such as redis://127.0.0.1:6379 or rediss://…")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_that_would_be_read_as_an_address_gets_the_hint_to_escape_it() {
        for url in
            ["redis://:s3/cret@h", "rediss://u:12/s3cret@h", "redis://u:12?s3cret@h", "redis://u:1#2@h"]
        {
            assert!(parse(url).is_err_and(|reason| reason.contains("%2f")), "{url}");
        }
        let escaped = parse("redis://:s3%2fcret@h/1").unwrap();
        assert_eq!(escaped.redis_settings().password(), Some("s3/cret"));
    }
}
