//! Telling whether two runs of an auditor found the same thing.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::LazyLock,
};

use regex::Regex;

use super::Finding;

/// What differs between two runs of one failure: times, durations, addresses, process ids and temporary names.
/// Small whole numbers stay, because "5 errors" and "3 errors" are not the same failure.
static NOISE: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r"(?-u)/tmp/[!-~]+|\b(0x)?[0-9a-f]{7,}\b|\d+(:\d\d)+|\d+\.\d+|\d+ ?(ms|s|m)\b|\d{4,}|\(\d+\)").ok()
});

/// The same for findings that differ only in noise, or in the order of their lines, as parallel tests print them.
pub fn of(finding: &Finding) -> u64 {
    let steady = NOISE.as_ref().map(|noise| noise.replace_all(&finding.description, ""));
    let mut lines = Vec::from_iter(steady.as_deref().unwrap_or(&finding.description).lines());
    lines.sort_unstable();
    let mut hasher = DefaultHasher::new();
    (&finding.auditor, &finding.title, &finding.location, lines).hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn noise_is_no_change_and_a_count_is() {
        let of = |output: &str| of(&Finding::error("tests", "exited with 1".into(), output.into()));
        let first = of("12:01:07 a FAILED (412)\nb ok in 31ms at 0x7f3a9c00 /tmp/x1Yz/db\n5 failed in 0.42s");
        assert_eq!(first, of("b ok in 7ms at 0x55e01b20 /tmp/Qq9/db\n12:09:55 a FAILED (97)\n5 failed in 11.08s"));
        assert_ne!(first, of("12:01:07 a FAILED (412)\nb ok in 31ms at 0x7f3a9c00 /tmp/x1Yz/db\n3 failed in 0.42s"));
    }
}
