//! The host's side of the link to the guest helper.

use std::{io, time::Duration};

use codeybox_guest::{
    Exit, MAX_CONNECTIONS, Report, Start, Vitals, channel,
    link::{self, Inbox, Link},
};
use codeybox_model::text::cut;
use tokio::{
    io::{AsyncRead, AsyncWrite, DuplexStream},
    task::JoinSet,
};

use super::{Child, Output, read_capped};
use crate::{Error, Result};

const MAX_REPORT_BYTES: usize = 16 * 1024;
const CONNECTION_BUFFER_BYTES: usize = 64 * 1024;

pub struct Streams<I, O, E> {
    pub stdin: I,
    pub stdout: O,
    pub stderr: E,
}

/// What happens in a sandbox while its command runs.
pub enum Signal {
    /// The provider's program has been spawned.
    Spawned,
    /// A program connected to its loopback: to a forwarded port, or with none to the gateway's own.
    Connected {
        stream: DuplexStream,
        forwarded_port: Option<u16>,
    },
    Vitals(Vitals),
}

pub async fn converse(
    child: Child,
    start: &Start,
    streams: Streams<impl AsyncRead + Unpin, impl AsyncWrite + Unpin, impl AsyncWrite + Unpin>,
    on_signal: impl Fn(Signal),
) -> Result<Exit> {
    let Child { stdin, stdout, stderr, wanted, ended } = child;
    let (link, inbox, outbox) = link::open(stdout, MAX_REPORT_BYTES);
    let output = link.receive(channel::STDOUT, streams.stdout);
    let errors = link.receive(channel::STDERR, streams.stderr);
    on_signal(Signal::Spawned);
    let talk = async {
        let input = async { link.tell(start).await.and(link.send(channel::STDIN, streams.stdin).await) };
        // The helper's last word, or its silence, ends the conversation. A failed write says nothing more.
        let writing = async {
            let _ = tokio::join!(input, outbox.run(stdin));
            std::future::pending().await
        };
        let exit = tokio::select! {
            exit = listen(inbox, &link, start.longest_silence, on_signal) => exit,
            never = writing => never,
        };
        drop(wanted);
        exit
    };
    let (exit, (), (), complaint, _) = tokio::join!(talk, output, errors, read_capped(stderr), ended);
    exit.map_err(|error| lost(&error, &complaint))
}

/// `complaint` is what the provider's program wrote to stderr.
pub(super) fn lost(error: &io::Error, complaint: &str) -> Error {
    let cause = if complaint.trim().is_empty() { &error.to_string() } else { cut(complaint.trim(), 2000) };
    Error::Unavailable(format!("the sandbox was lost before its command ended: {cause}"))
}

async fn listen(
    mut inbox: Inbox<Output>,
    link: &Link,
    longest_silence: Option<Duration>,
    on_signal: impl Fn(Signal),
) -> io::Result<Exit> {
    let mut connections = JoinSet::new();
    loop {
        let report = match longest_silence {
            Some(limit) => tokio::time::timeout(limit, inbox.message())
                .await
                .map_err(|_| io::Error::other("the guest fell silent"))?,
            None => inbox.message().await,
        };
        let (channel, forwarded_port) = match report? {
            Report::Alive => continue,
            Report::Ended(exit) => return Ok(exit),
            Report::Vitals(vitals) => {
                on_signal(Signal::Vitals(vitals));
                continue;
            }
            Report::Connected { channel, forwarded_port } => (channel, forwarded_port),
        };
        while connections.try_join_next().is_some() {}
        // Twice the helper's own limit, because it may count a connection closed a moment before we do.
        if channel < channel::FIRST_CONNECTION || connections.len() >= 2 * MAX_CONNECTIONS {
            return Err(io::Error::other("the guest opened a connection that it may not"));
        }
        let (ours, stream) = tokio::io::duplex(CONNECTION_BUFFER_BYTES);
        let (replies, requests) = tokio::io::split(ours);
        let (requests, link) = (link.receive(channel, requests), link.clone());
        connections.spawn(async move { tokio::join!(requests, link.send(channel, replies)) });
        on_signal(Signal::Connected { stream, forwarded_port });
    }
}
