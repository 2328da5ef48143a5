//! Working or Reworking → WorkComplete: one turn of the agent, from its start or from where it was interrupted.

use std::time::Duration;

use codeybox_git::{RefUpdate, Repository};
use codeybox_model::{
    Edit, FailureKind, Halt, ObjectId, State, TurnId, WorkItem,
    item::{Turn, TurnKind},
    prompt::Prompt,
};

use codeybox_store::View;

use super::checkpoint;
use crate::{
    agent_run::{self, Ended},
    crash::{self, Point},
    lock,
    project::Site,
    worker::{Worker, within},
    workspace::{self, Target, Workspace, placement},
};

pub async fn run(worker: &Worker, site: &Site<'_>, item: WorkItem, kind: TurnKind) -> Result<(), Halt> {
    let Some(turn) = item.current_turn() else {
        return match (kind, item.work) {
            (TurnKind::Rework, Some(work)) => worker.commit(|edit| edit.begin_rework(TurnId::random(), work)).await,
            _ => worker.commit(|edit| edit.advance(State::Queued)).await,
        };
    };
    let pauses = worker.engine.store.read(|view| view.pauses(chrono::Utc::now())).await?;
    if let Some(pause) = pauses.of_agent(&item.agent).filter(|_| !turn.finished) {
        return Err(Halt::AgentPaused(Box::new(pause.clone())));
    }
    let mut obstacle = turn.checkpoint.as_ref().and_then(|checkpoint| checkpoint.objection.clone());
    let (workspace, house_rules) = match (&turn.sandbox, &turn.checkpoint) {
        // The agent had finished when the turn was interrupted, and the checkpoint is all of its work.
        (None, Some(checkpoint)) if turn.finished => {
            return record(worker, site, turn, checkpoint.commit.clone()).await;
        }
        (None, _) => prepare(worker, site, turn).await?,
        // It outlived a crash, or a capture that failed. The turn goes on in it, with its caches and history.
        (Some(sandbox), _) => {
            let Some(mut workspace) = checkpoint::reopen(worker, sandbox).await? else { return Ok(()) };
            let saved = match turn.finished {
                true => complete(worker, site, turn, &workspace).await,
                false => checkpoint::save(worker, &workspace, turn).await,
            };
            match saved {
                // What cannot be captured is something that the agent made, and can mend.
                Err(Halt::Failed(failure)) => obstacle = Some(failure.message),
                Ok(()) if !turn.finished => {}
                done => return done,
            }
            let (settings, provider) = (&worker.config.settings, Some(sandbox.provider.as_str()));
            if placement::members(settings, site.settings, &item, kind.activity(), provider).is_err() {
                return checkpoint::save_edits(worker).await;
            }
            workspace.permit = Some(placement::place(worker, site.settings, kind.activity(), provider).await?.0);
            workspace.unlock().await?;
            (workspace, site.repository.contents(turn.base.as_ref(), site.origin()).await?.house_rules)
        }
    };
    lock(&worker.permit).clone_from(&workspace.permit);
    let limit = item.work_timeout_minutes.map(|minutes| Duration::from_secs(60 * u64::from(minutes)));
    let limit = limit.or(site.settings.work_timeout_minutes.map(|minutes| minutes.0));
    let limit = limit.unwrap_or(worker.config.settings.default_work_timeout_minutes.0);
    let agent = run_agent(worker, site, &workspace, house_rules, obstacle);
    within(limit, "the agent's turn", "WorkTimeoutMinutes", agent).await?;
    crash::at(Point::AgentExited);
    if worker.engine.installation.disk_low() {
        return Err(Halt::DiskFull("the agent may not have been able to write its edits".into()));
    }
    worker.commit(Edit::agent_finished).await?;
    crash::at(Point::AgentEndRecorded);
    complete(worker, site, turn, &workspace).await
}

