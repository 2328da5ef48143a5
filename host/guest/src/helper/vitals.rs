//! Signs of life in the command's process tree. Only our own descendants are looked at.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use codeybox_guest::Vitals;
use procfs::{
    net::TcpState,
    process::{FDTarget, Process, all_processes},
};

/// `relay_ports` are the loopback ports whose traffic goes through the gateway.
pub fn sample(relay_ports: &[u16]) -> Vitals {
    let mut children = HashMap::<_, Vec<_>>::new();
    for stat in all_processes().into_iter().flatten().filter_map(|process| process.ok()?.stat().ok()) {
        children.entry(stat.ppid).or_default().push(stat);
    }
    // A process that has ended counts on in its parent's totals for children, and in the end in ours.
    let Ok(own) = Process::myself().and_then(|process| process.stat()) else { return Vitals::default() };
    let (mut ticks, mut sockets) = ((own.cutime + own.cstime).unsigned_abs(), HashSet::new());
    let mut pending = children.remove(&own.pid).unwrap_or_default();
    while let Some(stat) = pending.pop() {
        ticks += stat.utime + stat.stime + (stat.cutime + stat.cstime).unsigned_abs();
        for descriptor in Process::new(stat.pid).and_then(|process| process.fd()).into_iter().flatten().flatten() {
            if let FDTarget::Socket(inode) = descriptor.target {
                sockets.insert(inode);
            }
        }
        pending.extend(children.remove(&stat.pid).unwrap_or_default());
    }
    let connections = [procfs::net::tcp(), procfs::net::tcp6()].into_iter().flatten().flatten();
    let direct = connections.filter(|connection| {
        let peer = connection.remote_address;
        let relayed = peer.ip().to_canonical().is_loopback() && relay_ports.contains(&peer.port());
        connection.state == TcpState::Established && sockets.contains(&connection.inode) && !relayed
    });
    let cpu = Duration::from_millis(ticks * 1000 / procfs::ticks_per_second());
    Vitals { cpu, direct_connections: direct.count().try_into().unwrap_or(u32::MAX) }
}
