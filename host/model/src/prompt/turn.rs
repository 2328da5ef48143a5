//! The prompts of the turns that edit.

use super::{Brief, fenced, findings};
use crate::{
    audit::{Report, Stage},
    speech::{GIVE_UP, KEEP, NO_ACTION_FILE},
};

const RESUMED: &str = "An earlier run on this task was cut short. Its edits are in the working tree: \
    look at them, keep what is right, and finish the work.";
const MAY_ASK: &str = "If you need a decision that only the operator can make, put \
    <codeybox-question id=\"…\">your question</codeybox-question> in a message, with an id of letters, digits and '-'. \
    Do all that does not depend on it. You get another turn once it is answered.";

pub struct Turn<'a> {
    pub assignment: Assignment<'a>,
    pub may_ask: bool,
    /// The working tree already holds edits of this turn.
    pub resumed: bool,
    /// Why those edits could not be committed.
    pub objection: Option<&'a str>,
}

pub enum Assignment<'a> {
    Work {
        plan: Option<&'a str>,
    },
    /// With no failed audit, the turn is for the operator's answers.
    Rework {
        report: Option<&'a Report>,
        after_empty_rework: bool,
    },
    /// `messages` are git's. `rejection` is why the last resolution was not taken.
    Conflict {
        messages: &'a str,
        buffer_lines: u32,
        rejection: Option<&'a str>,
    },
}

impl Turn<'_> {
    pub fn render(&self, brief: &Brief) -> String {
        let mut parts = Vec::from_iter(self.resumed.then(|| RESUMED.to_owned()));
        parts.extend(self.objection.map(|why| format!("Those edits cannot be committed as they are: {why}")));
        parts.extend(self.may_ask.then(|| MAY_ASK.to_owned()));
        match self.assignment {
            Assignment::Work { plan } => {
                parts.push(format!(
                    "If the task turns out to need no change at all, edit nothing, and say why in {NO_ACTION_FILE} \
                     as {{\"reason\": \"…\"}}."
                ));
                parts.extend(plan.map(|plan| format!("# The approved plan\n\nFollow it.\n\n{}", fenced(plan))));
            }
            Assignment::Rework { report: None, .. } => parts.push(
                "Your work on the task below is committed in the working tree. The operator has answered you since; \
                 change whatever the answers call for."
                    .into(),
            ),
            Assignment::Rework { report: Some(report), after_empty_rework } => {
                parts.push(rework_opening(report, after_empty_rework));
                parts.extend(findings(report));
            }
            Assignment::Conflict { messages, buffer_lines, rejection } => {
                parts.push(conflict_rules(messages, buffer_lines));
                parts.extend(
                    rejection.map(|why| format!("Your last resolution was rejected and undone, because {why}.")),
                );
            }
        }
        brief.around(parts)
    }
}

fn rework_opening(report: &Report, after_empty_rework: bool) -> String {
    let what = if report.stage == Stage::Merge {
        "Your work on the task below passed its checks alone, but the base branch has moved on. \
         The two are now merged in the working tree, and together they fail the checks."
    } else {
        "Your work on the task below is committed in the working tree, and it fails the project's checks."
    };
    let firmer = if after_empty_rework { " Your last attempt changed no file, so nothing improved." } else { "" };
    format!("{what}{firmer} Fix the causes with further edits; do not weaken the checks.")
}

fn conflict_rules(messages: &str, buffer_lines: u32) -> String {
    format!(
        "The task below is already done: do not do it again. The base branch has moved since, and the working tree \
         is now the two merged, with these conflicts:\n\n{}\n\n\
         Resolve them so that both sides' intent is kept. In a conflict, the base's lines come first (git log HEAD^2) \
         and the task's second (git log HEAD^1).\n\n\
         - Edit only between the markers, and up to {buffer_lines} lines either side, and remove the markers. Any \
         other change, or any new file, has the resolution rejected. The checks run afterwards, and you can mend \
         anything else then.\n\
         - A conflicted file that has no markers is binary, or was deleted or moved on one side. Change, move or delete it, \
         or to take it as it is, put a line \"{KEEP} its/path\" in your last message.\n\
         - If the two sides cannot both be had, put a line \"{GIVE_UP} the reason\" in your last message.",
        fenced(messages)
    )
}
