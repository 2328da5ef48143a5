//! The scope fence: a resolution may change the conflicts and the lines beside them, and nothing else.

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
};

use memchr::memmem;

use crate::ObjectId;

/// A path that git reported as conflicted.
pub struct Conflicted {
    pub path: String,
    /// Otherwise a side has deleted or moved it, and the resolution may do so too.
    pub on_both_sides: bool,
    /// As git left it, and as the agent did. None where there is no such file.
    pub before: Option<Vec<u8>>,
    pub after: Option<Vec<u8>>,
}

/// What the agent did to a path.
pub struct Change {
    pub path: String,
    pub old: Option<ObjectId>,
    pub new: Option<ObjectId>,
    pub same_mode: bool,
}

pub struct Fence<'a> {
    /// The commits after which git labelled its markers. That tells them from any that the file had already.
    pub sides: [&'a ObjectId; 2],
    pub buffer_lines: usize,
    /// The conflicts without markers that the agent said it leaves as they are.
    pub kept: &'a [String],
}

impl Fence<'_> {
    /// An error is the first breach.
    pub fn check(&self, conflicts: &[Conflicted], changes: &[Change]) -> Result<(), String> {
        let mut changes = HashMap::<_, _>::from_iter(changes.iter().map(|change| (&change.path, change)));
        let mut movable = HashSet::new();
        for file in conflicts {
            let (change, lines) = (changes.remove(&file.path), lines(file.before.as_deref()));
            match self.spans(&lines) {
                spans if spans.is_empty() => {
                    self.check_decided(file, change)?;
                    movable.extend(change.filter(|change| change.new.is_none()).and_then(|change| change.old.as_ref()));
                }
                _ if file.after.is_none() && !file.on_both_sides => {}
                spans => self.check_lines(file, change, &lines, &spans)?,
            }
        }
        let is_move =
            |change: &Change| change.old.is_none() && change.new.as_ref().is_some_and(|id| movable.contains(id));
        let stray = changes.into_values().filter(|change| !is_move(change)).map(|change| &change.path).min();
        stray.map_or(Ok(()), |path| Err(format!("it changes {path}, which has no conflict")))
    }

    /// Git has picked one side of a binary file, or of one that the other side deleted, and nobody may overlook that.
    fn check_decided(
        &self,
        Conflicted { path, before, after, .. }: &Conflicted,
        change: Option<&Change>,
    ) -> Result<(), String> {
        if after.is_some() && self.sides.iter().any(|side| path.contains(side.as_str())) {
            return Err(format!("it leaves {path}, a name that git made up; move or delete that file"));
        }
        let is_decided = before.is_none() || change.is_some() || self.kept.contains(path);
        if is_decided { Ok(()) } else { Err(format!("it neither changes {path} nor says to keep it")) }
    }

    fn check_lines(
        &self,
        Conflicted { path, after, .. }: &Conflicted,
        change: Option<&Change>,
        lines: &[&[u8]],
        spans: &[Range<usize>],
    ) -> Result<(), String> {
        let Some(after) = after.as_ref().filter(|_| change.is_none_or(|change| change.same_mode)) else {
            return Err(format!("it deletes {path}, or changes its mode"));
        };
        // An attribute can set it.
        let length = spans.iter().map(|span| run_of(lines[span.start], b'<')).min().unwrap_or_default();
        for sign in *b"<=>" {
            let is_marker = |line: &&[u8]| run_of(line, sign) >= length;
            let of_its_own = lines.iter().copied().filter(is_marker).count().saturating_sub(spans.len());
            if after.split(|byte| *byte == b'\n').filter(is_marker).count() > of_its_own {
                return Err(format!("it leaves conflict markers in {path}"));
            }
        }
        match first_lost(lines, &self.protected(spans, lines.len()), after) {
            None => Ok(()),
            Some(lost) => Err(format!(
                "it changes {path} outside the conflicts, within lines {} to {} of the conflicted file",
                lost.start + 1,
                lost.end
            )),
        }
    }

    /// The lines of each conflict, its markers included.
    fn spans(&self, lines: &[&[u8]]) -> Vec<Range<usize>> {
        let marks = |line: &[u8], sign: u8| {
            let label = &line[run_of(line, sign)..];
            let is_ours = |side: &&ObjectId| label.trim_ascii_start().starts_with(side.as_str().as_bytes());
            line.first() == Some(&sign) && self.sides.iter().any(is_ours)
        };
        let (mut spans, mut open) = (Vec::new(), None);
        for (number, line) in lines.iter().enumerate() {
            if marks(line, b'<') {
                open.get_or_insert(number);
            } else if marks(line, b'>') {
                spans.extend(open.take().map(|start| start..number + 1));
            }
        }
        spans
    }

    /// What lies before, between and after the spans and their buffers. A range is empty where nothing does.
    fn protected(&self, spans: &[Range<usize>], lines: usize) -> Vec<Range<usize>> {
        let starts = [0].into_iter().chain(spans.iter().map(|span| span.end.saturating_add(self.buffer_lines)));
        let ends = spans.iter().map(|span| span.start.saturating_sub(self.buffer_lines)).chain([lines]);
        starts.zip(ends).map(|(start, end)| start.min(end)..end).collect()
    }
}

