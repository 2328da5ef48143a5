//! LLM reviewers. Each runs through an agent plugin, in a sandbox of its own, which is then thrown away.

use codeybox_model::{
    Failure, FailureKind, Halt, ObjectId, Phase,
    audit::{Finding, Report, Stage, verdict},
    event::Event,
    fleet::Demand,
    item::Work,
    prompt::{Brief, Review, Subject},
    settings::{Auditor, AuditorKind, Span},
};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::{
    agent::{self, Chosen, Errand},
    crash::{self, Point},
    project::{Site, base_branch},
    worker::Worker,
    workspace::{self, Purpose, Target},
};

/// Of a longer diff the reviewer is shown the start, and told how to read the rest.
const MAX_DIFF_BYTES: u64 = 200 << 10;

pub async fn review_work(
    worker: &Worker,
    site: &Site<'_>,
    auditors: &[Auditor],
    work: &Work,
    report: &mut Report,
) -> Result<(), Halt> {
    if auditors.iter().all(|auditor| auditor.as_reviewer().is_none()) {
        return Ok(());
    }
    let (item, diff) = (worker.item(), site.repository.diff(work.base.as_ref(), &work.tip, MAX_DIFF_BYTES).await?);
    let nothing = ObjectId::empty_tree();
    let base = if work.base.is_some() { base_branch(&item)?.as_str() } else { nothing.as_str() };
    let subject = Subject::Change { diff: &diff.patch, is_whole: !diff.truncated, base };
    review_all(worker, site, auditors, subject, report).await
}

/// `base` is what the plan starts from.
pub async fn review_plan(worker: &Worker, site: &Site<'_>, plan: &str, base: Option<ObjectId>) -> Result<Report, Halt> {
    let mut auditors = site.auditors()?;
    auditors.retain(|auditor| auditor.as_reviewer().is_some_and(|(_, focus)| focus.applies_to_plans()));
    let mut report = super::begin(worker, site, &auditors, Stage::Plan, base, None).await?;
    review_all(worker, site, &auditors, Subject::Plan(plan), &mut report).await?;
    Ok(report)
}

struct Round<'a> {
    worker: &'a Worker,
    site: &'a Site<'a>,
    brief: Brief,
    subject: Subject<'a>,
    target: Target<'a>,
}

async fn review_all(
    worker: &Worker,
    site: &Site<'_>,
    auditors: &[Auditor],
    subject: Subject<'_>,
    report: &mut Report,
) -> Result<(), Halt> {
    let (base, head) = (report.base.clone(), report.commit.clone().or(report.base.clone()));
    let target = Target { base: base.as_ref(), head: head.as_ref(), files: head.as_ref() };
    let (brief, library) = (agent::brief(worker, site, base.as_ref()).await?, site.prompts()?);
    let round = Round { worker, site, brief, subject, target };
    let reviewers = auditors.iter().filter_map(Auditor::as_reviewer);
    let reviews = Vec::from_iter(reviewers.map(|(name, focus)| round.review(name, library.focus(focus))));
    let at_once = site.settings.audit.max_llm_auditor_parallelism as usize;
    let mut verdicts: Vec<_> = stream::iter(reviews).buffer_unordered(at_once).try_collect().await?;
    verdicts.sort_by_key(|(name, _)| auditors.iter().position(|auditor| auditor.name == *name));
    for (name, verdict) in verdicts {
        match verdict {
            Ok(findings) => super::add(worker, report, name, AuditorKind::Llm, findings),
            Err(why) => report.add_silent(name, why),
        }
    }
    Ok(())
}

/// The findings, or why there is no verdict.
type Verdict = Result<Vec<Finding>, String>;

impl Round<'_> {
    async fn review<'n>(&self, name: &'n str, focus: &str) -> Result<(&'n str, Verdict), Halt> {
        let (tries, mut complaint) = (self.worker.config.settings.pipeline_tuning.reviewer_max_attempts, None);
        for _ in 0..tries {
            let prompt = Review { focus, subject: self.subject, complaint: complaint.as_deref() }.render(&self.brief);
            let why = match self.try_agents(name, &prompt).await? {
                Ok(findings) => return Ok((name, Ok(findings))),
                Err(why) => self.worker.config.masker.mask(&why).into_owned(),
            };
            self.worker.heading(&format!("{name} gave no verdict: {why}"));
            complaint = Some(why);
        }
        Ok((name, Err(format!("{} (tried {tries} times)", complaint.unwrap_or_default()))))
    }

    /// An agent that is out of quota or out of service has not had its try. If none is left, the whole round halts.
    async fn try_agents(&self, name: &str, prompt: &str) -> Result<Verdict, Halt> {
        let (worker, mut setback) = (self.worker, None);
        let phase = if matches!(self.subject, Subject::Plan(_)) { Phase::PlanReview } else { Phase::Audit };
        let demand = self
            .site
            .settings
            .audit
            .agent_for(name)
            .map_or(worker.item().demand(true), |agent| Demand::Agent(agent.into()));
        loop {
            let agent = agent::choose(worker, demand.clone(), None).await?;
            if let Some((from, reason)) = setback {
                let to = agent.member();
                worker.commit(move |edit| edit.fall_back(phase, from, to, reason)).await?;
            }
            match Box::pin(self.try_once(name, &agent, phase, prompt.into())).await {
                Err(Halt::Rerouted(reason)) => setback = Some((agent.member(), reason)),
                other => return other,
            }
        }
    }

    async fn try_once(&self, name: &str, agent: &Chosen, phase: Phase, prompt: String) -> Result<Verdict, Halt> {
        let Self { worker, site, subject, target, .. } = *self;
        let workspace = workspace::prepare(worker, site, Purpose::of(phase, agent), target).await?.workspace;
        workspace.disarm(target.base, &agent.config.needs.steered_by).await?;
        crash::at(Point::BeforeReview);
        worker.heading(&format!("Reviewing: {name}, by agent {}", agent.member()));
        let run =
            agent::run(worker, site, &workspace, Errand { agent, phase, reviewer: Some(name), prompt, resume: None });
        let limit = worker.config.settings.pipeline_tuning.auditor_absolute_timeout.0;
        let too_slow = match tokio::time::timeout(limit, run).await {
            Ok(Ok(reply)) => {
                crash::at(Point::Reviewed);
                let masker = &worker.config.masker;
                return Ok(match subject {
                    Subject::Plan(plan) => verdict::from_reply(name, &reply, plan, masker),
                    Subject::Change { .. } => verdict::from_file(name, &workspace.read_verdict().await?, masker),
                });
            }
            Ok(Err(Halt::Failed(Failure { kind: FailureKind::Agent, message }))) => return Ok(Err(message)),
            Ok(Err(Halt::Stuck { .. })) => "it showed no sign of life for PipelineTuning.AuditorIdleTimeout".into(),
            Ok(Err(halt)) => return Err(halt),
            Err(_) => format!("it did not finish in {} (PipelineTuning.AuditorAbsoluteTimeout)", Span(limit)),
        };
        let auditor = name.into();
        worker.commit(|edit| edit.emit(Event::AuditorTimedOut { auditor })).await?;
        Ok(Err(too_slow))
    }
}
