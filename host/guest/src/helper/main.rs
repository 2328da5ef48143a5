//! The guest helper: a small static program that CodeyBox puts wherever a command must run.

mod children;
mod confine;
mod launch;
mod run;
mod vitals;

use std::process::ExitCode;

fn main() -> ExitCode {
    let mut arguments = std::env::args_os().skip(1);
    let result = match arguments.next() {
        Some(mode) if mode == "run" => run::main(),
        Some(mode) if mode == "guest" => confine::main(arguments),
        Some(mode) if mode == "launch" => launch::main(arguments),
        // Lets a provider check that the helper can be started at all.
        Some(mode) if mode == "check" => Ok(()),
        _ => Err(std::io::Error::other("this program is started by CodeyBox")),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("codeybox-guest: {error}");
            ExitCode::FAILURE
        }
    }
}
