//! AMQP 0-9-1 by hand, one call at a time. It shares no code with the product, and takes any bytes for text.

use anyhow::{Context as _, anyhow, bail};
use lapin::uri::AMQPUri;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

/// RabbitMQ's default `frame_max`.
pub const FRAME_BYTES: usize = 131_072;

const METHOD: u8 = 1;
const HEADER: u8 = 2;
const BODY: u8 = 3;

/// A message's properties. It is always persistent.
#[derive(Clone, Debug, Default)]
pub struct Properties {
    pub content_type: Option<Vec<u8>>,
    pub content_encoding: Option<Vec<u8>>,
    /// Made with [`field`], one after another.
    pub headers: Vec<u8>,
    pub priority: Option<u8>,
    pub correlation_id: Option<Vec<u8>>,
    pub reply_to: Option<Vec<u8>>,
    pub expiration: Option<Vec<u8>>,
    pub message_id: Option<Vec<u8>>,
    pub timestamp: Option<u64>,
    pub kind: Option<Vec<u8>>,
    pub user_id: Option<Vec<u8>>,
    pub app_id: Option<Vec<u8>>,
    pub cluster_id: Option<Vec<u8>>,
}

impl Properties {
    /// The payload of the header frame.
    pub fn encode(&self, body_size: usize) -> Vec<u8> {
        let text = |value: &Option<Vec<u8>>| value.as_deref().map(short);
        let values = [
            text(&self.content_type),
            text(&self.content_encoding),
            Some(long(&self.headers)),
            Some(vec![2]),
            self.priority.map(|priority| vec![priority]),
            text(&self.correlation_id),
            text(&self.reply_to),
            text(&self.expiration),
            text(&self.message_id),
            self.timestamp.map(|time| time.to_be_bytes().into()),
            text(&self.kind),
            text(&self.user_id),
            text(&self.app_id),
            text(&self.cluster_id),
        ];
        let flags = values.iter().fold(0u16, |flags, value| (flags << 1) | u16::from(value.is_some())) << 2;
        let start = [&[0, 60, 0, 0][..], &(body_size as u64).to_be_bytes(), &flags.to_be_bytes()].concat();
        start.into_iter().chain(values.into_iter().flatten().flatten()).collect()
    }
}

/// A header, or an entry of a table. `value` begins with its type.
pub fn field(name: impl AsRef<[u8]>, value: &[u8]) -> Vec<u8> {
    [&short(name.as_ref()), value].concat()
}

/// A value of a type that has a length: `S` for text, `x` for bytes, `A` for an array or `F` for a table.
pub fn sized(kind: u8, contents: impl AsRef<[u8]>) -> Vec<u8> {
    [vec![kind], long(contents.as_ref())].concat()
}

/// After an error, connect again.
pub struct RawClient(BufReader<TcpStream>);

impl RawClient {
    /// `url` is an `amqp://` one.
    pub async fn connect(url: &str) -> anyhow::Result<Self> {
        let AMQPUri { authority, vhost, .. } = url.parse().map_err(|reason: String| anyhow!(reason))?;
        let socket = TcpStream::connect((authority.host.as_str(), authority.port)).await?;
        socket.set_nodelay(true)?;
        let mut client = Self(BufReader::new(socket));
        client.0.write_all(b"AMQP\0\0\x09\x01").await?;
        client.read().await?;

        let login = format!("\0{}\0{}", authority.userinfo.username, authority.userinfo.password);
        let start_ok = [long(b""), short(b"PLAIN"), long(login.as_bytes()), short(b"en_US")].concat();
        client.call(0, (10, 11), &start_ok).await?;
        let one_channel_and_no_heartbeat =
            [&[0, 1][..], &(FRAME_BYTES as u32).to_be_bytes(), &[0, 0]].concat();
        client.0.write_all(&method(0, (10, 31), &one_channel_and_no_heartbeat)).await?;
        client.call(0, (10, 40), &[short(vhost.as_bytes()), vec![0, 0]].concat()).await?;
        let (open_channel, select_confirms) = ((20, 10), (85, 10));
        client.call(1, open_channel, &[0]).await?;
        client.call(1, select_confirms, &[0]).await?;
        Ok(client)
    }

