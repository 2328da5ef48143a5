//! Runs a project's auditors on a commit: its gates, then its diff patterns, then its LLM reviewers.

pub mod gates;
mod patterns;
pub mod reviewers;

use codeybox_model::{
    Halt, ObjectId,
    audit::{Finding, Outcome, Report, Stage},
    event::Event,
    item::Work,
    settings::{Auditor, AuditorKind, Check},
};

use crate::{
    project::Site,
    worker::{Worker, within},
};

/// `previous` is the item's last report, if it has had one since its last retry.
pub async fn run(
    worker: &Worker,
    site: &Site<'_>,
    auditors: &[Auditor],
    stage: Stage,
    work: &Work,
    previous: Option<&Report>,
) -> Result<Report, Halt> {
    let rules = &site.settings.audit;
    let mut report = begin(worker, site, auditors, stage, work.base.clone(), Some(work.tip.clone())).await?;
    let round = async {
        gates::run(worker, site, auditors, &mut report, previous).await?;
        let gates_passed = report.passed();
        for Auditor { name, check } in auditors {
            if let (Check::DiffPattern(list), true) = (check, report.passed() || !rules.stop_on_first_failure) {
                patterns::run(worker, site, name, list, work, &mut report).await?;
            }
        }
        // Reviewers cost money, and would review code that is about to change.
        if gates_passed && (report.passed() || !rules.stop_on_first_failure) {
            reviewers::review_work(worker, site, auditors, work, &mut report).await?;
        }
        Ok(())
    };
    within(rules.per_iteration_timeout_minutes.0, "the audit", "Audit.PerIterationTimeoutMinutes", round).await?;
    for auditor in auditors {
        if report.auditors.iter().all(|run| run.name != auditor.name) {
            report.note(&auditor.name, auditor.kind(), Outcome::Skipped);
        }
    }
    Ok(report)
}

/// Announces a round, and returns its empty report.
async fn begin(
    worker: &Worker,
    site: &Site<'_>,
    auditors: &[Auditor],
    stage: Stage,
    base: Option<ObjectId>,
    commit: Option<ObjectId>,
) -> Result<Report, Halt> {
    let auditors = auditors.iter().map(|auditor| auditor.name.clone()).collect();
    worker.commit(move |edit| edit.emit(Event::AuditStarted { stage, auditors })).await?;
    Ok(Report::new(stage, base, commit, site.settings.audit.failing_severity))
}

/// Puts what an auditor found in the report, and in the item's log.
fn add(worker: &Worker, report: &mut Report, name: &str, kind: AuditorKind, findings: Vec<Finding>) {
    let lines = findings.iter().map(|Finding { severity, title, location, .. }| {
        format!("  {severity}: {title}{}\n", location.as_ref().map(|at| format!(" ({at})")).unwrap_or_default())
    });
    let lines: String = lines.collect();
    worker.heading(&format!("{name} {}", if report.add(name, kind, findings) { "passed" } else { "failed" }));
    worker.log(&lines);
}