fn lines(text: Option<&[u8]>) -> Vec<&[u8]> {
    text.unwrap_or_default().split_inclusive(|byte| *byte == b'\n').collect()
}

/// How many times `line` begins with `sign`.
fn run_of(line: &[u8], sign: u8) -> usize {
    line.iter().take_while(|byte| **byte == sign).count()
}

/// The first protected range that `after` does not have in its place. Looking for them, and not at a diff, means that
/// no honest resolution is rejected because a diff aligned repeated lines in another way.
fn first_lost(lines: &[&[u8]], protected: &[Range<usize>], after: &[u8]) -> Option<Range<usize>> {
    // Both begin with the newline before them, so that a match starts at the start of a line.
    let after = [b"\n", after].concat();
    let mut rest = &after[..];
    for (index, range) in protected.iter().enumerate().filter(|(_, range)| !range.is_empty()) {
        let wanted = [b"\n", &lines[range.clone()].concat()[..]].concat();
        let found = match index {
            0 => rest.starts_with(&wanted).then_some(0),
            last if last + 1 == protected.len() => rest.strip_suffix(&wanted[..]).map(<[u8]>::len),
            _ => memmem::find(rest, &wanted),
        };
        match found {
            Some(at) => rest = &rest[at + wanted.len() - 1..],
            None => return Some(range.clone()),
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Files are written with a character for each line. `C` is a conflict.
    fn check(before: &str, after: &str) -> Result<(), String> {
        let side = ObjectId::empty_tree();
        let line = |sign| match sign {
            'C' => format!("<<<<<<< {side}\nours\n=======\ntheirs\n>>>>>>> {side}:old\n"),
            '=' => "=======\n".into(),
            other => format!("{other}\n"),
        };
        let [before, after] = [before, after].map(|text| Some(text.chars().map(line).collect::<String>().into()));
        let fence = Fence { sides: [&side; 2], buffer_lines: 1, kept: &[] };
        fence.check(&[Conflicted { path: "f".into(), on_both_sides: true, before, after }], &[])
    }

    #[test]
    fn a_resolution_may_touch_the_conflict_and_its_buffer() {
        for (before, after) in [
            ("abCcd", "abxcd"),
            ("abCcd", "ad"),
            ("abCcd", "aXYZd"),
            ("C", ""),
            ("aCbCc", "x"),
            ("abCcdeCfg", "aXdYg"),
            ("}}}C}}}", "}}}}}}}}"),
            ("a=bCc", "a=bxc"),
        ] {
            assert_eq!(check(before, after), Ok(()), "{before} → {after}");
        }
    }

    #[test]
    fn and_nothing_else() {
        for (before, after, breach) in [
            ("abCcd", "Xbxcd", "lines 1 to 1"),
            ("abCcd", "Xabxcd", "lines 1 to 1"),
            ("abCcd", "abxcdX", "lines 9 to 9"),
            ("abCcdeCfg", "abxcXeyfg", "lines 9 to 9"),
            ("aaCaa", "a", "lines 9 to 9"),
            ("abCcd", "abCcd", "markers"),
            ("a=bCc", "a=bx=yc", "markers"),
        ] {
            assert!(check(before, after).is_err_and(|why| why.contains(breach)), "{before} → {after}");
        }
    }
}
