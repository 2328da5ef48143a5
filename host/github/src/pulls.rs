//! Finding, opening, reading and merging a pull request.

use codeybox_model::{BranchName, ObjectId, Time, settings::MergeMethod};
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Client, Error, Result};

#[derive(Debug, Deserialize)]
pub struct Pull {
    pub number: u64,
    pub html_url: String,
    pub created_at: Time,
    pub head: Side,
    pub base: Side,
    state: String,
    body: Option<String>,
    merged_at: Option<Time>,
    /// Until it is merged, this is only a trial merge.
    merge_commit_sha: Option<String>,
    /// Not in lists.
    mergeable_state: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct Side {
    #[serde(rename = "ref")]
    pub branch: String,
    pub sha: ObjectId,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Mergeability {
    Ready,
    /// GitHub is still working it out.
    Unknown,
    /// By required checks or reviews, or as a draft.
    Blocked,
    /// It must first have the base's tip in it.
    Behind,
}

#[derive(Serialize)]
pub struct Draft<'a> {
    pub title: &'a str,
    pub body: &'a str,
    pub head: &'a BranchName,
    pub base: &'a BranchName,
}

#[derive(Serialize)]
pub struct Merge<'a> {
    /// Nothing is merged unless this is still the head.
    pub sha: &'a ObjectId,
    pub merge_method: MergeMethod,
    pub commit_title: &'a str,
    pub commit_message: &'a str,
}

impl Pull {
    pub fn is_open(&self) -> bool {
        self.state == "open"
    }

    pub fn is_merged(&self) -> bool {
        self.merged_at.is_some()
    }

    /// The merge commit, the squashed commit, or the last of the rebased ones.
    pub fn merged_as(&self) -> Option<ObjectId> {
        self.merge_commit_sha.as_ref().filter(|_| self.is_merged())?.parse().ok()
    }

    pub fn mentions(&self, text: &str) -> bool {
        self.body.as_ref().is_some_and(|body| body.contains(text))
    }

    /// The REST API does not list these values; they are those of GraphQL's `MergeStateStatus`. One that is new to us
    /// counts as ready, since the merge itself has the last word.
    pub fn mergeability(&self) -> Mergeability {
        match self.mergeable_state.as_deref() {
            None | Some("unknown") => Mergeability::Unknown,
            Some("blocked" | "draft") => Mergeability::Blocked,
            Some("behind" | "dirty") => Mergeability::Behind,
            Some(_) => Mergeability::Ready,
        }
    }
}

impl Client<'_> {
    pub async fn pull(&self, number: u64) -> Result<Pull> {
        self.get(self.url(&["pulls", &number.to_string()])).await
    }

    /// The newest pull request from `branch`, open or not, that is `ours`. A branch's name can have been used before.
    pub async fn find_pull(&self, branch: &BranchName, ours: impl Fn(&Pull) -> bool) -> Result<Option<Pull>> {
        // The filter needs the present owner, and the repository may have been transferred.
        let head = format!("{}:{branch}", self.repository().await?.owner.login);
        let mut url = self.url(&["pulls"]);
        url.query_pairs_mut().append_pair("head", &head).append_pair("state", "all");
        self.search(url, |pull: &Pull| pull.head.branch == branch.as_str() && ours(pull)).await
    }

    pub async fn open_pull(&self, draft: Draft<'_>) -> Result<Pull> {
        self.change(Method::POST, self.url(&["pulls"]), json!(draft)).await
    }

    pub async fn reopen_pull(&self, number: u64) -> Result<Pull> {
        self.change(Method::PATCH, self.url(&["pulls", &number.to_string()]), json!({ "state": "open" })).await
    }

    /// Returns why not, if GitHub will not merge it as things stand: 405, or 409 for a head that has moved.
    pub async fn merge_pull(&self, number: u64, merge: Merge<'_>) -> Result<Option<String>> {
        match self.change::<Value>(Method::PUT, self.url(&["pulls", &number.to_string(), "merge"]), json!(merge)).await
        {
            Ok(_) => Ok(None),
            Err(Error::Refused { status: 405 | 409, message }) => Ok(Some(message)),
            Err(error) => Err(error),
        }
    }
}
