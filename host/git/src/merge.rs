//! Merging without a working tree.

use codeybox_model::ObjectId;

use crate::{Repository, Result};

const MAX_FILES_NAMED: usize = 20;

#[derive(Debug, PartialEq)]
pub enum Merge {
    /// The merged tree.
    Clean(ObjectId),
    /// The files in conflict, as a list for people.
    Conflicts(String),
}

impl Repository {
    /// From git 2.43 on, the `merge` attributes in `ours` are honoured.
    pub async fn merge(&self, ours: &ObjectId, theirs: &ObjectId) -> Result<Merge> {
        // Two first commits in an empty repository have no history in common.
        let flags = ["--write-tree", "--name-only", "--no-messages", "-z", "--allow-unrelated-histories"];
        let output = self
            .local(["-c", &format!("attr.tree={ours}"), "merge-tree"])
            .args(flags)
            .args([ours.as_str(), theirs.as_str()])
            .output()
            .await?;
        let text = String::from_utf8_lossy(&output.stdout);
        let mut fields = text.split_terminator('\0');
        // Exit code 1 means a conflict or a bad argument; only a conflict comes with a tree.
        match (output.code, fields.next().and_then(|tree| tree.parse().ok())) {
            (Some(0), Some(tree)) => Ok(Merge::Clean(tree)),
            (Some(1), Some(_)) => Ok(Merge::Conflicts(fields.take(MAX_FILES_NAMED).collect::<Vec<_>>().join(", "))),
            _ => Err(output.failure()),
        }
    }
}
