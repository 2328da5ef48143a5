//! The changes that a worker makes as phases run.

use super::{
    Attachment, Checkpoint, Edit, Failure, FailureKind, MergeAttempt, RefusedHost, SandboxRef, Turn, TurnKind, Work,
    WorkItem,
};
use crate::{BranchName, ObjectId, State, TurnId, audit::Report, event::Event};

/// An agent can ask for any number of hosts; the first ones tell the story.
const MAX_REFUSED_HOSTS: usize = 32;

impl Turn {
    fn new(id: TurnId, kind: TurnKind, base: Option<ObjectId>, start: Option<ObjectId>) -> Self {
        Self {
            id,
            kind,
            base,
            start,
            sandbox: None,
            finished: false,
            prompt_revision: 0,
            session: None,
            checkpoint: None,
            interruptions: 0,
            capture_error: None,
        }
    }
}

impl WorkItem {
    /// Whether this refusal is news, and would be recorded.
    pub fn has_room_for(&self, refused: &RefusedHost) -> bool {
        self.refused_hosts.len() < MAX_REFUSED_HOSTS && !self.refused_hosts.contains(refused)
    }
}

impl Edit {
    /// Moves on to the state in which a phase does its work, or to the next boundary where there is no work to do.
    pub fn advance(&mut self, state: State) {
        self.enter(state);
        if state == State::Merging {
            self.emit(Event::MergeStarted {});
        }
    }

    /// The project's address may have been changed since the item was queued.
    pub fn note_repository(&mut self, url: String) {
        self.item.repository_url = url;
    }

    pub fn begin_work(&mut self, id: TurnId, branch: BranchName, base: Option<ObjectId>) {
        self.item.base_branch = Some(branch);
        self.item.turn = Some(Turn::new(id, TurnKind::Work, base.clone(), base));
    }

    pub fn begin_rework(&mut self, id: TurnId, work: Work) {
        self.item.turn = Some(Turn::new(id, TurnKind::Rework, work.base, Some(work.tip)));
    }

    /// From here on the sandbox outlives any crash, until its edits are captured.
    pub fn agent_starts_in(&mut self, sandbox: SandboxRef) {
        self.item.failure = None;
        self.item.waiting_for = None;
        self.with_turn(|turn| turn.sandbox = Some(sandbox));
    }

    /// `session` is the one that it resumes, if any.
    pub fn agent_runs(&mut self, prompt_revision: u32, session: Option<String>) {
        self.with_turn(|turn| (turn.prompt_revision, turn.session, turn.finished) = (prompt_revision, session, false));
    }

    /// A control item has done its one thing.
    pub fn complete_control(&mut self) {
        self.enter(State::Done);
    }

    pub fn set_session(&mut self, session: Option<String>) {
        self.with_turn(|turn| turn.session = session);
    }

    pub fn agent_finished(&mut self) {
        self.with_turn(|turn| turn.finished = true);
    }

    pub fn save_checkpoint(&mut self, commit: Option<ObjectId>, objection: Option<String>, history: Option<Vec<u8>>) {
        let has_history = history.is_some();
        if let Some(commit) = commit.clone() {
            self.emit(Event::Checkpointed { commit, has_history });
        }
        self.with_turn(|turn| {
            turn.finished &= objection.is_none();
            turn.checkpoint = Some(Checkpoint { commit, has_history, objection });
        });
        self.attach(Attachment::History(history));
    }

    /// The sandbox holds nothing that is not saved, or it is gone.
    pub fn forget_sandbox(&mut self) {
        self.with_turn(|turn| (turn.sandbox, turn.capture_error) = (None, None));
    }

    pub fn capture_failed(&mut self, reason: String) {
        self.emit(Event::CheckpointDegraded { reason: reason.clone() });
        self.with_turn(|turn| turn.capture_error = Some(reason));
    }

    /// A checkpoint's commit stays under its ref; only the CLI's history goes.
    pub fn drop_turn(&mut self) {
        if self.item.turn.take().is_some_and(|turn| turn.checkpoint.is_some()) {
            self.attach(Attachment::History(None));
        }
    }

