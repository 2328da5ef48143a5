//! Replies kept under an `Idempotency-Key`, so that a repeated request changes nothing twice.

use codeybox_model::{Refusal, Time};
use serde::{Deserialize, Serialize};

use crate::{
    Result, Transaction, View,
    sql::{json, text, time},
};

#[derive(Debug, Clone, PartialEq)]
pub struct IdempotencyKey {
    pub key: String,
    /// A digest of the request that the key came with.
    pub request: String,
    /// A reply from before this has expired.
    pub kept_since: Time,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    pub status: u16,
    pub location: Option<String>,
    /// JSON, or empty.
    pub body: String,
}

impl View<'_> {
    pub fn earlier_reply(&self, key: &IdempotencyKey) -> Result<Option<Reply>> {
        let sql = "SELECT request, reply FROM idempotency WHERE key = ?1 AND created_at > ?2";
        let params = [text(&key.key), time(key.kept_since)];
        match self.sql.first(sql, params, |row| Ok((row.text::<String>(0)?, row.json(1)?)))? {
            Some((request, _)) if request != key.request => {
                Err(Refusal::Conflict("this Idempotency-Key was used for a different request; use a new key".into()))?
            }
            found => Ok(found.map(|(_, reply)| reply)),
        }
    }
}

impl Transaction<'_> {
    pub fn remember_reply(&mut self, key: &IdempotencyKey, reply: &Reply) -> Result<()> {
        let sql = "INSERT INTO idempotency VALUES (?1, ?2, ?3, ?4)
                   ON CONFLICT (key) DO UPDATE SET request = ?2, reply = ?3, created_at = ?4";
        self.sql.execute(sql, [text(&key.key), text(&key.request), json(reply)?, time(self.now)]).map(drop)
    }
}
