//! What an agent is told. Every prompt ends with the task, verbatim and starting on its own line.

pub mod library;
mod review;
mod turn;

use std::cmp::Reverse;

pub use review::{Review, Subject};
pub use turn::{Assignment, Turn};

use crate::{
    audit::Report,
    item::{Question, Reply},
    knobs::ChangeScope,
};

pub const MAX_BYTES: usize = 1 << 20;

/// What every prompt about one item holds.
#[derive(Debug, Default)]
pub struct Brief {
    pub task: String,
    pub revision: u32,
    /// The base's `AGENTS.md`.
    pub house_rules: Option<String>,
    pub scope: ChangeScope,
    pub questions: Vec<Question>,
}

impl Brief {
    /// `rejected` is the plan before, with the review that it failed.
    pub fn for_planner(&self, guidance: &str, rejected: Option<(&str, &Report)>) -> String {
        let mut parts = vec![
            "Plan the task below. Do not carry it out: any edit that you make is thrown away.".into(),
            guidance.into(),
            "Your last message is taken as the plan, so put all of it there and nothing else.".into(),
        ];
        if let Some((plan, report)) = rejected {
            parts.push(format!(
                "# Your last plan\n\n{}\n\n# Its review\n\nWrite it again, meeting these.",
                fenced(plan)
            ));
            parts.extend(findings(report));
        }
        self.around(parts)
    }

    fn around(&self, own: Vec<String>) -> String {
        let rules = self.house_rules.iter().map(|rules| rules.trim_end().to_owned());
        let scope = match self.scope {
            ChangeScope::Surgical => Some("The change must be surgical: no line that the task does not need."),
            ChangeScope::Moderate => None,
            ChangeScope::Refactor => Some("The change may restructure code widely where that serves the task."),
        };
        let answers = self.questions.iter().filter_map(|question| match &question.reply {
            Some(Reply::Answered { text, .. }) => Some(format!(
                "# The operator's answer to question {}\n\n{}\n\n{text}",
                question.id,
                fenced(&question.text)
            )),
            _ => None,
        });
        let task = ["# The task".into(), self.task.clone()];
        Vec::from_iter(rules.chain(scope.map(Into::into)).chain(own).chain(answers).chain(task)).join("\n\n")
    }
}

/// By auditor, worst first.
fn findings(report: &Report) -> impl Iterator<Item = String> {
    let mut findings = Vec::from_iter(report.actionable());
    findings.sort_by_key(|finding| (Reverse(finding.severity), &finding.auditor));
    findings.into_iter().map(|finding| {
        let notes = [
            finding.location.as_ref().map(|location| format!("At {location}.")),
            (!report.blocks(finding)).then(|| "This one does not block the change.".into()),
            (finding.fails_on_base == Some(true)).then(|| {
                "This gate also fails on the untouched base, without your work. Mend it if the task covers that; \
                 otherwise fix only what your work added to the failure."
                    .into()
            }),
            Some(finding.description.trim_end().into()),
        ];
        let notes = Vec::from_iter(notes.into_iter().flatten()).join("\n");
        format!("## {} ({}): {}\n\n{notes}", finding.auditor, finding.severity, finding.title)
    })
}

/// A Markdown code block that `text` cannot close.
pub fn fenced(text: &str) -> String {
    let fence = "`".repeat(text.split(|c| c != '`').map(str::len).fold(2, usize::max) + 1);
    format!("{fence}\n{}\n{fence}", text.trim_end())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        audit::{Finding, Severity, Stage, verdict},
        secrets::Masker,
        settings::AuditorKind,
        speech::{QuestionScanner, Resolution},
    };

    #[test]
    fn every_prompt_ends_with_the_task_and_an_agent_that_echoes_one_has_said_nothing() {
        let brief =
            Brief { task: "  Fix it.\r\n\nPlease ".into(), house_rules: Some("Rules".into()), ..Brief::default() };
        let mut report = Report::new(Stage::Work, None, None, Severity::Error);
        report.add("tests", AuditorKind::Shell, vec![Finding::error("tests", "exited with 1".into(), "boom".into())]);
        let turn = |assignment| Turn { assignment, may_ask: true, resumed: true, objection: None }.render(&brief);
        let review = |subject| Review { focus: "Look.", subject, complaint: Some("none") }.render(&brief);
        for prompt in [
            brief.for_planner("Think.", Some(("A plan", &report))),
            turn(Assignment::Work { plan: Some("A plan") }),
            turn(Assignment::Rework { report: Some(&report), after_empty_rework: true }),
            turn(Assignment::Conflict { messages: "CONFLICT", buffer_lines: 5, rejection: Some("it") }),
            review(Subject::Plan("A plan")),
            review(Subject::Change { diff: "+a", is_whole: false, base: "main" }),
        ] {
            assert!(prompt.starts_with("Rules\n\n") && prompt.ends_with(&format!("\n{}", brief.task)), "{prompt}");
            assert_eq!((QuestionScanner::default().read(&prompt), Resolution::read(&prompt)), Default::default());
            assert!(verdict::from_reply("r", &prompt, "", &Masker::new(&[]).unwrap()).is_err());
        }
    }

    #[test]
    fn text_cannot_leave_its_block() {
        assert_eq!(fenced("a\n````\nb\n"), "`````\na\n````\nb\n`````");
    }
}
