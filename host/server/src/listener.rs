//! A listener that stops accepting a moment before the server stops answering.
//!
//! With socket activation the socket outlives us. A connection left in its queue is served by the next process, but
//! one that we accept and then drop is lost.

use std::{io, net::SocketAddr};

use axum::serve::Listener;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;

pub struct Closable {
    listener: TcpListener,
    closing: CancellationToken,
}

impl Closable {
    pub fn new(listener: TcpListener, closing: CancellationToken) -> Self {
        Self { listener, closing }
    }
}

impl Listener for Closable {
    type Io = TcpStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (TcpStream, SocketAddr) {
        let Some((stream, peer)) = self.closing.run_until_cancelled(Listener::accept(&mut self.listener)).await else {
            return std::future::pending().await;
        };
        let _ = stream.set_nodelay(true);
        (stream, peer)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }
}