/// A new workspace at the turn's start, with its checkpoint's edits and history if it has one.
async fn prepare(worker: &Worker, site: &Site<'_>, turn: &Turn) -> Result<(Workspace, Option<String>), Halt> {
    let edits = turn.checkpoint.as_ref().and_then(|checkpoint| checkpoint.commit.as_ref());
    let target = Target { base: turn.base.as_ref(), head: turn.start.as_ref(), files: edits.or(turn.start.as_ref()) };
    // If Setup fails on the agent's own changes, the agent is the one to mend them.
    let workspace::Prepared { workspace, house_rules, .. } =
        workspace::prepare(worker, site, turn.kind.activity(), target).await?;
    if turn.checkpoint.as_ref().is_some_and(|checkpoint| checkpoint.has_history) {
        checkpoint::restore_history(worker, &workspace).await?;
    }
    let sandbox = workspace.keep();
    worker.commit(|edit| edit.agent_starts_in(sandbox)).await?;
    crash::at(Point::AgentStartRecorded);
    Ok((workspace, house_rules))
}

async fn run_agent(
    worker: &Worker,
    site: &Site<'_>,
    workspace: &Workspace,
    rules: Option<String>,
    obstacle: Option<String>,
) -> Result<(), Halt> {
    let item = worker.item();
    let (id, Some(turn)) = (item.id, &item.turn) else { return Ok(()) };
    let read = move |view: &View| Ok((view.item(id)?.prompt_revision, view.prompt(id)?, view.last_report(id)?));
    let (revision, task, report) = worker.engine.store.read(read).await?;
    let checkpoint = turn.checkpoint.as_ref();
    let prompt = Prompt {
        task: &task,
        house_rules: rules.as_deref(),
        report: report.as_ref().filter(|_| turn.kind == TurnKind::Rework),
        after_empty_rework: item.audit.last_rework_was_empty,
        resumed: checkpoint.is_some_and(|checkpoint| checkpoint.commit.is_some()) || obstacle.is_some(),
        objection: obstacle.as_deref(),
    };
    let most = worker.config.settings.pipeline_tuning.agent_session_resume_max_attempts;
    let may_resume =
        checkpoint.is_some_and(|checkpoint| checkpoint.has_history) && most > 0 && turn.interruptions <= most;
    let mut session = turn.session.clone().filter(|_| may_resume && turn.prompt_revision == revision);
    loop {
        let resumed = session.clone();
        worker.commit(move |edit| edit.agent_runs(revision, resumed)).await?;
        let again = if checkpoint.is_some() { ", resuming an interrupted turn" } else { "" };
        worker.heading(&format!("{}: agent {}{again}", item.state, item.agent));
        match agent_run::run(worker, site, workspace, turn.kind.activity(), prompt.render(), session.clone()).await? {
            Ended::Success => return Ok(()),
            Ended::HistoryLost if session.take().is_some() => {}
            Ended::HistoryLost => return Err(Halt::failed(FailureKind::Agent, "the agent could not start a session")),
        }
    }
}

/// Commits the working tree onto the work branch.
async fn complete(worker: &Worker, site: &Site<'_>, turn: &Turn, workspace: &Workspace) -> Result<(), Halt> {
    let edits = checkpoint::capture(worker, workspace, turn).await?;
    if let Some(objection) = edits.objection {
        let message =
            format!("the agent's edits are kept but cannot land: {objection}. A retry has the agent mend that");
        return Err(Halt::failed(FailureKind::Agent, message));
    }
    record(worker, site, turn, edits.commit).await?;
    lock(&worker.permit).take();
    workspace.discard();
    Ok(())
}

/// `commit` holds the turn's edits, if it made any.
async fn record(worker: &Worker, site: &Site<'_>, turn: &Turn, commit: Option<ObjectId>) -> Result<(), Halt> {
    let item = worker.item();
    if let Some(commit) = &commit {
        let mut updates = vec![RefUpdate::Set(Repository::branch_ref(&item.work_branch), commit)];
        let checkpoint = item.turn.as_ref().and_then(|turn| turn.checkpoint.as_ref());
        updates.extend(checkpoint.map(|_| RefUpdate::Delete(checkpoint::kept_ref(item.id, turn.id))));
        // Starting over must not lose what an earlier attempt made.
        let earlier = item.work.as_ref().filter(|_| turn.kind == TurnKind::Work);
        updates.extend(earlier.map(|work| RefUpdate::Set(checkpoint::kept_ref(item.id, &work.tip), &work.tip)));
        worker.check_lease().await?;
        site.repository.update_refs(&updates).await?;
    }
    crash::at(Point::WorkBranchMoved);
    worker.commit(|edit| edit.complete_turn(commit)).await?;
    crash::at(Point::TurnRecorded);
    Ok(())
}
