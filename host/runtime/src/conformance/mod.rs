//! What the host relies on from every plugin of a kind. Each suite returns the name of each check, and its finding.

pub mod agent;
pub mod provider;

/// An error says what is wrong.
pub type Finding = Result<(), String>;

fn expect<T: PartialEq + std::fmt::Debug>(found: T, wanted: T) -> Finding {
    if found == wanted { Ok(()) } else { Err(format!("expected {wanted:?}, and got {found:?}")) }
}
