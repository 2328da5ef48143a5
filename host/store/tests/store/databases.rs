//! Empty databases of each kind.

use std::{
    fs,
    net::TcpListener,
    os::unix::{fs::chown, process::CommandExt},
    path::PathBuf,
    process::Command,
};

use codeybox_model::secrets::Secret;
use codeybox_store::Database;
use tempfile::TempDir;

const NOBODY: u32 = 65534;
pub const PASSWORD: &str = "password-of-no-account";

/// Makes two tests of `async fn name(impl Databases)`.
macro_rules! on_both {
    ($name:ident) => {
        mod $name {
            #[tokio::test]
            async fn sqlite() {
                super::$name(tempfile::tempdir().unwrap()).await;
            }

            #[tokio::test]
            async fn postgres() {
                super::$name($crate::databases::Postgres::new()).await;
            }
        }
    };
}
pub(crate) use on_both;

pub trait Databases {
    fn fresh(&self) -> Database;
}

impl Databases for TempDir {
    fn fresh(&self) -> Database {
        Database::Sqlite(self.path().join(uuid::Uuid::new_v4().to_string()))
    }
}

/// A server on loopback, with a password and a certificate for `localhost`.
pub struct Postgres {
    pub directory: TempDir,
    pub port: u16,
    programs: PathBuf,
}

impl Postgres {
    pub fn new() -> Self {
        let versions = fs::read_dir("/usr/lib/postgresql").expect("`make test` installs PostgreSQL");
        let programs = versions.map(|version| version.unwrap().path().join("bin")).max().unwrap();
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let server = Self { directory: tempfile::tempdir_in("/tmp").unwrap(), port, programs };
        if rustix::process::geteuid().is_root() {
            chown(&server.directory, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        // The collation ignores punctuation, as most servers' does.
        server.sh(&format!(
            "echo {PASSWORD} >password
             initdb -D data -U tester --pwfile password --auth-host scram-sha-256 --auth-local trust --no-sync \
               -E UTF8 --locale-provider icu --icu-locale en-u-ka-shifted
             key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
             openssl req -x509 $key -subj /CN=authority -keyout authority.key -out authority.crt
             openssl req -x509 $key -subj /CN=localhost -keyout data/server.key -out data/server.crt \
               -CA authority.crt -CAkey authority.key \
               -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE"
        ));
        server.start();
        server
    }

    pub fn start(&self) {
        self.sh("pg_ctl start -D data -l log -o \"-h 127.0.0.1 -k $PWD -c ssl=on -c fsync=off\"");
    }

    /// With no checkpoint, and no word to its clients.
    pub fn crash(&self) {
        self.sh("pg_ctl stop -D data -m immediate");
    }

    pub fn sql(&self, sql: &str) -> String {
        self.sh(&format!("psql -XAtq -v ON_ERROR_STOP=1 -h $PWD -U tester postgres <<'END'\n{sql}\nEND"))
    }

    /// `rest` is what follows the password and its `@`.
    pub fn at(rest: &str) -> Database {
        Database::Postgres(Secret::new(format!("postgres://tester:{PASSWORD}@{rest}")))
    }

    fn command(&self, script: &str) -> Command {
        let mut command = Command::new("/bin/sh");
        command.args(["-ec", script]).current_dir(&self.directory).env_clear().env("HOME", self.directory.path());
        command.env("PATH", format!("{}:/usr/bin:/bin", self.programs.display())).env("PGPORT", self.port.to_string());
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    fn sh(&self, script: &str) -> String {
        let output = self.command(script).output().unwrap();
        let log = || fs::read_to_string(self.directory.path().join("log")).unwrap_or_default();
        assert!(output.status.success(), "{script}: {}\n{}", String::from_utf8_lossy(&output.stderr), log());
        String::from_utf8_lossy(&output.stdout).trim().into()
    }
}

impl Databases for Postgres {
    fn fresh(&self) -> Database {
        let name = format!("store_{}", uuid::Uuid::new_v4().simple());
        self.sql(&format!("CREATE DATABASE {name}"));
        Self::at(&format!("127.0.0.1:{}/{name}", self.port))
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let _ = self.command("pg_ctl stop -D data -m immediate").output();
    }
}
