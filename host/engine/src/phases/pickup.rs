//! Queued → Working. Whatever can be found wrong before an agent is paid for is found here.

use codeybox_model::{FailureKind, Halt, State, TurnId, WorkItem, manifest::Isolation, settings::Activity};

use codeybox_runtime::{find_program, is_installed};

use crate::{
    crash::{self, Point},
    project::Site,
    worker::Worker,
    workspace::{missing_tool, placement},
};

pub async fn run(worker: &Worker, site: &Site<'_>, item: WorkItem) -> Result<(), Halt> {
    worker.config.agent(&item.agent)?.api()?;
    placement::members(&worker.config.settings, site.settings, &item, Activity::Work, None)?;
    require_tools(worker, site)?;
    if item.current_turn().is_some() {
        return worker.commit(|edit| edit.advance(State::Working)).await;
    }
    let base = site.fetch_base(item.base_branch.as_ref()).await?;
    crash::at(Point::BaseFetched);
    let same_name = base.listing.branches.contains_key(item.work_branch.as_str()).then_some(&item.work_branch);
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
            edit.note_repository(url);
            edit.begin_work(TurnId::random(), base.branch, base.tip);
            edit.advance(State::Working);
        })
        .await
}

/// Where sandboxes run this machine's programs, a gate that is missing can be known before the agent's turn.
fn require_tools(worker: &Worker, site: &Site) -> Result<(), Halt> {
    let mut providers = worker.config.providers_in_use.iter().filter_map(|id| worker.config.providers.get(id));
    if providers.any(|provider| provider.needs.isolation == Isolation::VirtualMachine) {
        return Ok(());
    }
    let mut gates = site.settings.audit.custom.iter().map(|gate| (&gate.name, gate.argv.program()));
    let missing = gates.find(|(_, program)| is_installed(program) && find_program(program).is_none());
    missing.map_or(Ok(()), |(name, program)| Err(missing_tool(name, program)))
}
