//! The nodes of a cluster, and which of them to try next.
//!
//! A node that is cut off from the others still takes a login, so the first that answers is not always one that
//! serves. Whoever finds that out [leaves](Brokers::leave) it, and it is then tried last.

use std::{
    fmt,
    str::FromStr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use tokio::time::Instant;

use super::{Error, Node, OwnedConnection};
use crate::tls::ClientTls;

/// The nodes of one RabbitMQ cluster. `Display` and `Debug` show no credentials.
#[derive(Clone)]
pub struct Brokers {
    /// Never empty.
    nodes: Vec<Node>,
    /// The place of the node to try first. Clones share it.
    first: Arc<AtomicUsize>,
}

impl Brokers {
    /// Parses one or more URLs, each of which may itself be a comma-separated list.
    pub fn new(urls: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, Error> {
        let mut nodes = Vec::new();
        for list in urls {
            for url in split_list(list.as_ref()) {
                nodes.push(Node::parse(url, nodes.len()).map_err(|reason| Error::Url { reason })?);
            }
        }
        if nodes.is_empty() {
            return Err(Error::Url { reason: "none was given".into() });
        }
        Ok(Self { nodes, first: Arc::default() })
    }

    /// For `amqps`. The authorities are trusted besides the system's. The files are checked now, and read again for
    /// each connection.
    pub fn with_tls(mut self, tls: &ClientTls) -> Result<Self, Error> {
        tls.read().map_err(Error::Tls)?;
        self.nodes.iter_mut().for_each(|node| node.tls = tls.clone());
        Ok(self)
    }

    /// The same cluster under new URLs, as after a password was rotated. The two share which node comes first.
    pub fn with_urls(&self, urls: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, Error> {
        let mut nodes = Self::new(urls)?.nodes;
        nodes.iter_mut().for_each(|node| node.tls = self.nodes[0].tls.clone());
        Ok(Self { nodes, first: self.first.clone() })
    }

    /// Every node, in the order of the URLs.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The node that last worked, or the one after that which was last left.
    pub fn first(&self) -> &Node {
        &self.nodes[self.first.load(Ordering::Relaxed) % self.nodes.len()]
    }

    /// A copy that begins with the same node, and makes its own choices from then on.
    #[must_use]
    pub fn detached(&self) -> Self {
        Self { nodes: self.nodes.clone(), first: Arc::new(self.first().place.into()) }
    }

    /// Has the next connection try `node` last.
    pub fn leave(&self, node: &Node) {
        // If another node is first already, somebody has found it working since.
        let next = (node.place + 1) % self.nodes.len();
        let _ = self.first.compare_exchange(node.place, next, Ordering::Relaxed, Ordering::Relaxed);
    }

    /// The first connection that any node gives within `deadline`. The broker lists it as `name`.
    pub async fn connect(&self, name: &str, deadline: Duration) -> Result<OwnedConnection, Error> {
        self.open(name, deadline, |connection, _| std::future::ready(Ok(connection))).await
    }

    /// Tries each node once, from the one that last worked, until one takes the login and `prepare` succeeds on it.
    ///
    /// The logins share `deadline`, so that a silent node cannot use up the time of those behind it. `prepare` must
    /// set a limit of its own.
    pub async fn open<T, F: Future<Output = Result<T, Error>>>(
        &self,
        name: &str,
        deadline: Duration,
        prepare: impl Fn(OwnedConnection, Node) -> F,
    ) -> Result<T, Error> {
        let (first, count) = (self.first.load(Ordering::Relaxed), self.nodes.len());
        let (mut time_left, mut failures) = (deadline, Vec::new());
        for tried in 0..count {
            let (node, started) = (&self.nodes[(first + tried) % count], Instant::now());
            let connected = node.connect(name, time_left / (count - tried) as u32).await;
            time_left = time_left.saturating_sub(started.elapsed());
            match async { prepare(connected?, node.clone()).await }.await {
                Ok(prepared) => {
                    self.first.store(node.place, Ordering::Relaxed);
                    return Ok(prepared);
                }
                Err(error) => failures.push(error),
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
}

impl FromStr for Brokers {
    type Err = Error;

    fn from_str(list: &str) -> Result<Self, Error> {
        Self::new([list])
    }
}

impl fmt::Display for Brokers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.nodes.iter().map(Node::to_string).collect::<Vec<_>>().join(", "))
    }
}

impl fmt::Debug for Brokers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Brokers({self})")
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_splits_between_urls_and_not_inside_a_password() {
        let brokers: Brokers = "amqp://u:a,b@one, amqps://u:a,b@two/?heartbeat=3,".parse().unwrap();
        let [one, two] = brokers.nodes.as_slice() else { panic!("{brokers:?}") };
        let (one, two) = (&one.uri, &two.uri);
        assert_eq!(one.authority.userinfo.password, "a,b");
        assert_eq!((one.query.heartbeat, two.query.heartbeat), (Some(10), Some(3)));
        assert_eq!(two.vhost, "/");
        assert_eq!(format!("{brokers:?}"), "Brokers(amqp://one:5672, amqps://two:5671)");
    }

    #[test]
    fn a_node_is_left_once_however_many_find_it_failing_and_also_under_rotated_urls() {
        let brokers: Brokers = "amqp://one,amqp://two,amqp://three".parse().unwrap();
        let rotated = brokers.with_urls(["amqp://u:new@one,amqp://u:new@two,amqp://u:new@three"]).unwrap();
        for (left, first) in [(0, 1), (0, 1), (1, 2), (0, 2), (2, 0)] {
            rotated.leave(&rotated.nodes()[left]);
            assert_eq!(brokers.first().place, first);
        }
        brokers.detached().leave(brokers.first());
        assert_eq!(brokers.first().place, 0);
    }

    #[test]
    fn a_bad_url_is_refused_without_showing_its_password() {
        for url in ["", "u:s3cret@h", "s3cret://h", "amqp://u:s3cret@h:x", "amqp://u:12/s3cret@h"] {
            let message = url.parse::<Brokers>().unwrap_err().to_string();
            assert!(message.starts_with("bad broker URL") && !message.contains("s3cret"), "{message}");
        }
    }
}
