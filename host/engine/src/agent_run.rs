//! One run of an agent's CLI: its plugin says how to start it and what its output means.

use std::{sync::atomic::Ordering, time::Duration};

use codeybox_model::{
    FailureKind, Halt, Time,
    network::Policy,
    settings::Activity,
    text::{Excerpt, cut},
};
use codeybox_runtime::{AgentEvent, AgentRun, Command, Error, Exit, GATEWAY_PLACEHOLDER, Outcome, Role, Source, Turn};
use tokio::{io::AsyncWriteExt, sync::mpsc};
use tokio_util::sync::CancellationToken;

use crate::{
    config::AgentConfig,
    crash::{self, Point},
    project::Site,
    stuck::{self, Signs},
    worker::Worker,
    workspace::{Job, Workspace},
};

/// How long a CLI may stay alive after its last word.
const LINGER: Duration = Duration::from_secs(10);
const WORKSPACE_CHECK: Duration = Duration::from_secs(3);
const KILLED: u8 = 128 + 9;
const MAX_SESSION_BYTES: usize = 256;
const MAX_TOOL_TEXT_BYTES: usize = 2000;
const MAX_PENDING_REPLIES: usize = 256;

pub enum Ended {
    Success,
    HistoryLost,
}

pub async fn run(
    worker: &Worker,
    site: &Site<'_>,
    workspace: &Workspace,
    activity: Activity,
    prompt: String,
    resume: Option<String>,
) -> Result<Ended, Halt> {
    let agent = worker.config.agent(&worker.item().agent)?;
    let api = agent.api()?;
    let turn = agent.turn(prompt, resume, workspace.layout().await?.work);
    let (mut plugin, launch) = worker.engine.runtime.agent(&agent.plugin).start(&turn).await?;
    drop(turn);
    let program = launch.argv.first().cloned().unwrap_or_default();
    let allowed = worker.config.settings.allowed_hosts(site.settings, activity).unwrap_or_default();
    let files = launch.files.into_iter().map(|file| (file.path, file.content)).collect();
    let (signs, sample_interval) = (&Signs::default(), stuck::sample_interval(worker, site.settings));
    let confined = worker.engine.health(workspace.provider()).await?.confines_network;
    let command = Command { env: launch.env, files, sample_interval, ..Command::new(Role::Untrusted, launch.argv) };
    let job = Job {
        command,
        activity,
        policy: Policy::default().and_public(&agent.needs.hosts).and_named(allowed),
        api,
        signs: Some(signs),
    };

    let (mut input, stdin) = tokio::io::duplex(64 << 10);
    let (replies, mut pending) = mpsc::channel::<String>(MAX_PENDING_REPLIES);
    let feed = async move {
        let _ = input.write_all(launch.stdin.as_bytes()).await;
        drop(launch.stdin);
        while let Some(reply) = pending.recv().await {
            let _ = input.write_all(reply.as_bytes()).await;
        }
        drop(input);
        std::future::pending().await
    };
    let (output, lines) = mpsc::channel(1);
    let finished = CancellationToken::new();
    let listener = Listener { worker, replies: launch.keep_stdin_open.then_some(replies), finished: &finished, signs };
    let exit = tokio::select! {
        ran = async { tokio::try_join!(workspace.run(worker, job, stdin, output), listener.run(&mut plugin, lines)) } => {
            Some(ran?.0.exit)
        }
        () = async { finished.cancelled().await; tokio::time::sleep(LINGER).await } => None,
        halt = watch_for_deletion(workspace) => return Err(halt),
        halt = stuck::watch(worker, site.settings, activity, signs, confined) => return Err(halt),
        never = feed => never,
    };
    let code = match exit {
        None => None,
        Some(Exit::Code(code)) => Some(code),
        Some(Exit::ProgramNotFound) => {
            return Err(Halt::failed(FailureKind::AgentUnavailable, agent.not_found(&program)));
        }
        Some(Exit::NotStarted(why)) => return Err(Halt::failed(FailureKind::AgentUnavailable, why)),
    };
    judge(agent, plugin.finish(code).await?, code)
}

