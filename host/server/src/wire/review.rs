//! Audit reports and questions.

use codeybox_model::{
    ItemId, ObjectId,
    audit::{self, Outcome, Severity, Stage},
    item::{self, Reply},
    settings::AuditorKind,
};
use schemars::JsonSchema;
use serde::Serialize;

use super::Stamp;

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    stage: Stage,
    iteration: u32,
    created_at: Stamp,
    base_commit_sha: Option<ObjectId>,
    work_commit_sha: Option<ObjectId>,
    passed: bool,
    auditors: Vec<AuditorRun>,
    findings: Vec<Finding>,
}

#[derive(Serialize, JsonSchema)]
struct AuditorRun {
    name: String,
    kind: AuditorKind,
    outcome: Outcome,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Finding {
    auditor: String,
    severity: Severity,
    title: String,
    description: String,
    location: Option<String>,
    blocking: bool,
    fails_on_base: Option<bool>,
}

impl From<audit::Report> for Report {
    fn from(report: audit::Report) -> Self {
        let finding = |finding: &audit::Finding| {
            let audit::Finding { auditor, severity, title, description, location, fails_on_base } = finding.clone();
            Finding { auditor, severity, title, description, location, blocking: report.blocks(finding), fails_on_base }
        };
        let run = |audit::AuditorRun { name, kind, outcome }| AuditorRun { name, kind, outcome };
        Self {
            stage: report.stage,
            iteration: report.iteration,
            created_at: Stamp(report.at),
            passed: report.passed(),
            findings: report.findings.iter().map(finding).collect(),
            auditors: report.auditors.into_iter().map(run).collect(),
            base_commit_sha: report.base,
            work_commit_sha: report.commit,
        }
    }
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Question {
    id: String,
    work_item_id: ItemId,
    question_id: String,
    question_text: String,
    state: &'static str,
    asked_at: Stamp,
    answered_at: Option<Stamp>,
    answer_text: Option<String>,
    answered_by: Option<String>,
    dismissed_at: Option<Stamp>,
    dismiss_reason: Option<String>,
}

impl Question {
    pub fn new(work_item_id: ItemId, question: item::Question) -> Self {
        let open = Self {
            id: format!("{work_item_id}:{}", question.id),
            work_item_id,
            state: question.state(),
            question_id: question.id,
            question_text: question.text,
            asked_at: Stamp(question.asked_at),
            answered_at: None,
            answer_text: None,
            answered_by: None,
            dismissed_at: None,
            dismiss_reason: None,
        };
        match question.reply {
            None => open,
            Some(Reply::Answered { text, by, at, .. }) => {
                Self { answered_at: Some(Stamp(at)), answer_text: Some(text), answered_by: Some(by), ..open }
            }
            Some(Reply::Dismissed { reason, at }) => {
                Self { dismissed_at: Some(Stamp(at)), dismiss_reason: reason, ..open }
            }
        }
    }
}
