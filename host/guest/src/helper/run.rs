//! Runs one command for the host, inside the sandbox.

use std::{
    fs,
    io::{self, Write},
    net::Ipv4Addr,
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::OpenOptionsExt,
    },
    process::{Child, Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
};

use codeybox_guest::{
    Exit, GATEWAY_PLACEHOLDER, MAX_CONNECTIONS, Report, Start, channel,
    link::{self, Inbox, Link},
};
use tokio::{
    net::{TcpListener, unix::pipe},
    sync::Semaphore,
    task::{JoinSet, spawn_blocking},
};

use crate::{children, vitals};

const MAX_START_BYTES: usize = 16 << 20;

pub fn main() -> io::Result<()> {
    children::withhold_inherited_descriptors()?;
    children::adopt_all()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().enable_time().build()?;
    let result = runtime.block_on(serve());
    children::kill_all();
    // Dropping the runtime waits for the thread that reaps the children.
    result
}

async fn serve() -> io::Result<()> {
    let input = reader(io::stdin().as_fd().try_clone_to_owned()?)?;
    let output = writer(io::stdout().as_fd().try_clone_to_owned()?)?;
    let (link, mut inbox, outbox) = link::open(input, MAX_START_BYTES);
    let start = inbox.message().await?;
    let sending = tokio::spawn(outbox.run(output));
    let mut relays = JoinSet::new();
    let exit = match launch(start, &link, &mut relays).await {
        Ok(child) => attend(child, &link, &mut inbox).await?,
        Err(exit) => exit,
    };
    relays.shutdown().await;
    link.tell(&Report::Ended(exit)).await?;
    drop(link);
    sending.await?
}

async fn launch(start: Start, link: &Link, relays: &mut JoinSet<()>) -> Result<Child, Exit> {
    let failed = |what: String| move |error| Exit::NotStarted(format!("cannot {what}: {error}"));
    let relay = Relay::new(link);
    let mut relay_ports = Vec::new();
    for port in start.forwarded_ports {
        // Where the sandbox shares the host's network, the port is taken by the very server that it leads to.
        if let Ok(listener) = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await {
            relays.spawn(relay.clone().run(listener, Some(port)));
            relay_ports.push(port);
        }
    }
    let mut gateway = String::from(GATEWAY_PLACEHOLDER);
    if start.gateway {
        let listener =
            TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(failed("listen on loopback".into()))?;
        let address = listener.local_addr().map_err(failed("listen on loopback".into()))?;
        gateway = format!("http://{address}");
        relays.spawn(relay.run(listener, None));
        relay_ports.push(address.port());
    }
    if let Some(interval) = start.sample_interval {
        let link = link.clone();
        relays.spawn(async move {
            loop {
                tokio::time::sleep(interval).await;
                let _ = link.tell(&Report::Vitals(vitals::sample(&relay_ports))).await;
            }
        });
    }
    if let Some(silence) = start.longest_silence {
        let link = link.clone();
        relays.spawn(async move {
            loop {
                tokio::time::sleep(silence / 6).await;
                let _ = link.tell(&Report::Alive).await;
            }
        });
    }
    let fill = |text: &String| text.replace(GATEWAY_PLACEHOLDER, &gateway);

    for (path, content) in &start.files {
        let write = || {
            fs::create_dir_all(path.parent().unwrap_or(path))?;
            let mut file = fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
            file.write_all(fill(content).as_bytes())
        };
        write().map_err(failed(format!("write {}", path.display())))?;
    }
    std::env::set_current_dir(&start.directory).map_err(failed(format!("enter {}", start.directory.display())))?;
    let (program, arguments) = start.argv.split_first().ok_or(Exit::ProgramNotFound)?;
    let mut command = Command::new(program);
    command
        .args(arguments.iter().map(fill))
        .env_clear()
        .envs(start.env.iter().map(|(name, value)| (name, fill(value))));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    // A group of its own, so that `kill 0` in a script spares the helper.
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    command.spawn().map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => Exit::ProgramNotFound,
        _ => failed(format!("start {program}"))(error),
    })
}

/// Connects the command's streams, and waits until it has ended or the host has gone.
async fn attend(mut child: Child, link: &Link, inbox: &mut Inbox<pipe::Receiver>) -> io::Result<Exit> {
    let pid = child.id();
    let ended = spawn_blocking(move || children::wait_for(pid));
    let (Some(stdin), Some(stdout), Some(stderr)) = (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        return Err(io::Error::other("the command has no pipes"));
    };
    tokio::spawn(link.receive(channel::STDIN, writer(stdin.into())?));
    let stdout = link.send(channel::STDOUT, reader(stdout.into())?);
    let stderr = link.send(channel::STDERR, reader(stderr.into())?);
    tokio::select! {
        (code, ..) = async { tokio::join!(ended, stdout, stderr) } => Ok(Exit::Code(code?)),
        _ = inbox.message::<()>() => Err(io::Error::other("the host closed the link")),
    }
}

/// Carries loopback connections to the host.
#[derive(Clone)]
struct Relay {
    link: Link,
    next_channel: Arc<AtomicU32>,
    room: Arc<Semaphore>,
}

impl Relay {
    fn new(link: &Link) -> Self {
        let next_channel = Arc::new(channel::FIRST_CONNECTION.into());
        Self { link: link.clone(), next_channel, room: Arc::new(Semaphore::new(MAX_CONNECTIONS)) }
    }

    async fn run(self, listener: TcpListener, forwarded_port: Option<u16>) {
        let mut connections = JoinSet::new();
        while let Ok(permit) = self.room.clone().acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else { continue };
            let _ = stream.set_nodelay(true);
            let (link, channel) = (self.link.clone(), self.next_channel.fetch_add(1, Ordering::Relaxed));
            connections.spawn(async move {
                let (from_program, to_program) = stream.into_split();
                let replies = link.receive(channel, to_program);
                if link.tell(&Report::Connected { channel, forwarded_port }).await.is_ok() {
                    let _ = tokio::join!(link.send(channel, from_program), replies);
                }
                drop(permit);
            });
            while connections.try_join_next().is_some() {}
        }
    }
}

// Unchecked, because a provider may connect the helper with sockets, which poll just as pipes do.

fn reader(fd: OwnedFd) -> io::Result<pipe::Receiver> {
    rustix::io::ioctl_fionbio(&fd, true)?;
    pipe::Receiver::from_owned_fd_unchecked(fd)
}

fn writer(fd: OwnedFd) -> io::Result<pipe::Sender> {
    rustix::io::ioctl_fionbio(&fd, true)?;
    pipe::Sender::from_owned_fd_unchecked(fd)
}
