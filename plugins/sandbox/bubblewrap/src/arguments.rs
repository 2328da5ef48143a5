//! The `bwrap` command line. It uses nothing newer than bubblewrap 0.8, and never holds a secret.

use codeybox_plugin_sdk::provider::{Argument, Command, Limits};

const HELPER: &str = "/codeybox/guest";

/// As PID 1 the helper cannot be killed from inside, and when it ends the kernel ends everything else.
const ISOLATION: &str = "--unshare-all --unshare-user --disable-userns --cap-drop ALL --die-with-parent --new-session \
    --clearenv --as-pid-1 --uid 1000 --gid 1000 --hostname sandbox";

const SYSTEM: &str = "--ro-bind /usr /usr --symlink usr/bin /bin --symlink usr/sbin /sbin --symlink usr/lib /lib \
    --symlink usr/lib64 /lib64 --ro-bind-try /etc/ld.so.cache /etc/ld.so.cache \
    --ro-bind-try /etc/alternatives /etc/alternatives --proc /proc --dev /dev";

/// The parts of /etc that programs need, none of which holds a secret.
const CONFIGURATION: &str = "/etc/ssl/certs /etc/ssl/openssl.cnf /etc/ca-certificates /etc/pki/tls/certs \
    /etc/pki/ca-trust /etc/os-release /etc/protocols /etc/services /etc/fonts";

pub struct Arguments(Vec<Argument>);

impl Arguments {
    pub fn version() -> Command {
        Self(vec![Argument::Text("--version".into())]).command(None)
    }

    pub fn hardened(tmp_bytes: u64, helper: String) -> Self {
        let mut arguments = Self(Vec::new());
        arguments.words(&format!("{ISOLATION} {SYSTEM} --size {tmp_bytes} --tmpfs /tmp"));
        arguments.read_only(&helper, HELPER);
        arguments
    }

    pub fn system_configuration(&mut self) {
        CONFIGURATION.split(' ').for_each(|path| self.words(&format!("--ro-bind-try {path} {path}")));
    }

    pub fn read_only(&mut self, source: &str, target: &str) {
        self.bind("--ro-bind", source, target);
    }

    pub fn writable(&mut self, source: &str, target: &str) {
        self.bind("--bind", source, target);
    }

    /// Seals the sandbox and runs the guest helper in it.
    pub fn helper(mut self, mode: &str, limits: Option<Limits>) -> Command {
        self.words(&format!("--remount-ro /proc --remount-ro / --chdir / -- {HELPER} {mode}"));
        self.command(limits)
    }

    fn command(self, limits: Option<Limits>) -> Command {
        Command { program: "bwrap".into(), arguments: self.0, limits }
    }

    fn bind(&mut self, flag: &str, source: &str, target: &str) {
        self.0.extend([Argument::Text(flag.into()), Argument::Path(source.into()), Argument::Text(target.into())]);
    }

    fn words(&mut self, words: &str) {
        self.0.extend(words.split(' ').map(|word| Argument::Text(word.into())));
    }
}
