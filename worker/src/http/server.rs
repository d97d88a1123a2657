//! Accepts connections, and holds each to limits of size and time before any route sees it.

use std::{convert::Infallible, time::Duration};

use axum::{Router, extract::Request, serve::Listener};
use hyper::{
    body::Incoming,
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
    sync::watch,
    time::timeout,
};
use tokio_rustls::TlsAcceptor;

use super::{
    capacity::holding,
    connections::{Connections, Place},
    peer::Peer,
    socket::Socket,
};

const HEAD_BYTES: usize = 16 << 10;

/// Never returns. A connection that sends no whole request head within `patience`, or takes none of its answer for
/// that long, is closed. Each request gets the `routes` of its moment.
pub async fn serve(
    mut listener: TcpListener,
    tls: Option<TlsAcceptor>,
    routes: watch::Receiver<Router>,
    patience: Duration,
) {
    let connections = Connections::default();
    loop {
        let (stream, address) = Listener::accept(&mut listener).await;
        let Ok(ours) = stream.local_addr() else { continue };
        let (socket, peer) = (Socket::new(stream, patience), Peer::new(address, ours, tls.is_some()));
        let (place, tls, routes) = (connections.make_place().await, tls.clone(), routes.clone());
        tokio::spawn(async move {
            tokio::select! {
                () = attend(socket, tls, peer, routes, &place, patience) => {}
                () = place.taken() => {}
            }
        });
    }
}

async fn attend(
    mut socket: Socket,
    tls: Option<TlsAcceptor>,
    peer: Peer,
    routes: watch::Receiver<Router>,
    place: &Place,
    patience: Duration,
) {
    match tls {
        None => converse(&mut socket, peer, routes, place, patience).await,
        Some(tls) => {
            if let Ok(Ok(stream)) = timeout(patience, tls.accept(&mut socket)).await {
                converse(stream, peer, routes, place, patience).await;
            }
        }
    }
    socket.close().await;
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    peer: Peer,
    routes: watch::Receiver<Router>,
    place: &Place,
    patience: Duration,
) {
    let service = service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(peer.clone());
        let routes = TowerToHyperService::new(routes.borrow().clone());
        let (busy, response) = (place.busy(), routes.call(request));
        async move { Ok::<_, Infallible>(holding(response.await?, busy)) }
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(patience).max_buf_size(HEAD_BYTES);
    let _the_peers_affair = http.serve_connection(TokioIo::new(stream), service).await;
}
