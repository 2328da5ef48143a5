//! Where a round of auditing takes an item.

use serde::{Deserialize, Serialize};

use super::{Attachment, Edit, Failure, FailureKind, Work, WorkItem};
use crate::{
    ObjectId, State,
    audit::{Outcome, Report, Stage, Trend},
    event::Event,
};

const CHOICE: &str = "read the findings, and retry the item for more rounds, \
    or retry it from merge to overrule all but the gates";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AuditProgress {
    pub iterations: u32,
    pub blocking_findings: Option<u32>,
    /// The commit that passed the last round. Any other is checked again before it lands.
    pub passed: Option<ObjectId>,
    /// A rework has ended since the last round.
    pub reworked: bool,
    /// Reworks in a row that changed nothing.
    pub empty_reworks: u32,
}

#[derive(Debug, Clone, Copy)]
pub struct AuditLimits {
    pub max_iterations: u32,
    pub empty_rework_retries: u32,
}

impl WorkItem {
    pub fn has_passed_audit(&self) -> bool {
        self.work.as_ref().is_some_and(|work| self.audit.passed.as_ref() == Some(&work.tip))
    }
}

impl Edit {
    pub fn complete_audit(&mut self, report: Report, trend: Trend, limits: AuditLimits) {
        self.made_progress();
        let (audit, max_iterations) = (&mut self.item.audit, limits.max_iterations);
        // A merge that fails takes back the pass before it, and so shares that round.
        let after_merge = report.stage == Stage::Merge;
        audit.iterations = (audit.iterations + u32::from(!after_merge || audit.passed.is_none())).max(1);
        let (iteration, passed, summary) = (audit.iterations, report.passed(), report.summary());
        let trend = if std::mem::take(&mut audit.reworked) { trend } else { Trend::First };
        audit.passed = report.commit.clone().filter(|_| passed);
        audit.blocking_findings = Some(report.blocking().count().try_into().unwrap_or(u32::MAX));
        let failed = report.with_outcome(Outcome::Failed).chain(report.with_outcome(Outcome::NoVerdict));
        let failed_auditors = failed.map(|run| run.name.clone()).collect();
        self.emit(Event::AuditIteration { iteration, max_iterations, passed, failed_auditors });
        if !passed && !report.needs_rework() {
            return self.await_verdict(report, iteration, CHOICE);
        }
        let base = report.base.as_ref().map(|base| base.short().to_owned()).unwrap_or_default();
        let on_base = report.blocking().any(|finding| finding.fails_on_base == Some(true));
        self.record_report(report, iteration);

        // A base that moved is not the agent's fault, so it always earns a rework while any are allowed at all.
        let may_rework = iteration < max_iterations || (after_merge && max_iterations > 1);
        let also = if on_base { ". The base fails too" } else { "" };
        let at_cap = format!("the audit still fails in round {iteration}, its last: {summary}{also}");
        let failure = |message| Failure { kind: FailureKind::Build, message };
        match trend {
            _ if passed => self.enter(State::AuditPassed),
            Trend::BrokenBase(gate) => self.end(
                State::AuditFailed,
                failure(format!(
                    "broken base: gate {gate} fails on the base ({base}) without this work too, and a rework left \
                     the failure as it was. Mend the base or the gate, then retry"
                )),
            ),
            Trend::Changing if !may_rework => self.ask_operator(FailureKind::Build, at_cap, CHOICE),
            _ if !may_rework => self.end(State::AuditFailed, failure(at_cap)),
            _ if self.audit.empty_reworks > limits.empty_rework_retries => {
                let message = format!("the agent's reworks change nothing, and the audit still fails: {summary}");
                self.ask_operator(FailureKind::Agent, message, CHOICE);
            }
            _ => self.enter(State::Reworking),
        }
    }

    /// The base was merged into the work branch, so that the agent sees what the gates saw.
    pub fn catch_up(&mut self, work: Work) {
        self.item.work = Some(work);
    }

    pub(super) fn record_report(&mut self, report: Report, iteration: u32) {
        let report = Report { iteration, at: self.now, ..report };
        self.announce_result(&report);
        self.attach(Attachment::Report(report));
    }

    pub fn announce_result(&mut self, report: &Report) {
        let (stage, iteration) =
            (report.stage, if report.iteration == 0 { self.audit.iterations } else { report.iteration });
        let (findings, blocking) = (report.findings.len(), report.blocking().count());
        if findings > 0 {
            self.emit(Event::FindingsEmitted { stage, iteration, findings, blocking, summary: report.summary() });
        }
        self.emit(Event::AuditCompleted { stage, iteration, passed: blocking == 0 });
    }

    /// Nothing failed, and a reviewer would not say.
    pub(super) fn await_verdict(&mut self, report: Report, iteration: u32, choice: &str) {
        let silent =
            report.blocking().map(|finding| format!("{} gave no verdict: {}", finding.auditor, finding.description));
        let message = Vec::from_iter(silent).join("\n");
        self.record_report(report, iteration);
        self.ask_operator(FailureKind::Agent, message, choice);
    }
}
