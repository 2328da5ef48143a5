//! One module for each command.

pub mod demo;
pub mod doctor;
pub mod init;
pub mod queue;
pub mod run;
pub mod serve;

/// A title for a task that was given none: its first line, cut to fit.
fn title_of(prompt: &str) -> String {
    let mut lines = prompt.lines().map(|line| line.trim_start_matches(['#', '-', ' ', '\t']).trim_end());
    let first = lines.find(|line| !line.is_empty()).unwrap_or("Task");
    first.chars().map(|c| if c.is_control() { ' ' } else { c }).take(72).collect()
}
