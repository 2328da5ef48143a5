//! The things that an agent says to the pipeline, and not only to the log.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::text::{cut_chars, field};

pub const MAX_QUESTIONS: usize = 10;
pub const MAX_QUESTION_CHARS: usize = 4000;
pub const NO_ACTION_FILE: &str = ".codeybox/no-action-required.json";
pub const GIVE_UP: &str = "SEMANTIC_INCOMPATIBLE:";
pub const KEEP: &str = "KEEP:";

const QUESTION: (&str, &str) = ("<codeybox-question", "</codeybox-question>");
/// Beyond this, the text of a question that is still open could only be cut off.
const MAX_PENDING_BYTES: usize = 4 * MAX_QUESTION_CHARS + 256;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Asked {
    pub id: String,
    pub text: String,
}

/// Finds the questions in a stream of any length, in bounded memory.
#[derive(Default)]
pub struct QuestionScanner {
    /// What has followed the name of a tag that is not closed yet.
    pending: Option<String>,
}

impl QuestionScanner {
    /// `text` is whole lines.
    pub fn read(&mut self, text: &str) -> Vec<Asked> {
        let mut found = Vec::new();
        for (index, piece) in text.split(QUESTION.0).enumerate() {
            if index > 0 {
                self.pending = Some(String::new());
            }
            let Some(pending) = &mut self.pending else { continue };
            let (inside, closed) = piece.split_once(QUESTION.1).map_or((piece, false), |(inside, _)| (inside, true));
            pending.push_str(crate::text::cut(inside, MAX_PENDING_BYTES.saturating_sub(pending.len())));
            found.extend(self.pending.take_if(|_| closed).as_deref().and_then(question));
        }
        found
    }
}

fn question(inside: &str) -> Option<Asked> {
    let (attribute, text) = inside.split_once('>')?;
    let id = attribute.trim().strip_prefix("id")?.trim_start().strip_prefix('=')?.trim().trim_matches(['"', '\'']);
    let text = cut_chars(text.trim(), MAX_QUESTION_CHARS);
    // A question that was dropped for its id would let the agent's guess land.
    let id = cut_chars(id, 64).replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
    (id.contains(|c| c != '-') && !text.is_empty()).then(|| Asked { id, text: text.into() })
}

/// What an agent's last message says about the conflicts that it was given.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Resolution {
    /// Why it holds that the two sides cannot both be had.
    pub gives_up: Option<String>,
    pub kept: Vec<String>,
}

impl Resolution {
    pub fn read(reply: &str) -> Self {
        // Models like to set such lines in bold, as code, or in a list.
        let is_markup = |c: char| c.is_whitespace() || "*`\"".contains(c);
        let after = |word| {
            let rest = reply
                .lines()
                .filter_map(move |line| line.trim_start_matches(|c| is_markup(c) || c == '-').strip_prefix(word));
            rest.map(move |text| text.trim_matches(is_markup).to_owned())
        };
        Self { gives_up: after(GIVE_UP).next(), kept: after(KEEP).collect() }
    }
}

/// The sentence for `lastError`, from the text of [`NO_ACTION_FILE`].
pub fn no_action_reason(json: &str) -> Result<String, String> {
    let note: Value = serde_json::from_str(json.trim_start_matches('\u{feff}'))
        .map_err(|error| format!("its {NO_ACTION_FILE} is not JSON: {error}"))?;
    let text =
        |name, most| field(&note, name).as_str().map(|text| cut_chars(text.trim(), most)).filter(|t| !t.is_empty());
    let reason = text("reason", 2000).ok_or(format!("its {NO_ACTION_FILE} gives no reason"))?;
    let precondition = text("precondition", 500).map(|text| format!(" (precondition: {text})")).unwrap_or_default();
    Ok(format!("no action required: {reason}{precondition}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resolution_is_read_through_markdown() {
        assert_eq!(Resolution::read("KEEP: a\n- KEEP: b c\n**KEEP:** `-d`\r\nI KEEP: e").kept, ["a", "b c", "-d"]);
    }

    #[test]
    fn questions_are_found_however_the_lines_arrive() {
        let long = "é\n".repeat(20_000);
        let text = format!(
            "Use <codeybox-question id=\"…\">this</codeybox-question>, or <codeybox-question id=\"never-closed\">\n\
             <codeybox-question id='a.1'>One\nor two?</codeybox-question><codeybox-question id=\"b\">{long}\
             </codeybox-question> </codeybox-question>\n"
        );
        let mut scanner = QuestionScanner::default();
        let by_line = Vec::from_iter(text.split_inclusive('\n').flat_map(|line| scanner.read(line)));
        assert_eq!(by_line, QuestionScanner::default().read(&text));
        let found = Vec::from_iter(by_line.iter().map(|asked| (asked.id.as_str(), asked.text.as_str())));
        assert_eq!(found, [("a-1", "One\nor two?"), ("b", &long[..6000])]);
    }
}
