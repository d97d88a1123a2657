use std::{fmt, path::Path, str::FromStr, time::Duration};

use lapin::{Connection, ConnectionProperties, DefaultConnectionBuilder, tcp::OwnedTLSConfig, uri::AMQPUri};
use tokio::time::{Instant, timeout};

use super::Error;
use crate::tls::{CaFile, install_crypto};

/// RabbitMQ's own default of 60 s would leave a dead peer unnoticed for minutes.
const HEARTBEAT_SECONDS: u16 = 10;

/// The nodes of one RabbitMQ cluster. `Display` and `Debug` show no credentials.
#[derive(Clone)]
pub struct Brokers {
    nodes: Vec<AMQPUri>,
    trusted_pem: Option<String>,
}

impl Brokers {
    /// Parses one or more URLs, each of which may itself be a comma-separated list.
    pub fn new(urls: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, Error> {
        let mut nodes = Vec::new();
        for list in urls {
            for url in split_list(list.as_ref()) {
                nodes.push(parse_url(url).map_err(|reason| Error::Url { reason })?);
            }
        }
        if nodes.is_empty() {
            return Err(Error::Url { reason: "none was given".into() });
        }
        Ok(Self { nodes, trusted_pem: None })
    }

    /// For `amqps`, trusts the certificates in this PEM file besides the system's.
    pub fn with_ca_file(mut self, path: impl AsRef<Path>) -> Result<Self, Error> {
        self.trusted_pem = Some(CaFile::read(path.as_ref()).map_err(Error::CaFile)?.pem);
        Ok(self)
    }

    /// Tries each node once, in turn, and returns the first connection, which the broker lists as `name`.
    ///
    /// The nodes share `deadline`, so that a silent one cannot use up the time of those behind it.
    /// The connection does not recover by itself: when it breaks, call this again.
    pub async fn connect(&self, name: &str, deadline: Duration) -> Result<Connection, Error> {
        install_crypto();
        let started = Instant::now();
        let mut failures = Vec::new();
        for (tried, node) in self.nodes.iter().enumerate() {
            let share = deadline.saturating_sub(started.elapsed()) / (self.nodes.len() - tried) as u32;
            let act = format!("connect to {}", address(node));
            match timeout(share, self.connect_to(node, name)).await {
                Ok(Ok(connection)) => return Ok(connection),
                Ok(Err(error)) => failures.push(Error::from_lapin(act, &error)),
                Err(_) => failures.push(Error::timed_out(act, share)),
            }
        }
        if let [only] = failures.as_slice() {
            return Err(only.clone());
        }
        let act = "reach any broker".into();
        let reason = failures.iter().map(Error::to_string).collect::<Vec<_>>().join("; ");
        Err(if failures.iter().any(Error::is_transient) {
            Error::Unreachable { act, reason }
        } else {
            Error::Refused { act, reason }
        })
    }

    async fn connect_to(&self, node: &AMQPUri, name: &str) -> lapin::Result<Connection> {
        DefaultConnectionBuilder::new()?
            .with_uri(node.clone())
            .with_properties(ConnectionProperties::default().with_connection_name(name.into()))
            .with_tls_config(OwnedTLSConfig { identity: None, cert_chain: self.trusted_pem.clone() })
            .connect()
            .await
    }
}

impl FromStr for Brokers {
    type Err = Error;

    fn from_str(list: &str) -> Result<Self, Error> {
        Self::new([list])
    }
}

impl fmt::Display for Brokers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.nodes.iter().map(address).collect::<Vec<_>>().join(", "))
    }
}

impl fmt::Debug for Brokers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Brokers({self})")
    }
}

fn address(node: &AMQPUri) -> String {
    let (host, port) = (&node.authority.host, node.authority.port);
    if host.contains(':') {
        format!("{}://[{host}]:{port}", node.scheme)
    } else {
        format!("{}://{host}:{port}", node.scheme)
    }
}

/// Splits only at commas that a scheme follows, since a password may hold a comma too.
fn split_list(list: &str) -> impl Iterator<Item = &str> {
    let mut urls = Vec::new();
    let mut start = 0;
    for (comma, _) in list.match_indices(',') {
        let rest = list[comma + 1..].trim_start();
        if rest.is_empty() || rest.starts_with("amqp://") || rest.starts_with("amqps://") {
            urls.push(&list[start..comma]);
            start = comma + 1;
        }
    }
    urls.push(&list[start..]);
    urls.into_iter().map(str::trim).filter(|url| !url.is_empty())
}

fn parse_url(url: &str) -> Result<AMQPUri, String> {
    let Some(("amqp" | "amqps", rest)) = url.split_once("://") else {
        return Err("it must start with amqp:// or amqps://".into());
    };
    // Such a password would be read as a port and a virtual host, which errors do show.
    if rest.rsplit_once('@').is_some_and(|(login, _)| login.contains(['/', '?', '#'])) {
        return Err("write / ? # in a password, and @ in a virtual host, as %2f %3f %23 %40".into());
    }
    let mut node: AMQPUri = url.parse()?;
    // A trailing slash names the virtual host "", which nobody means.
    if node.vhost.is_empty() {
        node.vhost = "/".into();
    }
    node.query.heartbeat.get_or_insert(HEARTBEAT_SECONDS);
    Ok(node)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_splits_between_urls_and_not_inside_a_password() {
        let brokers: Brokers = "amqp://u:a,b@one, amqps://u:a,b@two/?heartbeat=3,".parse().unwrap();
        let [one, two] = brokers.nodes.as_slice() else { panic!("{brokers:?}") };
        assert_eq!(one.authority.userinfo.password, "a,b");
        assert_eq!((one.query.heartbeat, two.query.heartbeat), (Some(10), Some(3)));
        assert_eq!(two.vhost, "/");
        assert_eq!(format!("{brokers:?}"), "Brokers(amqp://one:5672, amqps://two:5671)");
    }

    #[test]
    fn a_bad_url_is_refused_without_showing_its_password() {
        for url in ["", "u:s3cret@h", "s3cret://h", "amqp://u:s3cret@h:x", "amqp://u:12/s3cret@h"] {
            let message = url.parse::<Brokers>().unwrap_err().to_string();
            assert!(message.starts_with("bad broker URL") && !message.contains("s3cret"), "{message}");
        }
    }
}
