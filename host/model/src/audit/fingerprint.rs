//! Telling whether two runs of an auditor found the same thing.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::LazyLock,
};

use regex::Regex;

use super::Finding;

/// What differs between two runs of one failure. Any other number stays: "5 errors" and "3 errors" are not the same.
static NOISE: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let kinds = [
        r"/tmp/[!-~]+",
        r"\b(0x[0-9a-f]+|[0-9a-f]{12,})\b",
        r"\d{4}[-/]\d\d[-/]\d\d|\d\d:\d\d:[\d.]+",
        r"[\d.]+ ?(ns|µs|us|ms|s|secs?|seconds|m|min)\b",
        r"\b(duration_ms|pid|port|seed|localhost|127\.0\.0\.1)[ =:]+[\d.]+",
        // Rust's threads.
        r"' \(\d+\)",
    ];
    Regex::new(&format!("(?-u){}", kinds.join("|"))).ok()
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
        let first = of("12:01:07 'a' (412) FAILED\nb ok in 31ms at 0x7f3a9c00 /tmp/x1Yz/db\n5 failed in 0.42s");
        assert_eq!(first, of("b ok in 7ms at 0x55e01b20 /tmp/Qq9/db\n12:09:55 'a' (97) FAILED\n5 failed in 11.08s"));
        assert_ne!(first, of("12:01:07 'a' (412) FAILED\nb ok in 31ms at 0x7f3a9c00 /tmp/x1Yz/db\n3 failed in 0.42s"));
        assert_ne!(of("coverage 55.5%"), of("coverage 75.5%"));
        assert_ne!(of("1204 errors (17)"), of("1003 errors (17)"));
    }
}
