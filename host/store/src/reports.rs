//! What each round of auditing found.

use codeybox_model::{ItemId, audit::Report};

use crate::{Result, View, sql::text};

impl View<'_> {
    /// Oldest first.
    pub fn reports(&self, id: ItemId) -> Result<Vec<Report>> {
        let sql = "SELECT report FROM audit_reports WHERE item_id = ?1 ORDER BY sequence";
        self.sql.all(sql, [text(id)], |row| row.json(0))
    }

    pub fn last_report(&self, id: ItemId) -> Result<Option<Report>> {
        let sql = "SELECT report FROM audit_reports WHERE item_id = ?1 ORDER BY sequence DESC LIMIT 1";
        self.sql.first(sql, [text(id)], |row| row.json(0))
    }
}
