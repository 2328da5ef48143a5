//! Runs on the host, between the service and a provider's program: joins control groups and gives up root.
//!
//! Doing this in a program of its own, and not between `fork` and `exec`, needs no unsafe code and spares the
//! service a fork.

use std::{
    ffi::OsString,
    fs, io,
    os::{fd::AsRawFd, unix::process::CommandExt},
    path::PathBuf,
    process::Command,
};

use codeybox_guest::{Launch, STAGE, staged};
use rustix::{
    fs::{Mode, OFlags},
    mount::{self, MountFlags, MountPropagationFlags},
    thread::UnshareFlags,
};

pub fn main(mut arguments: impl Iterator<Item = OsString>) -> io::Result<()> {
    let (Some(launch), Some(program)) = (arguments.next(), arguments.next()) else {
        return Err(io::Error::other("launch needs its instructions and a program"));
    };
    let launch: Launch = serde_json::from_slice(launch.as_encoded_bytes())?;
    for file in &launch.join {
        fs::write(file, "0").map_err(failed(format!("join the control group {}", file.display())))?;
    }
    if !launch.stage.is_empty() {
        stage(&launch.stage)?;
    }
    let mut command = Command::new(&program);
    if let Some(user) = launch.user {
        // The standard library also drops root's supplementary groups.
        command.uid(user).gid(user);
    }
    Err(failed(format!("start {}", program.display()))(command.args(arguments).exec()))
}

fn stage(paths: &[PathBuf]) -> io::Result<()> {
    enter_private(UnshareFlags::empty())
        .map_err(failed("make a mount namespace as root (this needs CAP_SYS_ADMIN)".into()))?;
    // Opened first, because some may be under the directory that is about to be covered.
    let open = |path: &PathBuf| {
        let opened = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        opened.map(fs::File::from).map_err(failed(format!("open {}", path.display())))
    };
    let sources = paths.iter().map(open).collect::<io::Result<Vec<_>>>()?;
    mount::mount("tmpfs", STAGE, "tmpfs", MountFlags::empty(), c"mode=0755")?;
    for (index, source) in sources.iter().enumerate() {
        let target = staged(index);
        if source.metadata()?.is_dir() { fs::create_dir(&target) } else { fs::write(&target, "") }?;
        mount::mount_bind_recursive(format!("/proc/self/fd/{}", source.as_raw_fd()), &target)?;
    }
    Ok(())
}

/// A mount namespace, and any `others`.
#[expect(unsafe_code, reason = "rustix has no safe unshare")]
pub fn enter_private(others: UnshareFlags) -> rustix::io::Result<()> {
    // SAFETY: only unsharing the table of file descriptors is unsafe, and this does not.
    unsafe { rustix::thread::unshare_unsafe((UnshareFlags::NEWNS | others) - UnshareFlags::FILES) }?;
    mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
}

pub fn failed<E: Into<io::Error>>(what: String) -> impl FnOnce(E) -> io::Error {
    move |error| io::Error::other(format!("cannot {what}: {}", error.into()))
}
