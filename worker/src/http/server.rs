//! Accepts connections, and holds each to limits of size and time before any route sees it.

use std::{sync::Arc, time::Duration};

use axum::{Extension, Router, serve::Listener};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{net::TcpListener, sync::Semaphore};

use super::peer::Peer;

const MOST_CONNECTIONS: usize = 4096;
const HEAD_BYTES: usize = 64 << 10;

/// Never returns. A connection that sends no whole request head within `patience` is closed.
pub async fn serve(mut listener: TcpListener, routes: Router, patience: Duration) {
    let (room, routes) = (Arc::new(Semaphore::new(MOST_CONNECTIONS)), Router::new().fallback_service(routes));
    while let Ok(place) = room.clone().acquire_owned().await {
        let (stream, address) = Listener::accept(&mut listener).await;
        let Ok(ours) = stream.local_addr() else { continue };
        let _only_slower_without = stream.set_nodelay(true);
        let service = TowerToHyperService::new(routes.clone().layer(Extension(Peer::new(address, ours))));
        tokio::spawn(async move {
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(patience).max_buf_size(HEAD_BYTES);
            let _the_peers_affair = http.serve_connection(TokioIo::new(stream), service).await;
            drop(place);
        });
    }
}
