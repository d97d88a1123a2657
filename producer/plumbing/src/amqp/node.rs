//! One address of a RabbitMQ cluster, and logging in there.

use std::{fmt, time::Duration};

use lapin::{
    ConnectionProperties, ConnectionStatus, ErrorKind,
    tcp::{OwnedIdentity, OwnedTLSConfig},
    uri::{AMQPScheme, AMQPUri},
};
use rustls::AlertDescription;
use tokio::time::{sleep, timeout};

use super::{Error, OwnedConnection, wire};
use crate::{
    secret::has_unescaped_login,
    tls::{ClientPems, ClientTls, install_crypto},
};

/// RabbitMQ's own default of 60 s would leave a dead peer unnoticed for minutes.
const HEARTBEAT_SECONDS: u16 = 10;
const PATIENCE_WITHOUT_HEARTBEATS: Duration = Duration::from_secs(60);

/// One node. `Display` and `Debug` show its address and no credentials.
#[derive(Clone)]
pub struct Node {
    pub(super) uri: AMQPUri,
    pub(super) tls: ClientTls,
    /// Where it stands in the list of URLs.
    pub(super) place: usize,
}

impl Node {
    pub(super) fn parse(url: &str, place: usize) -> Result<Self, String> {
        if !matches!(url.split_once("://"), Some(("amqp" | "amqps", _))) {
            return Err("it must start with amqp:// or amqps://".into());
        }
        if has_unescaped_login(url) {
            return Err("write / ? # in a password, and @ in a virtual host, as %2f %3f %23 %40".into());
        }
        let mut uri: AMQPUri = url.parse()?;
        // A trailing slash names the virtual host "", which nobody means.
        if uri.vhost.is_empty() {
            uri.vhost = "/".into();
        }
        uri.query.heartbeat.get_or_insert(HEARTBEAT_SECONDS);
        Ok(Self { uri, tls: ClientTls::default(), place })
    }

    /// The virtual host that its URL names.
    pub fn vhost(&self) -> &str {
        &self.uri.vhost
    }

    /// How long it may take over a small request before it counts as unable to serve: its URL's heartbeat.
    pub fn patience(&self) -> Duration {
        let seconds = self.uri.query.heartbeat.filter(|seconds| *seconds > 0);
        seconds.map_or(PATIENCE_WITHOUT_HEARTBEATS, |seconds| Duration::from_secs(seconds.into()))
    }

    /// Does a small `request`, and fails if that outlasts [`Self::patience`]. `act` names it in an error.
    pub async fn promptly<T>(
        &self,
        act: &str,
        request: impl Future<Output = lapin::Result<T>>,
    ) -> Result<T, Error> {
        match timeout(self.patience(), request).await {
            Ok(answer) => answer.map_err(|error| Error::from_lapin(format!("{act} on {self}"), &error)),
            Err(_) => Err(Error::timed_out(format!("{act} on {self}"), self.patience())),
        }
    }

    /// Ends once `patience` has passed in which the broker did not block `connection`. Race it against a publish: an
    /// alarm holds for the whole cluster, and so is no reason to leave a node.
    pub async fn silence(&self, connection: &ConnectionStatus, patience: Duration) -> Error {
        const STEP: Duration = Duration::from_millis(250);
        let mut waited = Duration::ZERO;
        while waited < patience {
            sleep(STEP).await;
            waited = if connection.blocked() { Duration::ZERO } else { waited + STEP };
        }
        Error::timed_out(format!("publish on {self}"), patience)
    }

    /// Logs in. The broker lists the connection as `name`. It does not recover by itself.
    pub async fn connect(&self, name: &str, deadline: Duration) -> Result<OwnedConnection, Error> {
        install_crypto();
        let act = format!("connect to {self}");
        // The files were good at first, so this may be the middle of a rotation, and is worth another try.
        let ClientPems { authorities, identity } = self
            .tls
            .read()
            .map_err(|error| Error::Unreachable { act: act.clone(), reason: error.to_string() })?;
        let identity = identity.map(|(pem, key)| OwnedIdentity::PKCS8 { pem: pem.into(), key: key.into() });
        let properties = ConnectionProperties::default().with_connection_name(name.into());
        let tls = OwnedTLSConfig { identity, cert_chain: authorities };
        let connecting = wire::connect(self.uri.clone(), properties, tls);
        match timeout(deadline, connecting).await {
            Ok(Ok(connection)) => Ok(OwnedConnection::new(connection)),
            Ok(Err(error)) => Err(match self.mistake(&error) {
                Some(reason) => Error::Refused { act, reason: reason.into() },
                None => Error::from_lapin(act, &error),
            }),
            Err(_) => Err(Error::timed_out(act, deadline)),
        }
    }

    /// The mistake in the settings that a failed handshake shows, in words that say what to change.
    fn mistake(&self, error: &lapin::Error) -> Option<&'static str> {
        let tls_error: Option<&rustls::Error> = match error.kind() {
            ErrorKind::ParsingError(_) if self.uri.scheme == AMQPScheme::AMQP => {
                return Some("the answer is not AMQP; if that port serves TLS, write amqps://");
            }
            ErrorKind::IOError(cause) => cause.get_ref()?.downcast_ref(),
            _ => None,
        };
        match tls_error? {
            rustls::Error::InvalidMessage(_) => {
                Some("the answer is not TLS; if that port is a plain one, write amqp://")
            }
            rustls::Error::AlertReceived(AlertDescription::CertificateRequired) => {
                Some("the broker asks for a client certificate")
            }
            rustls::Error::AlertReceived(
                AlertDescription::UnknownCA
                | AlertDescription::BadCertificate
                | AlertDescription::CertificateExpired,
            ) => Some("the broker does not accept the client certificate"),
            _ => None,
        }
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scheme, host, port) = (&self.uri.scheme, &self.uri.authority.host, self.uri.authority.port);
        if host.contains(':') {
            write!(f, "{scheme}://[{host}]:{port}")
        } else {
            write!(f, "{scheme}://{host}:{port}")
        }
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Node({self})")
    }
}