    /// `commit` holds the turn's edits, if it made any.
    pub fn complete_turn(&mut self, commit: Option<ObjectId>) {
        let Some(Turn { kind, base, .. }) = self.item.turn.clone() else { return };
        self.drop_turn();
        self.made_progress();
        if kind == TurnKind::Work {
            self.item.audit = Default::default();
        }
        self.item.audit.last_rework_was_empty = commit.is_none();
        match commit {
            Some(tip) => self.item.work = Some(Work { base, tip }),
            None if kind == TurnKind::Work => {
                let message = "Agent produced no changes to commit".into();
                return self.end(State::Failed, Failure { kind: FailureKind::Agent, message });
            }
            None => {}
        }
        self.enter(State::WorkComplete);
    }

    pub fn complete_audit(&mut self, mut report: Report, max_iterations: u32) {
        self.made_progress();
        let audit = &mut self.item.audit;
        // A merge that fails takes back the pass before it, and so shares that round.
        audit.iterations += u32::from(!report.after_merge || audit.passed.is_none());
        report.iteration = audit.iterations;
        let (iteration, passed) = (report.iteration, report.findings.is_empty());
        audit.passed = passed.then(|| report.commit.clone());
        audit.blocking_findings = Some(report.findings.len().try_into().unwrap_or(u32::MAX));
        let failed_auditors: Vec<_> = report.findings.iter().map(|finding| finding.auditor.clone()).collect();
        let summary: Vec<_> = report.findings.iter().map(|f| format!("{} {}", f.auditor, f.title)).collect();
        self.emit(Event::AuditIteration { iteration, max_iterations, passed, failed_auditors });
        // A base that moved is not the agent's fault, so it always earns a rework while any are allowed at all.
        let may_rework = iteration < max_iterations || (report.after_merge && max_iterations > 1);
        self.attach(Attachment::Report(report));
        if passed {
            self.enter(State::AuditPassed);
        } else if may_rework {
            self.enter(State::Reworking);
        } else {
            let message = format!("the audit still fails in round {iteration}, its last: {}", summary.join("; "));
            self.end(State::AuditFailed, Failure { kind: FailureKind::Build, message });
        }
    }

    /// The base was merged into the work branch, so that the agent sees what the gates saw.
    pub fn catch_up(&mut self, work: Work) {
        self.item.work = Some(work);
    }

    pub fn merge_conflicts(&mut self, message: String) {
        self.end(State::MergeConflictResolutionFailed, Failure { kind: FailureKind::Other, message });
    }

    /// Recorded before any ref moves.
    pub fn offer_merge(&mut self, attempt: MergeAttempt) {
        self.item.landing.attempts.retain(|earlier| *earlier != attempt);
        self.item.landing.attempts.push(attempt);
    }

    pub fn complete_merge(&mut self, merge_sha: ObjectId) {
        self.item.landing.merge_sha = Some(merge_sha.clone());
        self.emit(Event::MergeCompleted { merge_sha });
        self.enter(State::Merged);
    }

    /// Recorded before the push is sent.
    pub fn begin_push(&mut self) {
        self.item.landing.push_attempts += 1;
        self.enter(State::UpstreamPushing);
    }

    /// The branch moved under a merge, which must be made again.
    pub fn lose_race(&mut self) {
        self.item.landing.lost_races += 1;
        self.item.landing.push_attempts = 0;
        self.item.landing.merge_sha = None;
        self.enter(State::AuditPassed);
    }

    pub fn land(&mut self, merge_sha: ObjectId, mut location: String) {
        if !self.is_wholly_in(&merge_sha) {
            location +=
                &format!("\nThat was an earlier try. The work since has not landed, and is on {}", self.work_branch);
        }
        self.item.landing.merge_sha = Some(merge_sha);
        self.item.landing.location = Some(location);
        self.item.cancellation = None;
        self.made_progress();
        self.enter(State::Done);
    }

    pub fn refuse_host(&mut self, refused: RefusedHost) {
        if self.has_room_for(&refused) {
            self.emit(Event::NetworkRefused { host: refused.host.clone(), allow_with: refused.allow_with.clone() });
            self.item.refused_hosts.push(refused);
        }
    }

    pub(crate) fn with_turn(&mut self, change: impl FnOnce(&mut Turn)) {
        self.item.turn.as_mut().map(change);
    }

    /// Passing troubles are counted afresh for each phase.
    fn made_progress(&mut self) {
        self.item.failure = None;
        self.item.retries.transient = 0;
        self.item.retries.no_progress = 0;
        self.item.retries.transient_since = None;
        self.item.retries.transient_waited = Default::default();
        self.item.retries.full_disk = 0;
        self.item.retries.quota_reset_at = None;
    }
}
