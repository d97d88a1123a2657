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
use tokio::net::TcpListener;

use super::{
    capacity::holding,
    connections::{Connections, Place},
    peer::Peer,
    socket::Socket,
};

const HEAD_BYTES: usize = 16 << 10;

/// Never returns. A connection that sends no whole request head within `patience`, or takes none of its answer for
/// that long, is closed.
pub async fn serve(mut listener: TcpListener, routes: Router, patience: Duration) {
    let connections = Connections::default();
    loop {
        let (stream, address) = Listener::accept(&mut listener).await;
        let Ok(ours) = stream.local_addr() else { continue };
        let (socket, peer) = (Socket::new(stream, patience), Peer::new(address, ours));
        let (place, routes) = (connections.make_place().await, routes.clone());
        tokio::spawn(async move {
            tokio::select! {
                () = converse(socket, peer, routes, &place, patience) => {}
                () = place.taken() => {}
            }
        });
    }
}

async fn converse(mut socket: Socket, peer: Peer, routes: Router, place: &Place, patience: Duration) {
    let routes = TowerToHyperService::new(routes);
    let service = service_fn(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(peer.clone());
        let (busy, response) = (place.busy(), routes.call(request));
        async move { Ok::<_, Infallible>(holding(response.await?, busy)) }
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(patience).max_buf_size(HEAD_BYTES);
    let _the_peers_affair = http.serve_connection(TokioIo::new(&mut socket), service).await;
    socket.close().await;
}
