//! WorkComplete → Auditing → AuditPassed, Reworking, NeedsOperatorInput or AuditFailed.

use codeybox_model::{
    Edit, Halt, State, WorkItem,
    audit::{Outcome, Report, Stage},
    item::{AuditLimits, Work},
    settings::AuditorKind,
};

use super::merge::{self, Combined};
use crate::{auditors, project::Site, worker::Worker};

pub async fn run(worker: &Worker, site: &Site<'_>, item: WorkItem) -> Result<(), Halt> {
    let Some(work) = &item.work else { return worker.commit(|edit| edit.advance(State::Queued)).await };
    worker.commit(|edit| edit.advance(State::Auditing)).await?;
    let previous = worker.last_report().await?.filter(|last| item.audit.iterations > 0 && !last.passed());
    let stage = if item.audit.passed.as_ref().is_some_and(|tip| *tip != work.tip) { Stage::Merge } else { Stage::Work };
    let listed = &site.auditors()?;
    let mut report = match &previous {
        // Asking a reviewer again about the very same commit would only be rolling dice for a pass.
        Some(last) if item.audit.empty_reworks > 0 && failed_review(last) => Report { stage, ..last.clone() },
        _ => auditors::run(worker, site, listed, stage, work, previous.as_ref()).await?,
    };
    let mut newer = None;
    if report.blocking().any(|finding| finding.fails_on_base == Some(true)) {
        newer = on_newer_base(worker, site, &item, work).await?;
    }
    if let Some(newer) = &newer {
        worker.heading("Auditing again: the base that fails has moved on since");
        report = auditors::run(worker, site, listed, stage, newer, None).await?;
    }
    conclude(worker, site, report, previous.as_ref(), newer).await
}

fn failed_review(report: &Report) -> bool {
    report.with_outcome(Outcome::Failed).any(|run| run.kind == AuditorKind::Llm)
}

/// The work merged with the base as it is now, if that has moved and merges cleanly.
async fn on_newer_base(worker: &Worker, site: &Site<'_>, item: &WorkItem, work: &Work) -> Result<Option<Work>, Halt> {
    let base = site.fetch_base(item.base_branch.as_ref()).await?;
    match (merge::combine(site, &base, work).await?, &base.tip) {
        (Combined::Clean(tree), Some(tip)) if base.tip != work.base => {
            Ok(Some(merge::with_base(worker, site, work, tip, &tree).await?))
        }
        _ => Ok(None),
    }
}

/// Records a round. `caught_up` is the commit that it looked at, where that is not yet on the work branch.
pub async fn conclude(
    worker: &Worker,
    site: &Site<'_>,
    report: Report,
    previous: Option<&Report>,
    caught_up: Option<Work>,
) -> Result<(), Halt> {
    let limits = AuditLimits {
        max_iterations: worker.item().audit_max_iterations.unwrap_or(site.settings.audit.max_iterations),
        empty_rework_retries: worker.config.settings.pipeline_tuning.empty_rework_escalation_retries,
    };
    if let Some(work) = &caught_up {
        merge::move_work_branch(worker, site, &work.tip).await?;
    }
    let trend = report.trend(previous);
    let record = move |edit: &mut Edit| {
        caught_up.into_iter().for_each(|work| edit.catch_up(work));
        edit.complete_audit(report, trend, limits);
    };
    worker.commit(record).await
}
