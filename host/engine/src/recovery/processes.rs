//! Ends the processes that an earlier run of this installation left behind: git, copying, and sandboxes.
//!
//! Each bears the installation's mark in its environment. We hold the state directory's lock and have started
//! nothing yet, so every process with that mark is a leftover.

use std::{
    ffi::OsStr,
    os::fd::OwnedFd,
    time::{Duration, Instant},
};

use codeybox_runtime::OWNER_VARIABLE;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

/// On TERM git removes its lock files, which matters in a local upstream, where we may not remove them.
const POLITE_FOR: Duration = Duration::from_millis(200);
const GIVE_UP_AFTER: Duration = Duration::from_secs(30);

/// Git can start daemons that are the user's and not ours: an ssh connection master, or whatever a local upstream's
/// hook deploys. Those leave our session, so git's mark names the session in which it counts.
pub fn mark_for_git(mark: &str) -> String {
    // In a container whose session began outside it the id is 0, which `rustix::process::getsid` cannot return.
    let session = procfs::process::Process::myself().and_then(|ourselves| ourselves.stat());
    format!("{mark}@{}", session.map_or(0, |stat| stat.session))
}

pub async fn end_earlier_processes(mark: &str) {
    let (began, mut told) = (Instant::now(), Vec::new());
    loop {
        let left = marked(mark);
        if left.is_empty() {
            return;
        }
        if began.elapsed() > GIVE_UP_AFTER {
            return tracing::warn!(count = left.len(), "processes of the last run were killed but have not ended");
        }
        for (pid, process) in left {
            if began.elapsed() > POLITE_FOR {
                let _ = pidfd_send_signal(&process, Signal::KILL);
            } else if !told.contains(&pid) {
                let _ = pidfd_send_signal(&process, Signal::TERM);
                told.push(pid);
            }
        }
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}

/// The descriptor is opened before the mark is read, so a pid that is reused meanwhile is never signalled.
fn marked(mark: &str) -> Vec<(i32, OwnedFd)> {
    let others = procfs::process::all_processes().into_iter().flatten().flatten();
    let others = others.filter(|process| process.pid.unsigned_abs() != std::process::id());
    let check = |process: procfs::process::Process| {
        let handle = pidfd_open(Pid::from_raw(process.pid)?, PidfdFlags::empty()).ok()?;
        let environment = process.environ().ok()?;
        let session = environment.get(OsStr::new(OWNER_VARIABLE))?.to_str()?.strip_prefix(mark)?;
        let is_ours = session.is_empty() || session == format!("@{}", process.stat().ok()?.session);
        is_ours.then_some((process.pid, handle))
    };
    others.filter_map(check).collect()
}
