//! A layer between the socket and lapin, so that no message can end a connection.
//!
//! RabbitMQ passes on whatever a publisher wrote. lapin closes the connection on what it cannot decode, such as a
//! property that is not UTF-8, and the message then comes again first. So frames are cleaned before lapin sees them:
//!
//! - A property or header that lapin cannot decode or encode is dropped, and so are the largest headers beyond 16 KiB.
//! - A binary correlation id crosses lapin in a header, in both directions. See [`correlation_id`].
//! - A consumer whose tag is [`CUT_BODIES`] or [`CUT_FORWARDED`] gets no more of a body than [`MOST_BODY_BYTES`].
//! - One whose tag is [`PACED`] likewise, and gets no more messages while it has 16 MiB that it has not acknowledged.

mod content_header;
mod filters;
mod frame;
mod stream;
mod window;

use std::{
    io,
    net::SocketAddr,
    time::{Duration, Instant},
};

use async_rs::{Runtime, Tokio, traits::Reactor, util::RuntimeParts};
use futures::{AsyncRead, AsyncWrite, Stream};
use lapin::{
    AsyncTcpStream, BasicProperties, Connection, ConnectionProperties,
    tcp::{AMQPUriTcpExt, OwnedTLSConfig},
    types::{AMQPValue, ShortString},
    uri::AMQPUri,
};

pub use self::filters::{CUT_BODIES, CUT_FORWARDED, MOST_BODY_BYTES, PACED};
use self::{
    content_header::{BINARY_ID_HEADER, as_text},
    stream::CleanStream,
};

/// Opens a connection whose frames are cleaned.
pub async fn connect(
    uri: AMQPUri,
    properties: ConnectionProperties,
    tls: OwnedTLSConfig,
) -> lapin::Result<Connection> {
    let tokio = Tokio::current();
    let runtime = Runtime::new(RuntimeParts::new(tokio.clone(), CleanReactor(tokio.clone())));
    let sockets = Runtime::new(tokio);
    let open = async move |uri: AMQPUri, _| {
        let socket = uri.connect_with_config_async(tls.as_ref(), &sockets).await?;
        // Any TLS is inside, since the frames are cleaned in the clear.
        Ok(AsyncTcpStream::Plain(CleanStream::new(socket)))
    };
    Connection::connector(uri, runtime, open, properties).await
}

/// A message's correlation id, as its sender wrote it.
pub fn correlation_id(properties: &BasicProperties) -> Option<&[u8]> {
    let binary = || match properties.headers().as_ref()?.inner().get(BINARY_ID_HEADER)? {
        AMQPValue::ByteArray(id) if id.as_slice().len() <= u8::MAX.into() => Some(id.as_slice()),
        _ => None,
    };
    properties.correlation_id().as_ref().map(|id| id.as_str().as_bytes()).or_else(binary)
}

/// Sets a correlation id that need not be text. One of over 255 bytes is left out.
pub fn with_correlation_id(properties: BasicProperties, id: &[u8]) -> BasicProperties {
    if let Some(text) = as_text(id).and_then(|text| ShortString::try_new(text).ok()) {
        return properties.with_correlation_id(text);
    }
    let mut headers = properties.headers().clone().unwrap_or_default();
    headers.insert(BINARY_ID_HEADER.into(), AMQPValue::ByteArray(id.into()));
    properties.with_headers(headers)
}

/// Tokio, with another type of stream. lapin takes that type from its reactor.
#[derive(Clone, Debug)]
struct CleanReactor(Tokio);

impl Reactor for CleanReactor {
    type TcpStream = CleanStream<AsyncTcpStream<<Tokio as Reactor>::TcpStream>>;
    type Sleep = <Tokio as Reactor>::Sleep;

    /// lapin registers no socket of its own.
    fn register<H>(&self, _: H) -> io::Result<impl AsyncRead + AsyncWrite + Send + Unpin + 'static> {
        Err::<Self::TcpStream, _>(io::ErrorKind::Unsupported.into())
    }

    fn sleep(&self, duration: Duration) -> Self::Sleep {
        self.0.sleep(duration)
    }

    fn interval(&self, period: Duration) -> impl Stream<Item = Instant> + Send + 'static {
        self.0.interval(period)
    }

    fn tcp_connect_addr(
        &self,
        address: SocketAddr,
    ) -> impl Future<Output = io::Result<Self::TcpStream>> + Send + 'static {
        let connecting = self.0.tcp_connect_addr(address);
        async { Ok(CleanStream::new(AsyncTcpStream::Plain(connecting.await?))) }
    }
}
