//! AuditPassed → Merging → Merged. The tree that is offered is always a tree that passed the gates.

use std::time::Duration;

use codeybox_git::{Merge, RefUpdate, Repository};
use codeybox_model::{
    BranchName, Edit, Halt, ObjectId, State, WorkItem,
    item::{MergeAttempt, Work},
};

use super::audit;
use crate::{
    crash::{self, Point},
    lock,
    project::{Base, Site, base_branch},
    worker::{Worker, within},
};

pub async fn run(worker: &Worker, site: &Site<'_>, item: WorkItem) -> Result<(), Halt> {
    let Some(work) = &item.work else { return worker.commit(|edit| edit.advance(State::Queued)).await };
    enter_lane(worker, &item).await?;
    worker.commit(|edit| edit.advance(State::Merging)).await?;
    let limit = Duration::from_secs(60 * u64::from(item.merge_timeout_minutes));
    within(limit, "the merge", "mergeTimeoutMinutes", merge(worker, site, &item, work)).await?;
    if !matches!(worker.item().state, State::Merged | State::AuditPassed) {
        lock(&worker.lane).take();
    }
    Ok(())
}

pub async fn enter_lane(worker: &Worker, item: &WorkItem) -> Result<(), Halt> {
    if lock(&worker.lane).is_some() {
        return Ok(());
    }
    let branch = base_branch(item)?;
    let lane = worker.engine.lane(&item.project_id, branch);
    let entered = match lane.clone().try_lock_owned() {
        Ok(entered) => entered,
        Err(_) => worker.waiting_for(format!("another item's merge into {branch}"), lane.lock_owned()).await?,
    };
    *lock(&worker.lane) = Some(entered);
    Ok(())
}

async fn merge(worker: &Worker, site: &Site<'_>, item: &WorkItem, work: &Work) -> Result<(), Halt> {
    let (repository, base) = (&site.repository, site.fetch_base(item.base_branch.as_ref()).await?);
    if let Some(commit) = site.landed_attempt(item, base.landed.as_ref()).await? {
        return finish(worker, site, commit).await;
    }
    let moved_to = base.tip.as_ref().filter(|_| base.tip != work.base);
    let tree = match combine(repository, &base, work).await? {
        Ok(tree) => tree,
        Err(why) => {
            let message = format!("{why}. The work is on branch {}; retry from work to redo it", item.work_branch);
            return worker.commit(|edit| edit.merge_conflicts(message)).await;
        }
    };
    let (author, agent) = (site.author().await, worker.config.agent(&item.agent).map(|agent| agent.label()));
    let message = |subject: &str| item.commit_message(subject, agent.as_ref().unwrap_or(&item.agent));
    let commit = match &base.tip {
        Some(tip) => repository.commit(&tree, &[tip, &work.tip], &message("codeybox merge"), &author).await?,
        None => work.tip.clone(),
    };
    crash::at(Point::MergeCommitted);

    let already_gated = moved_to.is_none() && item.audit.passed.as_ref() == Some(&work.tip);
    if !already_gated && !site.settings.audit.custom.is_empty() {
        worker.heading(&format!("Merging: checking the work together with {}", base.branch));
        let mut report = audit::check(worker, site, base.tip.as_ref(), &commit, moved_to.is_some()).await?;
        if !report.findings.is_empty() {
            if let Some(tip) = moved_to {
                report.commit =
                    repository.commit(&tree, &[&work.tip, tip], &message("codeybox update"), &author).await?;
                worker.check_lease().await?;
                repository
                    .update_refs(&[RefUpdate::Set(Repository::branch_ref(&item.work_branch), &report.commit)])
                    .await?;
            }
            let caught_up = moved_to.map(|tip| Work { base: Some(tip.clone()), tip: report.commit.clone() });
            let max_iterations = audit::max_iterations(site, item);
            let send_back = move |edit: &mut Edit| {
                caught_up.into_iter().for_each(|work| edit.catch_up(work));
                edit.complete_audit(report, max_iterations);
            };
            return worker.commit(send_back).await;
        }
    }
    let attempt = MergeAttempt { commit, work: work.tip.clone(), onto: base.landed };
    offer(worker, site, &base.branch, attempt).await
}

/// The tree of the work together with the base, or why there is none.
async fn combine(repository: &Repository, base: &Base, work: &Work) -> Result<Result<ObjectId, String>, Halt> {
    let branch = &base.branch;
    let rewritten =
        format!("{branch} was rewritten since the work began, and merging would bring its old commits back");
    Ok(match (&base.tip, &work.base) {
        (now, then) if now == then => Ok(work.tip.clone()),
        (None, _) => Err(rewritten),
        (Some(now), Some(then)) if !repository.is_ancestor(then, now).await? => Err(rewritten),
        (Some(now), _) => match repository.merge(now, &work.tip).await? {
            Merge::Clean(tree) => Ok(tree),
            Merge::Conflicts(files) => Err(format!("the work conflicts with {branch} in {files}")),
        },
    })
}

/// Records the merge commit. Where nothing is to be pushed, also lands it.
async fn offer(worker: &Worker, site: &Site<'_>, branch: &BranchName, attempt: MergeAttempt) -> Result<(), Halt> {
    let (MergeAttempt { commit, onto, .. }, pushes) = (attempt.clone(), site.push_to.is_some());
    let record = move |edit: &mut Edit| {
        let commit = attempt.commit.clone();
        edit.offer_merge(attempt);
        if pushes {
            edit.complete_merge(commit);
        }
    };
    worker.commit(record).await?;
    crash::at(Point::MergeOffered);
    if pushes || worker.item().cancellation.is_some() {
        return Ok(());
    }
    // A cancel must see the ref either moved or not, and never about to be.
    let _whole = worker.uninterruptible.lock().await;
    if !site.repository.move_branch(branch, onto.as_ref(), &commit).await? {
        return lose_race(worker).await;
    }
    crash::at(Point::BaseMoved);
    finish(worker, site, commit).await
}

/// The branch moved after the merge was made, so it must be made again.
pub async fn lose_race(worker: &Worker) -> Result<(), Halt> {
    worker.commit(Edit::lose_race).await?;
    let lost = worker.item().landing.lost_races;
    if lost >= worker.config.settings.pipeline_tuning.merge_landing_max_attempts {
        return Err(Halt::Transient(format!("the base branch moved during each of {lost} merges in a row")));
    }
    Ok(())
}

/// `commit` is in the base.
pub async fn finish(worker: &Worker, site: &Site<'_>, commit: ObjectId) -> Result<(), Halt> {
    let item = worker.item();
    let (location, is_all) = (site.location(base_branch(&item)?), item.is_wholly_in(&commit));
    worker.heading(&format!("Done: {}", commit.short()));
    let land = move |edit: &mut Edit| {
        if edit.state == State::Merging {
            edit.complete_merge(commit.clone());
        }
        edit.land(commit, location);
    };
    worker.commit(land).await?;
    crash::at(Point::Landed);
    lock(&worker.lane).take();
    // Each ref makes every fetch a little slower, and the base now holds all that this one did.
    if is_all && item.work_branch == BranchName::for_item(item.id) {
        let _ = site.repository.update_refs(&[RefUpdate::Delete(Repository::branch_ref(&item.work_branch))]).await;
    }
    Ok(())
}
