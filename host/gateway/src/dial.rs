//! Outgoing connections. A name is resolved once, and only the addresses that were checked are dialled.

use std::{error::Error, io, net::SocketAddr, sync::OnceLock, time::Duration};

use codeybox_model::network::{Destination, Reach};
use reqwest::{
    Client,
    dns::{Addrs, Name, Resolve, Resolving},
};
use tokio::net::TcpStream;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// The name is allowed, but it leads only to addresses that are not.
#[derive(Debug)]
pub struct PrivateAddress;

impl std::fmt::Display for PrivateAddress {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("it has no public address")
    }
}

impl Error for PrivateAddress {}

pub type Failure = Box<dyn Error + Send + Sync>;

async fn resolve(host: &str, port: u16, reach: Reach) -> Result<Vec<SocketAddr>, Failure> {
    let found = tokio::net::lookup_host(format!("{host}:{port}")).await?;
    let allowed: Vec<_> = found.filter(|address| reach.covers(address.ip())).collect();
    if allowed.is_empty() { Err(PrivateAddress.into()) } else { Ok(allowed) }
}

pub async fn connect(to: &Destination, reach: Reach) -> Result<TcpStream, Failure> {
    let addresses = resolve(&to.host.to_string(), to.port, reach).await?;
    let connecting = tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(&addresses[..]));
    let stream = connecting.await.map_err(io::Error::from)??;
    stream.set_nodelay(true)?;
    Ok(stream)
}

struct CheckedResolver(Reach);

impl Resolve for CheckedResolver {
    fn resolve(&self, name: Name) -> Resolving {
        let reach = self.0;
        Box::pin(async move { Ok(Box::new(resolve(name.as_str(), 0, reach).await?.into_iter()) as Addrs) })
    }
}

/// One pool for each reach, so that a connection made under one is never reused under the other.
/// They are built on first use, because loading the system's certificates takes time and memory.
#[derive(Default)]
pub struct Clients {
    public: OnceLock<Result<Client, String>>,
    any: OnceLock<Result<Client, String>>,
}

impl Clients {
    /// The resolver never sees a literal address, so the caller checks those.
    pub fn get(&self, reach: Reach) -> Result<&Client, Failure> {
        let slot = if reach == Reach::AnyAddress { &self.any } else { &self.public };
        let client = slot.get_or_init(|| {
            // A redirect is the program's to follow, through the policy again and without our credential.
            let builder = Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
            let builder = builder.dns_resolver(CheckedResolver(reach)).connect_timeout(CONNECT_TIMEOUT);
            builder.build().map_err(|error| format!("{error}; install the system's ca-certificates"))
        });
        Ok(client.as_ref().map_err(String::as_str)?)
    }
}
