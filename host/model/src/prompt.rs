//! What an agent is told. Every prompt holds the task verbatim, starting on its own line.

use std::cmp::Reverse;

use crate::audit::Report;

pub const MAX_BYTES: usize = 1 << 20;

#[derive(Debug, Default)]
pub struct Prompt<'a> {
    pub task: &'a str,
    /// The repository's `AGENTS.md`.
    pub house_rules: Option<&'a str>,
    /// The audit that a rework answers.
    pub report: Option<&'a Report>,
    /// The rework before this one changed nothing.
    pub after_empty_rework: bool,
    /// The working tree already holds edits of this turn.
    pub resumed: bool,
    /// Why those edits could not be committed.
    pub objection: Option<&'a str>,
}

impl Prompt<'_> {
    pub fn render(&self) -> String {
        let mut parts: Vec<String> = self.house_rules.iter().map(|rules| rules.trim_end().to_owned()).collect();
        if self.resumed {
            parts.push(
                "An earlier run on this task was cut short. Its edits are in the working tree: \
                 look at them, keep what is right, and finish the work."
                    .into(),
            );
        }
        parts.extend(self.objection.map(|why| format!("Those edits cannot be committed as they are: {why}")));
        if let Some(report) = self.report {
            parts.push(self.rework_opening(report));
            let mut findings: Vec<_> = report.findings.iter().collect();
            findings.sort_by_key(|finding| (Reverse(finding.severity), &finding.auditor));
            parts.extend(findings.iter().map(|finding| {
                let (auditor, title, description) = (&finding.auditor, &finding.title, finding.description.trim_end());
                format!("## {auditor} ({}): {title}\n\n{description}", finding.severity)
            }));
        }
        if !parts.is_empty() {
            parts.push("# The task".into());
        }
        parts.push(self.task.into());
        parts.join("\n\n")
    }

    fn rework_opening(&self, report: &Report) -> String {
        let what = if report.after_merge {
            "Your work on the task below passed its checks alone, but the base branch has moved on. \
             The two are now merged in the working tree, and together they fail the checks."
        } else {
            "Your work on the task below is committed in the working tree, and it fails the project's checks."
        };
        let firmer =
            if self.after_empty_rework { " Your last attempt changed no file, so nothing improved." } else { "" };
        format!("{what}{firmer} Fix the causes with further edits; do not weaken the checks.")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ObjectId, audit::Finding};

    #[test]
    fn the_task_starts_its_own_line_in_every_prompt() {
        let task = "  Fix it.\r\n\nPlease ";
        let findings = vec![Finding::error("tests", "exited with 1".into(), "boom\n".into())];
        let report = Report { iteration: 1, commit: ObjectId::empty_tree(), after_merge: false, findings };
        assert_eq!(Prompt { task, ..Prompt::default() }.render(), task);
        let full =
            Prompt { task, house_rules: Some("Rules"), report: Some(&report), resumed: true, ..Prompt::default() };
        let full = full.render();
        assert!(full.starts_with("Rules\n\n") && full.ends_with(&format!("\n{task}")));
        assert!(full.contains("## tests (Error): exited with 1\n\nboom"));
    }
}
