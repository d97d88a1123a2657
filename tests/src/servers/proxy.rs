use std::net::{Ipv4Addr, SocketAddr};

use reqwest::Url;
use tokio::{
    io::{self, AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::watch,
    task::{JoinHandle, JoinSet},
};

use super::minority::Frames;

/// A TCP proxy on loopback that misbehaves on request. Dropping it closes every connection.
#[derive(Debug)]
pub struct Proxy {
    url: Url,
    state: watch::Sender<State>,
    accepting: JoinHandle<()>,
}

#[derive(Clone, Copy, Debug, Default)]
struct State {
    flow: Flow,
    /// A connection lives while this stays as it was when the connection was accepted.
    cuts: u64,
    accepted: u64,
    is_amqp: bool,
    is_cut_off: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Flow {
    #[default]
    Open,
    Stalled,
    RepliesStalled,
    Refusing,
}

impl Proxy {
    /// Stands in front of the server at `url`, which names its host and port.
    pub async fn start(url: &str) -> Self {
        let mut url: Url = url.parse().expect("a URL");
        let server = url.socket_addrs(|| None).expect("a host and a port")[0];
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.expect("a free port");
        url.set_host(Some("127.0.0.1")).expect("a URL with a host");
        url.set_port(Some(listener.local_addr().expect("bound").port())).expect("a URL with a host");
        let state = watch::Sender::new(State { is_amqp: url.scheme() == "amqp", ..State::default() });
        Self { url, accepting: tokio::spawn(accept(listener, server, state.clone())), state }
    }

    /// The server's URL, with the proxy's address in it.
    pub fn url(&self) -> String {
        self.url.to_string()
    }

    /// How many connections have come so far, refused ones included.
    pub fn accepted(&self) -> u64 {
        self.state.borrow().accepted
    }

    /// Closes the present connections, losing whatever is stalled in them.
    pub fn cut(&self) {
        self.state.send_modify(|state| state.cuts += 1);
    }

    /// Closes the present connections, and new ones as they come, until [`Self::resume`].
    pub fn refuse(&self) {
        self.state
            .send_modify(|state| *state = State { flow: Flow::Refusing, cuts: state.cuts + 1, ..*state });
    }

    /// Keeps connections open but passes nothing on, not even a close, until [`Self::resume`].
    pub fn stall(&self) {
        self.state.send_modify(|state| state.flow = Flow::Stalled);
    }

    /// Like [`Self::stall`], but requests still reach the server. A [`Self::cut`] then loses the replies.
    pub fn stall_replies(&self) {
        self.state.send_modify(|state| state.flow = Flow::RepliesStalled);
    }

    /// Plays a RabbitMQ node that is cut off from its cluster, until [`Self::resume`]: it takes logins and answers
    /// heartbeats, and moves no message.
    pub fn cut_off(&self) {
        assert!(self.state.borrow().is_amqp, "this needs plain AMQP");
        self.state.send_modify(|state| state.is_cut_off = true);
    }

    /// Behaves again, and delivers what was stalled.
    pub fn resume(&self) {
        self.state.send_modify(|state| *state = State { flow: Flow::Open, is_cut_off: false, ..*state });
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.accepting.abort();
    }
}

async fn accept(listener: TcpListener, server: SocketAddr, state: watch::Sender<State>) {
    let mut connections = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        state.send_modify(|state| state.accepted += 1);
        let State { flow, cuts, .. } = *state.borrow();
        if flow != Flow::Refusing {
            connections.spawn(relay(client, server, cuts, state.subscribe()));
        }
        while connections.try_join_next().is_some() {}
    }
}

async fn relay(
    mut client: TcpStream,
    server: SocketAddr,
    cuts: u64,
    mut state: watch::Receiver<State>,
) -> io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let requests = pump(from_client, to_server, state.clone(), move |now| {
        now.cuts == cuts && matches!(now.flow, Flow::Open | Flow::RepliesStalled)
    });
    let replies =
        pump(from_server, to_client, state.clone(), move |now| now.cuts == cuts && now.flow == Flow::Open);
    tokio::select! {
        _ = state.wait_for(|now| now.cuts != cuts) => Ok(()),
        ended = requests => ended,
        ended = replies => ended,
    }
}

async fn pump(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    mut state: watch::Receiver<State>,
    passes: impl Fn(&State) -> bool,
) -> io::Result<()> {
    let (mut buffer, mut frames) = (vec![0; 16 * 1024], Frames::default());
    loop {
        let read = from.read(&mut buffer).await;
        let now = *state.wait_for(&passes).await.map_err(io::Error::other)?;
        match read? {
            0 => return Ok(()),
            length if now.is_amqp => to.write_all(&frames.pass(&buffer[..length], now.is_cut_off)).await?,
            length => to.write_all(&buffer[..length]).await?,
        }
    }
}
