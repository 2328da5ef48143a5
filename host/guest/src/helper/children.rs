//! The helper is the parent of last resort for everything that its command starts, so that nothing outlives it.

use std::{fs, io, os::fd::BorrowedFd};

use rustix::{
    io::{Errno, FdFlags},
    process::{self, DumpableBehavior, Pid, Signal, WaitOptions},
};

pub fn adopt_all() -> io::Result<()> {
    process::set_child_subreaper(Some(process::getpid()))?;
    // Keeps the command, which has our uid, away from our memory and from the link.
    Ok(process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}

/// A descriptor that the service inherited would otherwise reach the command, through every wall of the sandbox.
#[expect(unsafe_code, reason = "nothing in this program owns these descriptors")]
pub fn withhold_inherited_descriptors() -> io::Result<()> {
    for entry in fs::read_dir("/proc/self/fd")? {
        if let Some(number @ 3..) = entry?.file_name().to_str().and_then(|name| name.parse().ok()) {
            // SAFETY: it is open, since it was just listed and no other thread runs yet.
            rustix::io::fcntl_setfd(unsafe { BorrowedFd::borrow_raw(number) }, FdFlags::CLOEXEC)?;
        }
    }
    Ok(())
}

/// Reaps orphans until `command` ends, then ends and reaps the rest. Returns the command's exit code.
pub fn wait_for(command: u32) -> u8 {
    let mut code = None;
    loop {
        let options = if code.is_some() { WaitOptions::NOHANG } else { WaitOptions::empty() };
        match process::wait(options) {
            Ok(Some((pid, status))) if pid.as_raw_pid().unsigned_abs() == command => {
                code = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
            }
            Ok(Some(_)) | Err(Errno::INTR) => {}
            Ok(None) => {
                kill_all();
                let _ = process::wait(WaitOptions::empty());
            }
            Err(_) => return code.and_then(|code| code.try_into().ok()).unwrap_or(u8::MAX),
        }
    }
}

/// Kills our children. Theirs become ours, and [`wait_for`] kills those in turn.
pub fn kill_all() {
    let us = process::getpid();
    if us.is_init() {
        // This is kill(-1): the whole PID namespace at once, which no fork loop can outrun.
        let _ = process::kill_process_group(us, Signal::KILL);
        return;
    }
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let Some(pid) = entry.file_name().to_str().and_then(|name| Pid::from_raw(name.parse().ok()?)) else { continue };
        let stat = fs::read(entry.path().join("stat")).unwrap_or_default();
        // The parent is the second field after the name, which is in brackets and may hold anything.
        let parent = String::from_utf8_lossy(&stat).rsplit(')').next().and_then(|s| s.split(' ').nth(2)?.parse().ok());
        if parent == Some(us.as_raw_pid()) {
            let _ = process::kill_process(pid, Signal::KILL);
        }
    }
}
