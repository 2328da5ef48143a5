//! Providers of guests: a real Incus daemon, and stand-ins for Multipass and Sprites. All need root.

use std::net::{TcpListener, TcpStream};

use super::*;

pub const SPRITES_TOKEN: &str = "dummy-sprites-token-that-stays-on-the-host";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Incus,
    Multipass,
    MultipassRemote,
    Sprites,
}

/// One host of guests, as its operator sees it.
pub struct Fleet {
    pub kind: Kind,
    /// The plugin's `Config`.
    pub config: Value,
    name: String,
    servers: Vec<Server>,
}

impl Kind {
    pub fn id(self) -> &'static str {
        match self {
            Self::Incus => "incus",
            Self::Multipass => "multipass",
            Self::MultipassRemote => "multipass-remote",
            Self::Sprites => "sprites",
        }
    }
}

impl World {
    pub fn use_guests(&mut self, kind: Kind) -> Fleet {
        let fleet = self.fleet(kind, kind.id());
        self.config["SandboxProvider"] = kind.id().into();
        self.config["Plugins"][kind.id()]["Config"] = fleet.config.clone();
        self.config["Guests"]["HealthCheckInterval"] = "1s".into();
        self.retry_at_once();
        fleet
    }

    /// A stand-in keeps its state in the directory `name`, and its guests see the agent CLIs.
    pub fn fleet(&mut self, kind: Kind, name: &str) -> Fleet {
        let mut fleet = Fleet { kind, config: json!({}), name: name.into(), servers: Vec::new() };
        let (state, tools) = (self.path(name).display().to_string(), target_directory().join("tools/node_modules"));
        let (tools, program) = (tools.display().to_string(), self.path("bin").join(name));
        self.write(&format!("{name}/faults.json"), "{}");
        match kind {
            Kind::Incus => {
                for variable in ["INCUS_DIR", "INCUS_CONF"] {
                    self.env.insert(variable, std::env::var(variable).expect("run this with `make test-incus`"));
                }
                fleet.name = format!("test-{}", fastrand::u32(..));
                self.sh(&format!("incus project create {} -c features.images=false", fleet.name));
                fleet.config = json!({ "Containers": true, "Image": "codeybox-test", "Project": fleet.name });
            }
            Kind::Multipass | Kind::MultipassRemote => {
                let script = source_root().join("tests/servers/fake_multipass.py");
                self.write_script(
                    &format!("bin/{name}"),
                    &format!("exec /usr/bin/python3 -S {script:?} {state} --share {tools:?} \"$@\""),
                );
                if kind == Kind::MultipassRemote {
                    let options = self.sshd(name, &mut fleet.servers);
                    fleet.config =
                        json!({ "Destination": "root@127.0.0.1", "SshOptions": options, "Program": program });
                }
            }
            Kind::Sprites => {
                fleet.servers.push(Server::python(
                    self,
                    "fake_sprites.py",
                    &[&state, SPRITES_TOKEN, "--share", &tools],
                ));
                self.config["Plugins"]["sprites"]["BaseUrl"] = fleet.url().into();
                self.env.insert("SPRITES_TOKEN", SPRITES_TOKEN.into());
            }
        }
        fleet
    }

