//! Memory and process limits, through control groups below the service's own.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process};

const ROOT: &str = "/sys/fs/cgroup";
const CONTROLLERS: [&str; 2] = ["memory", "pids"];
const FIX: &str = "run the service as a systemd unit with Delegate=yes";

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub memory_bytes: u64,
    pub processes: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Version {
    /// A hierarchy for each controller.
    One,
    Two,
}

pub struct ControlGroups {
    version: Version,
    /// The service's own group in the hierarchy of each of `CONTROLLERS`.
    parents: [PathBuf; 2],
    prefix: String,
}

pub struct Group {
    version: Version,
    directories: Vec<PathBuf>,
}

impl ControlGroups {
    /// An error says why there can be no limits here.
    pub fn find(owner: &str) -> Result<Self, String> {
        let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let own = |controller: &str| {
            let line = memberships.lines().find_map(|line| line.split_once(&format!(":{controller}:/")));
            line.map(|(_, path)| Path::new(ROOT).join(controller).join(path))
        };
        let (version, parents) = match (CONTROLLERS.map(own), own("")) {
            ([Some(memory), Some(pids)], _) => (Version::One, [memory, pids]),
            (_, Some(unified)) => (Version::Two, [unified.clone(), unified]),
            _ => return Err("this system has no control groups".into()),
        };
        let refused = |path: &Path, error| format!("cannot use the control group {} ({error}); {FIX}", path.display());
        for parent in &parents {
            rustix::fs::access(parent, rustix::fs::Access::WRITE_OK).map_err(|error| refused(parent, error.into()))?;
        }
        if version == Version::Two {
            enable_controllers(&parents[0]).map_err(|error: io::Error| refused(&parents[0], error))?;
        }
        Ok(Self { version, parents, prefix: format!("codeybox-{owner}-") })
    }

    pub fn create(&self, limits: Limits) -> io::Result<Group> {
        let name = format!("{}{}", self.prefix, uuid::Uuid::new_v4().simple());
        let [memory, pids] = self.parents.each_ref().map(|parent| parent.join(&name));
        let mut group = Group { version: self.version, directories: vec![memory.clone(), pids.clone()] };
        group.directories.dedup();
        group.directories.iter().try_for_each(fs::create_dir)?;
        let bytes = limits.memory_bytes.to_string();
        let (limit, swap_limit, swap) = match self.version {
            Version::One => ("memory.limit_in_bytes", "memory.memsw.limit_in_bytes", bytes.as_str()),
            Version::Two => ("memory.max", "memory.swap.max", "0"),
        };
        fs::write(memory.join(limit), &bytes)?;
        // Absent where the kernel does not account for swap.
        let _ = fs::write(memory.join(swap_limit), swap);
        fs::write(pids.join("pids.max"), limits.processes.to_string())?;
        Ok(group)
    }

    pub fn leftovers(&self) -> Vec<Group> {
        let entries = self.parents.iter().flat_map(fs::read_dir).flatten().flatten();
        let ours = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(&self.prefix));
        ours.map(|entry| Group { version: self.version, directories: vec![entry.path()] }).collect()
    }
}

/// Version 2 lets a group have processes or limited children, not both. If the group is ours alone, we step aside.
fn enable_controllers(own: &Path) -> io::Result<()> {
    let enable = || fs::write(own.join("cgroup.subtree_control"), "+memory +pids");
    let alone = fs::read_to_string(own.join("cgroup.procs"))?.trim() == std::process::id().to_string();
    if alone {
        fs::create_dir_all(own.join("codeybox-service"))?;
        fs::write(own.join("codeybox-service/cgroup.procs"), "0")?;
    }
    enable()
}

impl Group {
    /// The files through which a process joins. Moving one thread, which is all the launcher has, is much quicker.
    pub fn entrances(&self) -> impl Iterator<Item = PathBuf> {
        let file = if self.version == Version::One { "tasks" } else { "cgroup.procs" };
        self.directories.iter().map(move |directory| directory.join(file))
    }

    /// Kills what is left in the group, and waits until it is gone.
    pub async fn remove(self) {
        for directory in &self.directories {
            for attempt in 0..100 {
                match fs::remove_dir(directory) {
                    Err(error) if error.kind() == io::ErrorKind::ResourceBusy => kill_members(directory),
                    _ => break,
                }
                tokio::time::sleep(Duration::from_millis(attempt)).await;
            }
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.directories.iter().for_each(|directory| drop(fs::remove_dir(directory)));
    }
}

fn kill_members(directory: &Path) {
    let members = fs::read_to_string(directory.join("cgroup.procs")).unwrap_or_default();
    for pid in members.lines().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)) {
        let _ = kill_process(pid, Signal::KILL);
    }
}
