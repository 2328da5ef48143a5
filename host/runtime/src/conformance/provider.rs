//! What the host relies on from every provider, tried on a real sandbox.

use std::time::Duration;

use codeybox_guest::Exit;
use codeybox_model::SandboxName;
use tokio::io::{AsyncReadExt, duplex, empty, sink};

use super::{Finding, expect};
use crate::{Command, Error, Provider, Role, Sandbox, Streams};

const DEADLINE: Duration = Duration::from_secs(900);
const LARGE_BYTES: u32 = 16 << 20;
/// Leaves a process that has its own session and ignores TERM, and that goes on writing to a file.
const STUBBORN: &str = r#"rm -f "$HOME/beats"
setsid sh -c 'trap "" HUP TERM; while :; do echo >>"$HOME/beats"; sleep 0.02; done' </dev/null >/dev/null 2>&1 &
until [ -s "$HOME/beats" ]; do sleep 0.02; done"#;

/// The name of each check, and what is wrong if anything is. `owner` is for the names of the sandboxes.
pub async fn check(provider: &Provider, owner: u64) -> Vec<(String, Finding)> {
    let [sandbox, copy] = [(); 2].map(|()| provider.sandbox(SandboxName::random(owner)));
    let mut findings = Vec::new();
    let mut run = async |name, check: futures_util::future::BoxFuture<'_, Finding>| {
        let finding = tokio::time::timeout(DEADLINE, check).await.unwrap_or(Err("it did not finish".into()));
        findings.push((String::from(name), finding.clone()));
        finding.is_ok()
    };
    if run("create and list", Box::pin(create(&sandbox))).await {
        run("streams", Box::pin(streams(&sandbox))).await;
        run("large stdin", Box::pin(large_stdin(&sandbox))).await;
        run("every exit code", Box::pin(exit_codes(&sandbox))).await;
        run("odd arguments", Box::pin(odd_arguments(&sandbox))).await;
        run("cancel", Box::pin(cancel(&sandbox))).await;
        run("lost connection", Box::pin(lost_connection(&sandbox))).await;
        run("stop and copy", Box::pin(stop_and_copy(&sandbox, &copy))).await;
    }
    run("repeated destroy", Box::pin(destroy([&sandbox, &copy]))).await;
    findings
}

fn shell(script: &str) -> Command {
    Command::new(Role::Untrusted, ["/bin/sh", "-c", script, "sh"].map(Into::into).into())
}

async fn output(sandbox: &Sandbox, command: Command, stdin: &[u8]) -> Result<(Exit, Vec<u8>, Vec<u8>), String> {
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    let exit = sandbox.exec(command, Streams { stdin, stdout: &mut stdout, stderr: &mut stderr }, drop).await?;
    Ok((exit, stdout, stderr))
}

async fn prints(sandbox: &Sandbox, command: Command, wanted: &str) -> Finding {
    let (exit, stdout, _) = output(sandbox, command, b"").await?;
    expect((exit, &*String::from_utf8_lossy(&stdout)), (Exit::Code(0), wanted))
}

async fn is_listed(sandbox: &Sandbox) -> Result<bool, String> {
    Ok(sandbox.provider().list().await?.contains(sandbox.name()))
}

async fn create(sandbox: &Sandbox) -> Finding {
    sandbox.create(None).await?;
    expect(is_listed(sandbox).await?, true)
}

async fn streams(sandbox: &Sandbox) -> Finding {
    let found = output(sandbox, shell("cat; printf err >&2"), b"\0\xff\r\n~.").await?;
    expect(found, (Exit::Code(0), b"\0\xff\r\n~.".into(), b"err".into()))
}

async fn large_stdin(sandbox: &Sandbox) -> Finding {
    let sent = Vec::from_iter((0..LARGE_BYTES / 4).flat_map(u32::to_le_bytes));
    let (exit, echoed, _) = output(sandbox, shell("cat"), &sent).await?;
    expect((exit, echoed.len(), echoed == sent), (Exit::Code(0), sent.len(), true))
}

/// Each command must also run exactly once: Multipass repeats one that exits with 4.
async fn exit_codes(sandbox: &Sandbox) -> Finding {
    for code in 0..=u8::MAX {
        expect(output(sandbox, shell(&format!("printf x >>runs; exit {code}")), b"").await?.0, Exit::Code(code))?;
    }
    prints(sandbox, shell("cat runs"), &"x".repeat(256)).await?;
    expect(output(sandbox, shell("kill -9 $$"), b"").await?.0, Exit::Code(128 + 9))?;
    let missing = Command::new(Role::Untrusted, vec!["no-such-program".into()]);
    expect(output(sandbox, missing, b"").await?.0, Exit::ProgramNotFound)
}

async fn odd_arguments(sandbox: &Sandbox) -> Finding {
    let words = ["", "a b", "$HOME `id`", "'\"\\", "*", "--", "-n", "a\nb", "&cmd=%20+#", "é→🙂"];
    let mut command = shell(r#"printf '<%s>' "$@" "$ODD""#);
    command.argv.extend(words.map(Into::into));
    command.env.push(("ODD".into(), words.concat()));
    let wanted: String = words.iter().chain([&&*words.concat()]).map(|word| format!("<{word}>")).collect();
    prints(sandbox, command, &wanted).await
}

async fn nothing_runs(sandbox: &Sandbox) -> Finding {
    let watch = r#"before=$(wc -c <"$HOME/beats"); sleep 0.3; [ "$before" = "$(wc -c <"$HOME/beats")" ] || echo 'it still runs'"#;
    prints(sandbox, shell(watch), "").await
}

async fn cancel(sandbox: &Sandbox) -> Finding {
    let ((stdout, mut said), command) = (duplex(16), shell(&format!("{STUBBORN}; echo; sleep 600")));
    tokio::select! {
        biased;
        Ok(_) = said.read_u8() => {}
        ended = sandbox.exec(command, Streams { stdin: empty(), stdout, stderr: sink() }, drop) => {
            return Err(format!("the command ended by itself: {ended:?}"));
        }
    }
    nothing_runs(sandbox).await
}

async fn lost_connection(sandbox: &Sandbox) -> Finding {
    let (mut child, start) = sandbox.connect(shell(&format!("{STUBBORN}; yes"))).await?;
    child.sever_after(100_000);
    let ended =
        crate::process::converse(child, &start, Streams { stdin: empty(), stdout: sink(), stderr: sink() }, drop).await;
    if !matches!(ended, Err(Error::Unavailable(_))) {
        return Err(format!("expected the command to be lost, and got {ended:?}"));
    }
    nothing_runs(sandbox).await
}

async fn stop_and_copy(sandbox: &Sandbox, copy: &Sandbox) -> Finding {
    prints(sandbox, shell("echo first >kept"), "").await?;
    for suspend in [true, false] {
        sandbox.stop(suspend).await?;
        sandbox.stop(suspend).await?;
        prints(sandbox, shell("cat kept"), "first\n").await?;
    }
    if sandbox.provider().probe().await?.copies {
        sandbox.stop(false).await?;
        copy.create(Some(sandbox.name())).await?;
        prints(copy, shell("echo second >>kept; cat kept"), "first\nsecond\n").await?;
    }
    prints(sandbox, shell("cat kept"), "first\n").await
}

async fn destroy(sandboxes: [&Sandbox; 2]) -> Finding {
    for sandbox in sandboxes {
        sandbox.destroy().await?;
        sandbox.destroy().await?;
        expect((is_listed(sandbox).await?, matches!(sandbox.layout().await, Err(Error::NotFound(_)))), (false, true))?;
    }
    Ok(())
}
