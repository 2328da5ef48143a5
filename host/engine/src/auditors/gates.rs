//! Shell auditors. They run one after another, with no agent's credential, where no agent has been.

use codeybox_model::{
    Halt, ObjectId,
    audit::{Finding, Report},
    event::Event,
    network::Policy,
    settings::{Activity, Argv, Auditor, AuditorKind},
};

use crate::{
    crash::{self, Point},
    project::Site,
    worker::Worker,
    workspace::{self, Prepared, Purpose, Target, Tool},
};

/// Adds the gates' results to `report`. One that fails is tried on the base too, unless `previous` knows the answer.
pub async fn run(
    worker: &Worker,
    site: &Site<'_>,
    auditors: &[Auditor],
    report: &mut Report,
    previous: Option<&Report>,
) -> Result<(), Halt> {
    let (gates, base) = (Vec::from_iter(auditors.iter().filter_map(Auditor::as_gate)), report.base.clone());
    let known = previous.filter(|previous| previous.base == base).map_or(&[][..], |previous| &previous.findings);
    let mut results = run_on(worker, site, &gates, base.as_ref(), report.commit.as_ref(), "Auditing").await?;
    crash::at(Point::GatesRan);

    let mut untried = Vec::new();
    for finding in results.iter_mut().filter_map(|(_, finding)| finding.as_mut()).filter(|_| base.is_some()) {
        finding.fails_on_base =
            known.iter().find(|old| old.auditor == finding.auditor).and_then(|old| old.fails_on_base);
        untried.extend(gates.iter().find(|(name, _)| *name == finding.auditor && finding.fails_on_base.is_none()));
    }
    // A gate may need what an earlier one builds, so those run too.
    let needed = untried.last().and_then(|last| gates.iter().position(|gate| gate == last)).map_or(0, |at| at + 1);
    let on_base = run_on(worker, site, &gates[..needed], base.as_ref(), base.as_ref(), "Auditing the base").await?;
    for (name, mut finding) in results {
        if let (Some(finding), Some((_, failure))) = (&mut finding, on_base.iter().find(|(gate, _)| *gate == name)) {
            finding.fails_on_base = Some(failure.is_some());
        }
        report.add(&name, AuditorKind::Shell, Vec::from_iter(finding));
    }
    Ok(())
}

/// Each gate that ran, with its finding if it failed.
pub async fn run_on(
    worker: &Worker,
    site: &Site<'_>,
    gates: &[(&str, &Argv)],
    base: Option<&ObjectId>,
    commit: Option<&ObjectId>,
    heading: &str,
) -> Result<Vec<(String, Option<Finding>)>, Halt> {
    if gates.is_empty() {
        return Ok(Vec::new());
    }
    let (target, settings) = (Target { base, head: commit, files: commit }, &worker.config.settings);
    let Prepared { workspace, setup_failure, .. } = workspace::prepare(worker, site, Purpose::GATES, target).await?;
    let gates = if setup_failure.is_some() { &[] } else { gates };
    let mut results = Vec::from_iter(setup_failure.map(|finding| (finding.auditor.clone(), Some(finding))));
    let allowed = settings.allowed_hosts(site.settings, Activity::AuditTool).unwrap_or_default();
    for (index, (name, argv)) in gates.iter().enumerate() {
        if index > 0 {
            // A gate may have rewritten files, and the next one must judge the commit.
            workspace.settle().await?;
        }
        crash::at(Point::BeforeGate);
        let (policy, limit) =
            (Policy::default().and_named(allowed), settings.pipeline_tuning.auditor_absolute_timeout.0);
        worker.heading(&format!("{heading}: {name}"));
        let verdict =
            workspace.run_tool(worker, Tool { name, argv, activity: Activity::AuditTool, policy, limit }).await?;
        worker.heading(&format!("{name} {}", verdict.finding.as_ref().map_or("passed", |finding| &finding.title)));
        if verdict.timed_out {
            let auditor = (*name).into();
            worker.commit(|edit| edit.emit(Event::AuditorTimedOut { auditor })).await?;
        }
        let stops = verdict.finding.is_some() && site.settings.audit.stop_on_first_failure;
        results.push(((*name).into(), verdict.finding));
        if stops {
            break;
        }
    }
    match results.iter().find_map(|(_, finding)| finding.as_ref()) {
        Some(failed) if worker.engine.installation.disk_low() => {
            Err(Halt::DiskFull(format!("gate {} {}", failed.auditor, failed.title)))
        }
        _ => Ok(results),
    }
}