fn judge(agent: &AgentConfig, outcome: Outcome, code: Option<u8>) -> Result<Ended, Halt> {
    Err(match outcome {
        Outcome::Success => return Ok(Ended::Success),
        Outcome::HistoryLost => return Ok(Ended::HistoryLost),
        Outcome::Quota(quota) => {
            Halt::Quota { message: quota.message, resets_at: quota.resets_at.and_then(Time::from_timestamp_secs) }
        }
        Outcome::Transient(message) => Halt::Transient(message),
        Outcome::Auth(message) => {
            let source = agent.api().ok().flatten().map(|api| format!("; check {}", api.source)).unwrap_or_default();
            Halt::failed(FailureKind::AuthRequired, format!("{message}{source}"))
        }
        Outcome::Failed(_) if code == Some(KILLED) => {
            Halt::Transient("the agent was killed (exit 137), perhaps for using too much memory".into())
        }
        Outcome::Failed(message) => Halt::failed(FailureKind::Agent, message),
    })
}

/// An agent need not notice that its files are gone, and could run on until its timeout.
async fn watch_for_deletion(workspace: &Workspace) -> Halt {
    loop {
        tokio::time::sleep(WORKSPACE_CHECK).await;
        if let Err(gone @ Error::NotFound(_)) = workspace.layout().await {
            return gone.into();
        }
    }
}

impl AgentConfig {
    pub fn turn(&self, prompt: String, resume: Option<String>, workspace: String) -> Turn {
        Turn {
            id: uuid::Uuid::new_v4().to_string(),
            api_url: self.needs.api.as_ref().map(|_| GATEWAY_PLACEHOLDER.into()),
            model: self.model.clone(),
            settings: self.settings.clone(),
            prompt,
            resume,
            workspace,
        }
    }

    pub fn not_found(&self, program: &str) -> String {
        let install = self.needs.install.as_ref().map(|command| format!(" with `{command}`")).unwrap_or_default();
        format!(
            "the program {program} of agent {} was not found in the sandbox; install it{install} on the service's PATH, \
             and if it is a script, its interpreter too",
            self.name
        )
    }
}

struct Listener<'a> {
    worker: &'a Worker,
    /// Dropping this closes the CLI's stdin.
    replies: Option<mpsc::Sender<String>>,
    finished: &'a CancellationToken,
    signs: &'a Signs,
}

impl Listener<'_> {
    async fn run(mut self, plugin: &mut AgentRun, mut output: mpsc::Receiver<(Source, String)>) -> Result<(), Halt> {
        while let Some((source, lines)) = output.recv().await {
            let mut shown = String::new();
            for event in plugin.read(source, &lines).await? {
                self.handle(event, &mut shown).await?;
            }
            self.worker.log(&shown);
            crash::at(Point::AgentSpoke);
        }
        Ok(())
    }

    async fn handle(&mut self, event: AgentEvent, shown: &mut String) -> Result<(), Halt> {
        if !matches!(event, AgentEvent::Notice(_)) {
            self.signs.progress_events.fetch_add(1, Ordering::Relaxed);
        }
        let brief = |text: &str| Excerpt::of(text.trim_end(), MAX_TOOL_TEXT_BYTES).replace('\n', "\n  ");
        let text = match event {
            AgentEvent::Text(text) => text,
            AgentEvent::ToolCall(call) => format!("> {}: {}", cut(&call.name, 100), brief(&call.input)),
            AgentEvent::ToolResult(result) => {
                format!("  {}{}", if result.failed { "failed: " } else { "" }, brief(&result.output))
            }
            AgentEvent::Notice(notice) => format!("! {}", brief(&notice)),
            AgentEvent::Usage(used) => format!(
                "tokens: {} in, {} cached, {} out",
                used.input_tokens, used.cached_input_tokens, used.output_tokens
            ),
            AgentEvent::Session(session) => {
                let session = Some(cut(&session, MAX_SESSION_BYTES).to_owned());
                if self.worker.item().turn.is_some_and(|turn| turn.session != session) {
                    self.worker.commit(|edit| edit.set_session(session)).await?;
                }
                return Ok(());
            }
            AgentEvent::Reply(reply) => {
                // Waiting for room could deadlock with a CLI that waits for us to read.
                let full = self.replies.as_ref().is_some_and(|replies| replies.try_send(reply).is_err());
                return if full {
                    Err(Halt::failed(FailureKind::Agent, "the agent stopped reading its input"))
                } else {
                    Ok(())
                };
            }
            AgentEvent::Finished => {
                self.replies = None;
                self.finished.cancel();
                return Ok(());
            }
        };
        shown.push_str(&text);
        if !text.ends_with('\n') {
            shown.push('\n');
        }
        Ok(())
    }
}
