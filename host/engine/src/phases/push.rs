//! Merged → UpstreamPushing → Done. The upstream's branch is the truth, so every doubt is settled by fetching it.

use codeybox_git::Pushed;
use codeybox_model::{Edit, FailureKind, Halt, WorkItem};

use super::merge;
use crate::{
    crash::{self, Point},
    project::{Site, base_branch},
    worker::Worker,
};

pub async fn run(worker: &Worker, site: &Site<'_>, item: WorkItem) -> Result<(), Halt> {
    let (Some(remote), Some(attempt)) = (site.push_to, item.landing.attempts.last()) else {
        // The project's upstream was taken away after the merge was made for it.
        return worker.commit(Edit::lose_race).await;
    };
    let branch = base_branch(&item)?;
    merge::enter_lane(worker, &item).await?;
    worker.commit(Edit::begin_push).await?;
    crash::at(Point::PushRecorded);
    if worker.item().cancellation.is_some() {
        return Ok(());
    }
    let pushed = site.repository.push(remote, branch, attempt.onto.as_ref(), &attempt.commit).await?;
    crash::at(Point::Pushed);
    let setback = match pushed {
        Pushed::Accepted => return merge::finish(worker, site, attempt.commit.clone()).await,
        Pushed::Unsettled(fault) => Halt::PushFailed(fault),
        Pushed::Refused(why) => Halt::failed(
            FailureKind::Configuration,
            format!(
                "{remote} refused the push to {branch}: {why}\nThe change is safe. Allow the push and retry, \
                 or get the change with: {}",
                site.pull(&item.work_branch)
            ),
        ),
    };
    let Ok(base) = site.fetch_base(Some(branch)).await else { return Err(setback) };
    match site.landed_attempt(&item, base.landed.as_ref()).await? {
        Some(commit) => merge::finish(worker, site, commit).await,
        None if base.landed != attempt.onto => merge::lose_race(worker).await,
        None => Err(setback),
    }
}
