//! A CLI's recorded output, with what a plugin must make of it. Unit tests and `codeybox plugin check` both replay it.
//!
//! ```text
//! #> exit 1
//! #> outcome quota
//! a line of stdout
//! 2> a line of stderr
//! ```

use std::{fs, path::Path};

const OUTCOMES: [&str; 6] = ["success", "quota", "auth", "transient", "history-lost", "failed"];
const KEYS: &str = "exit, model, resume, outcome, says or session";

#[derive(Debug, Default, PartialEq)]
pub struct Recording {
    pub exit_code: u8,
    pub model: Option<String>,
    pub resume: Option<String>,
    pub lines: Vec<Line>,
    outcome: String,
    says: Vec<String>,
    session: Option<String>,
}

#[derive(Debug, PartialEq)]
pub struct Line {
    pub is_stderr: bool,
    pub text: String,
}

/// What a plugin made of a recording.
#[derive(Debug, Default, PartialEq)]
pub struct Reading {
    /// The case of `outcome`, as the WIT spells it.
    pub outcome: &'static str,
    /// The `text` events, each ending in a newline.
    pub said: String,
    /// The last `session` event.
    pub session: Option<String>,
}

impl Reading {
    pub fn hear(&mut self, text: &str) {
        self.said.push_str(text);
        self.said.extend((!text.ends_with('\n')).then_some('\n'));
    }
}

impl Recording {
    /// The names of the `.log` files in a directory, in order.
    pub fn names_in(directory: &Path) -> std::io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in fs::read_dir(directory)? {
            let name = entry?.file_name().to_string_lossy().into_owned();
            names.extend(name.to_ascii_lowercase().ends_with(".log").then_some(name));
        }
        names.sort();
        Ok(names)
    }

    pub fn read(path: &Path) -> Result<Self, String> {
        fs::read_to_string(path).map_err(|error| error.to_string()).and_then(|text| Self::parse(&text))
    }

    fn parse(text: &str) -> Result<Self, String> {
        let mut recording = Self::default();
        for line in text.trim_start_matches('\u{feff}').lines() {
            let Some(directive) = line.strip_prefix("#> ") else {
                let stderr = line.strip_prefix("2> ");
                recording.lines.push(Line { is_stderr: stderr.is_some(), text: stderr.unwrap_or(line).into() });
                continue;
            };
            let (key, value) = directive.trim().split_once(' ').ok_or(format!("{line:?} has no value"))?;
            match key.to_ascii_lowercase().as_str() {
                "exit" => recording.exit_code = value.parse().map_err(|_| format!("{line:?}: use 0 to 255"))?,
                "model" => recording.model = Some(value.into()),
                "resume" => recording.resume = Some(value.into()),
                "outcome" => recording.outcome = value.to_ascii_lowercase(),
                "says" => recording.says.push(value.into()),
                "session" => recording.session = Some(value.into()),
                _ => return Err(format!("{line:?}: use {KEYS}")),
            }
        }
        if !OUTCOMES.contains(&recording.outcome.as_str()) {
            return Err(format!("it needs a line `#> outcome X`, where X is one of {}", OUTCOMES.join(", ")));
        }
        Ok(recording)
    }

    /// An error says how the reading differs from what the recording expects.
    pub fn judge(&self, Reading { outcome, said, session }: &Reading) -> Result<(), String> {
        if *outcome != self.outcome {
            return Err(format!("expected the outcome {}, and got {outcome}", self.outcome));
        }
        if let Some(missing) = self.says.iter().find(|words| !said.contains(*words)) {
            return Err(format!("expected the agent to say {missing:?}, and it said {said:?}"));
        }
        match &self.session {
            Some(wanted) if session.as_ref() != Some(wanted) => {
                Err(format!("expected the session {wanted}, and got {}", session.as_deref().unwrap_or("none")))
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recording_reads_the_same_with_a_bom_crlf_and_other_letter_case() {
        let clean = Recording::parse("#> exit 3\n#> outcome quota\nout\n2> err\n").unwrap();
        assert_eq!(Recording::parse("\u{feff}#> Exit 3\r\n#> OUTCOME Quota\r\nout\r\n2> err").as_ref(), Ok(&clean));
        assert_eq!((clean.exit_code, clean.lines[0].is_stderr, clean.lines[1].is_stderr), (3, false, true));
        assert!(Recording::parse("out\n").unwrap_err().contains("#> outcome"));
        assert!(Recording::parse("#> exti 1\n").unwrap_err().contains(KEYS));
    }

    #[test]
    fn each_expectation_can_fail() {
        let recording = Recording::parse("#> outcome success\n#> says done\n#> session s1\n").unwrap();
        let right = || Reading { outcome: "success", said: "all done\n".into(), session: Some("s1".into()) };
        assert_eq!(recording.judge(&right()), Ok(()));
        for wrong in [
            Reading { outcome: "failed", ..right() },
            Reading { said: String::new(), ..right() },
            Reading { session: None, ..right() },
        ] {
            assert!(recording.judge(&wrong).is_err(), "{wrong:?}");
        }
    }
}