    /// Whether the broker confirmed the message. It is an error if the broker closes the channel over it.
    pub async fn publish(
        &mut self,
        exchange: &str,
        routing_key: &[u8],
        properties: &Properties,
        body: &[u8],
    ) -> anyhow::Result<bool> {
        let mandatory = [vec![0, 0], short(exchange.as_bytes()), short(routing_key), vec![1]].concat();
        let mut frames =
            vec![method(1, (60, 40), &mandatory), frame(HEADER, 1, &properties.encode(body.len()))];
        frames.extend(body.chunks(FRAME_BYTES - 8).map(|part| frame(BODY, 1, part)));
        self.0.write_all(&frames.concat()).await?;
        match self.read().await?[..4] {
            [0, 60, 0, 80] => Ok(true),
            [0, 60, 0, 120] => Ok(false),
            _ => bail!("no queue is bound to {exchange:?}"),
        }
    }

    /// Takes the next message in a queue, and gives its correlation id and its body.
    pub async fn get(&mut self, queue: &str) -> anyhow::Result<Option<(Option<Vec<u8>>, Vec<u8>)>> {
        let no_ack = [vec![0, 0], short(queue.as_bytes()), vec![1]].concat();
        if self.call(1, (60, 70), &no_ack).await?[..4] != [0, 60, 0, 71] {
            return Ok(None);
        }
        let (header, mut body) = (self.read().await?, Vec::new());
        while (body.len() as u64) < u64::from_be_bytes(header[4..12].try_into()?) {
            body.extend(self.read().await?);
        }
        let (mut rest, mut last) = (&header[14..], None);
        // The bytes of each property's length and its fixed bytes, up to the correlation id.
        for (index, (prefix, fixed)) in
            [(1, 0), (1, 0), (4, 0), (0, 1), (0, 1), (1, 0)].into_iter().enumerate()
        {
            last = None;
            if header[12] & (0x80 >> index) != 0 {
                let length = rest.split_off(..prefix).context("the header is cut")?;
                last = rest
                    .split_off(..length.iter().fold(0, |sum, byte| sum * 256 + usize::from(*byte)) + fixed);
            }
        }
        Ok(Some((last.map(Vec::from), body)))
    }

    async fn call(&mut self, channel: u8, id: (u8, u8), arguments: &[u8]) -> anyhow::Result<Vec<u8>> {
        self.0.write_all(&method(channel, id, arguments)).await?;
        self.read().await
    }

    /// The payload of the next frame.
    async fn read(&mut self) -> anyhow::Result<Vec<u8>> {
        let (kind, _channel) = (self.0.read_u8().await?, self.0.read_u16().await?);
        let mut payload = vec![0; self.0.read_u32().await? as usize];
        self.0.read_exact(&mut payload).await?;
        let _end = self.0.read_u8().await?;
        if let (METHOD, [0, 10, 0, 50, _, _, _, why @ ..] | [0, 20, 0, 40, _, _, _, why @ ..]) =
            (kind, &payload[..])
        {
            bail!("the broker closed: {}", String::from_utf8_lossy(why));
        }
        Ok(payload)
    }
}

fn method(channel: u8, (class, id): (u8, u8), arguments: &[u8]) -> Vec<u8> {
    frame(METHOD, channel, &[&[0, class, 0, id][..], arguments].concat())
}

fn frame(kind: u8, channel: u8, payload: &[u8]) -> Vec<u8> {
    [vec![kind, 0, channel], long(payload), vec![0xce]].concat()
}

fn short(bytes: &[u8]) -> Vec<u8> {
    [&[u8::try_from(bytes.len()).expect("a short string has at most 255 bytes")][..], bytes].concat()
}

fn long(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes()[..], bytes].concat()
}