    /// Returns the options that reach it. They share a connection, without which each command takes 300 ms.
    fn sshd(&self, name: &str, servers: &mut Vec<Server>) -> Vec<String> {
        let (at, home) = (self.path(name).display().to_string(), self.path("home").display().to_string());
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        self.sh(&format!(
            "mkdir -p /run/sshd; cd {at}
             for key in host user; do ssh-keygen -q -t ed25519 -N '' -f $key-key; done
             echo \"[127.0.0.1]:{port} $(cat host-key.pub)\" >known_hosts
             printf '%s\\n' 'ListenAddress 127.0.0.1:{port}' 'HostKey {at}/host-key' 'AuthorizedKeysFile {at}/user-key.pub' \
                'StrictModes no' 'PermitUserRC no' 'SetEnv HOME={home}' 'PidFile none' 'LogLevel QUIET' >sshd_config
             printf '%s\\n' 'Port {port}' 'IdentityFile {at}/user-key' 'IdentitiesOnly yes' 'ControlPath {at}/master' \
                'UserKnownHostsFile {at}/known_hosts' 'GlobalKnownHostsFile /dev/null' >ssh_config"
        ));
        let options = vec!["-F".to_owned(), format!("{at}/ssh_config")];
        servers.push(Server::of(self.command("/usr/sbin/sshd").args(["-D", "-f", &format!("{at}/sshd_config")])));
        eventually("sshd to listen", || TcpStream::connect(("127.0.0.1", port)).ok());
        servers.push(Server::of(self.command("ssh").args(&options).args(["-qMN", "root@127.0.0.1"])));
        eventually("ssh to connect", || self.path(name).join("master").exists().then_some(()));
        options
    }
}

impl Fleet {
    pub fn url(&self) -> &str {
        &self.servers[0].url
    }

    /// Ends the shared ssh connection, and every command on it.
    pub fn hang_up(&mut self) {
        self.servers.truncate(1);
    }

    /// The stand-ins' own docs list them.
    pub fn set_faults(&self, world: &World, faults: Value) {
        if self.kind == Kind::Sprites {
            return self.servers[0].plan(faults);
        }
        world.write("faults.new", faults.to_string());
        world.sh(&format!("mv faults.new {}/faults.json", self.name));
    }

    pub fn sprites_state(&self, world: &World) -> Value {
        serde_json::from_str(&world.sh(&format!("curl -sf {}/_state", self.url()))).unwrap()
    }

    /// Each guest's name, and its state in lower case.
    pub fn guests(&self, world: &World) -> Vec<String> {
        let read = |command: String| serde_json::from_str::<Value>(&world.sh(&command)).unwrap();
        let mut guests = match self.kind {
            Kind::Incus => each(
                &read(format!("incus query '/1.0/instances?recursion=1&project={}'", self.name)),
                &["name", "status"],
            ),
            Kind::Sprites => each(&self.sprites_state(world)["sprites"], &["name", "status"]),
            _ => each(&read(format!("{} list --format json", self.name))["list"], &["name", "state"]),
        };
        guests.sort();
        guests.into_iter().map(|guest| guest.to_lowercase()).collect()
    }

    /// Waits for guests in just these states, in any order, since destroying happens in the background.
    #[track_caller]
    pub fn await_states(&self, world: &World, wanted: &[&str]) {
        let (began, mut wanted) = (Instant::now(), wanted.to_vec());
        wanted.sort();
        let states = eventually("", || {
            let mut states =
                Vec::from_iter(self.guests(world).iter().map(|guest| guest.split_once(' ').unwrap().1.to_owned()));
            states.sort();
            (states == wanted || began.elapsed() > PATIENCE / 4).then_some(states)
        });
        assert_eq!(states, wanted);
    }

    /// An idle service keeps a baseline and a warm checkout, where it can copy them.
    #[track_caller]
    pub fn await_idle(&self, world: &World) {
        self.await_states(world, if self.kind == Kind::Sprites { &[] } else { &["stopped"; 2] });
    }

    /// Makes a guest behind the service's back, as some CodeyBox would.
    pub fn plant(&self, world: &World, guest: &str) {
        world.sh(&match self.kind {
            Kind::Incus => format!(
                "incus init -q --project {} codeybox-test {guest} -s default -c user.codeybox=sandbox",
                self.name
            ),
            Kind::Sprites => format!(
                "curl -sf -H 'Authorization: Bearer {SPRITES_TOKEN}' {}/v1/sprites -d '{{\"name\": \"{guest}\"}}'",
                self.url()
            ),
            _ => format!("{} launch --name {guest}", self.name),
        });
    }
}
