//! A listener for a simulator, which can be stopped and started again.

use std::{io, net::SocketAddr, sync::Arc};

use anyhow::Context;
use axum::Router;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpSocket, TcpStream},
    sync::Mutex,
    task::JoinSet,
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{CommonOptions, Controls, Tls, exchange::App};

const BACKLOG: u32 = 4096;

/// Serves a platform's routes over HTTP/1.1, with the controls under `/_sim/`. Stops when dropped.
///
/// A handler runs to its end even if the client goes away, as on a real platform. To serve one
/// handler for every path, pass `Router::new().fallback(handler)`.
pub struct Server {
    address: SocketAddr,
    tls: Option<Tls>,
    app: Arc<App>,
    port: Mutex<Port>,
}

enum Port {
    Serving {
        stop: CancellationToken,
        task: AbortOnDropHandle<()>,
    },
    /// Bound but not listening: connections are refused, and the port is not handed to anyone else.
    Reserved(TcpSocket),
    Free,
}

impl Server {
    /// Starts serving `router` as `options.listen` and `options.tls` say.
    pub async fn start(options: &CommonOptions, controls: Controls, router: Router) -> anyhow::Result<Self> {
        let tls = options.tls.then(|| Tls::generate(options.listen.ip())).transpose()?;
        Self::listen(options.listen, tls, Arc::new(App::new(controls, router))).await
    }

    /// Another listener on a free port, for the same platform and with the same certificate.
    pub async fn another(&self) -> anyhow::Result<Self> {
        Self::listen((self.address.ip(), 0).into(), self.tls.clone(), self.app.clone()).await
    }

    /// Such as `https://127.0.0.1:40123`, with no slash at the end.
    pub fn url(&self) -> String {
        format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.address)
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Its CA and fingerprint, if it serves HTTPS.
    pub fn tls(&self) -> Option<&Tls> {
        self.tls.as_ref()
    }

    /// Cuts every connection and refuses new ones. The platform's state and tasks live on.
    pub async fn stop(&self) {
        let mut port = self.port.lock().await;
        if let Port::Serving { stop, task } = &mut *port {
            stop.cancel();
            let _ = task.await;
            *port = bind(self.address).map_or(Port::Free, Port::Reserved);
        }
    }

    /// Listens again on the same port after [`stop`](Self::stop).
    pub async fn restart(&self) -> anyhow::Result<()> {
        let mut port = self.port.lock().await;
        *port = match std::mem::replace(&mut *port, Port::Free) {
            serving @ Port::Serving { .. } => serving,
            Port::Reserved(socket) => self.serve(socket)?,
            Port::Free => self.serve(bind(self.address)?)?,
        };
        Ok(())
    }

    async fn listen(address: SocketAddr, tls: Option<Tls>, app: Arc<App>) -> anyhow::Result<Self> {
        let socket = bind(address).with_context(|| format!("cannot listen on {address}"))?;
        let server =
            Self { address: socket.local_addr()?, tls, app, port: Mutex::new(Port::Reserved(socket)) };
        server.restart().await?;
        Ok(server)
    }

    fn serve(&self, socket: TcpSocket) -> anyhow::Result<Port> {
        let listener =
            socket.listen(BACKLOG).with_context(|| format!("cannot listen on {}", self.address))?;
        let stop = CancellationToken::new();
        let task = tokio::spawn(accept(listener, self.tls.clone(), self.app.clone(), stop.clone()));
        Ok(Port::Serving { stop, task: AbortOnDropHandle::new(task) })
    }
}

fn bind(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket)
}

async fn accept(listener: TcpListener, tls: Option<Tls>, app: Arc<App>, stop: CancellationToken) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            () = stop.cancelled() => break,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept() => if let Ok((stream, _)) = accepted {
                connections.spawn(connect(stream, tls.clone(), app.clone()));
            },
        }
    }
    drop(listener);
    connections.shutdown().await;
}

async fn connect(stream: TcpStream, tls: Option<Tls>, app: Arc<App>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    match tls {
        Some(tls) => converse(tls.acceptor.accept(stream).await?, app).await,
        None => converse(stream, app).await,
    }
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin, app: Arc<App>) -> io::Result<()> {
    let service = service_fn(move |request| {
        let app = app.clone();
        // Hyper drops this future when the client goes away; the spawned task goes on.
        let answer = tokio::spawn(async move { app.answer(request).await });
        async { answer.await? }
    });
    http1::Builder::new().serve_connection(TokioIo::new(stream), service).await.map_err(io::Error::other)
}
