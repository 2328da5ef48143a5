//! Queued → Working. Whatever can be found wrong before an agent is paid for is found here.

use codeybox_model::{FailureKind, Halt, State, TurnId, WorkItem, settings::Activity};

use crate::{
    crash::{self, Point},
    project::Site,
    worker::Worker,
    workspace::placement,
};

pub async fn run(worker: &Worker, site: &Site<'_>, item: WorkItem) -> Result<(), Halt> {
    worker.config.agent(&item.agent)?.api()?;
    placement::members(&worker.config.settings, site.settings, &item, Activity::Work, None)?;
    if item.current_turn().is_some() {
        return worker.commit(|edit| edit.advance(State::Working)).await;
    }
    let base = site.fetch_base(item.base_branch.as_ref()).await?;
    crash::at(Point::BaseFetched);
    let branches = || base.listing.branches.keys().map(String::as_str).chain([base.branch.as_str()]);
    if let Some(taken) = branches().find(|name| item.work_branch.collides_with(name)) {
        let message = format!(
            "the work branch {} collides with the repository's branch {taken}; queue the task with another workBranch",
            item.work_branch
        );
        return Err(Halt::failed(FailureKind::Configuration, message));
    }
    worker
        .commit(move |edit| {
            edit.begin_work(TurnId::random(), base.branch, base.tip);
            edit.advance(State::Working);
        })
        .await
}
