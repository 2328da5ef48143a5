//! WorkComplete → Auditing → AuditPassed, Reworking or AuditFailed.

use codeybox_model::{
    Halt, ObjectId, State, WorkItem,
    audit::{Finding, Report},
    network::Policy,
    settings::{Activity, Auditor},
};

use crate::{
    crash::{self, Point},
    project::Site,
    worker::{Worker, within},
    workspace::{self, Prepared, Target, Tool, Workspace},
};

pub async fn run(worker: &Worker, site: &Site<'_>, item: WorkItem) -> Result<(), Halt> {
    let Some(work) = &item.work else { return worker.commit(|edit| edit.advance(State::Queued)).await };
    worker.commit(|edit| edit.advance(State::Auditing)).await?;
    let report = check(worker, site, work.base.as_ref(), &work.tip, false).await?;
    let max_iterations = max_iterations(site, &item);
    worker.commit(move |edit| edit.complete_audit(report, max_iterations)).await
}

pub fn max_iterations(site: &Site, item: &WorkItem) -> u32 {
    item.audit_max_iterations.unwrap_or(site.settings.audit.max_iterations)
}

/// Runs the project's gates on `commit`, in a workspace that no agent has touched.
pub async fn check(
    worker: &Worker,
    site: &Site<'_>,
    base: Option<&ObjectId>,
    commit: &ObjectId,
    after_merge: bool,
) -> Result<Report, Halt> {
    let target = Target { base, head: Some(commit), files: Some(commit) };
    let Prepared { workspace, setup_failure, .. } =
        workspace::prepare(worker, site, Activity::AuditTool, target).await?;
    let limit = site.settings.audit.per_iteration_timeout_minutes.0;
    let findings = match setup_failure {
        Some(finding) => vec![finding],
        None => {
            within(limit, "the audit", "Audit.PerIterationTimeoutMinutes", run_gates(worker, site, &workspace)).await?
        }
    };
    crash::at(Point::GatesRan);
    if let Some(finding) = findings.first().filter(|_| worker.engine.installation.disk_low()) {
        return Err(Halt::DiskFull(format!("gate {} {}", finding.auditor, finding.title)));
    }
    Ok(Report { iteration: 0, commit: commit.clone(), after_merge, findings })
}

async fn run_gates(worker: &Worker, site: &Site<'_>, workspace: &Workspace) -> Result<Vec<Finding>, Halt> {
    let (audit, settings, mut findings) = (&site.settings.audit, &worker.config.settings, Vec::new());
    let allowed = settings.allowed_hosts(site.settings, Activity::AuditTool).unwrap_or_default();
    for (index, Auditor { name, argv, .. }) in audit.custom.iter().enumerate() {
        if index > 0 {
            // A gate may have rewritten files, and the next one must judge the commit.
            workspace.settle().await?;
        }
        crash::at(Point::BeforeGate);
        let tool = Tool {
            name,
            argv,
            activity: Activity::AuditTool,
            policy: Policy::default().and_named(allowed),
            limit: settings.pipeline_tuning.auditor_absolute_timeout.0,
        };
        worker.heading(&format!("Auditing: {name}"));
        let verdict = workspace.run_tool(worker, tool).await?;
        worker.heading(&format!("{name} {}", verdict.finding.as_ref().map_or("passed", |finding| &finding.title)));
        findings.extend(verdict.finding);
        if audit.stop_on_first_failure && !findings.is_empty() {
            break;
        }
    }
    Ok(findings)
}
