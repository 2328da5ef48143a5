//! Queued → Planning or Working, and PlanApproved → Working.
//! Whatever can be found wrong before an agent is paid for is found here.

use codeybox_model::{FailureKind, Halt, State, TurnId, WorkItem, settings::Auditor};
use codeybox_runtime::{find_program, is_installed};

use crate::{
    crash::{self, Point},
    project::Site,
    worker::Worker,
    workspace::{Purpose, missing_tool, placement},
};

pub async fn run(worker: &Worker, site: &Site<'_>, item: WorkItem) -> Result<(), Halt> {
    placement::members(&worker.config.settings, site.settings, &item, Purpose::ANY_WORK, None)?;
    require_tools(worker, site, &site.auditors()?)?;
    let plans = item.knobs.over(site.settings.knobs).plans();
    let next = item.next_planning_state().filter(|_| plans).unwrap_or(State::Working);
    if item.current_turn().is_some() {
        return worker.commit(move |edit| edit.advance(next)).await;
    }
    let base = site.fetch_base(item.base_branch.as_ref()).await?;
    crash::at(Point::BaseFetched);
    if site.github.is_some() && base.landed.is_none() {
        let message =
            format!("GitHub has no branch {} to open a pull request against; push one, then retry", base.branch);
        return Err(Halt::failed(FailureKind::Configuration, message));
    }
    let same_name = base.listing.branches.get(item.work_branch.as_str()).filter(|tip| !item.has_offered(tip));
    let same_name = same_name.map(|_| &item.work_branch);
    if let Some(taken) = same_name.or(item.work_branch.collides_with(base.branch.as_str()).then_some(&base.branch)) {
        let message = format!(
            "the work branch {} collides with the repository's branch {taken}; queue the task with another workBranch",
            item.work_branch
        );
        return Err(Halt::failed(FailureKind::Configuration, message));
    }
    let url = site.settings.repository_url.to_string();
    worker
        .commit(move |edit| {
            edit.note_base(url, base.branch);
            if next == State::Working {
                edit.begin_work(TurnId::random(), base.tip);
            }
            edit.advance(next);
        })
        .await
}

/// Where sandboxes run this machine's programs, a gate that is missing can be known before the agent's turn.
fn require_tools(worker: &Worker, site: &Site, auditors: &[Auditor]) -> Result<(), Halt> {
    let mut providers = worker.config.providers_in_use.iter().filter_map(|id| worker.config.providers.get(id));
    if providers.any(|provider| provider.makes_guests()) {
        return Ok(());
    }
    let gates = auditors.iter().filter_map(Auditor::as_gate).chain(site.settings.upstream.verification());
    let mut gates = gates.map(|(name, argv)| (name, argv.program()));
    let missing = gates.find(|(_, program)| is_installed(program) && find_program(program).is_none());
    missing.map_or(Ok(()), |(name, program)| Err(missing_tool(name, program, false)))
}
