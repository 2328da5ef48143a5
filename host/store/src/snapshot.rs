//! Copies of the database, for backups.

use std::path::Path;

use crate::{
    Result, Transaction,
    sql::{failure, open_reader},
};

/// Writes the database as it is at one instant to a new or empty file, and checks that. A service may go on writing.
pub fn copy_database(from: &Path, to: &Path) -> Result<()> {
    let target = to.to_str().ok_or_else(|| failure("the path is not UTF-8"))?;
    open_reader(from)?.execute("VACUUM INTO ?1", [target])?;
    match open_reader(to)?.query_row("PRAGMA quick_check", [], |row| row.get::<_, String>(0))?.as_str() {
        "ok" => Ok(()),
        damage => Err(failure(format!("it is damaged: {damage}"))),
    }
}

impl Transaction<'_> {
    /// In a restored copy, the workers of the original are dead, wherever it ran.
    pub fn expire_heartbeats(&mut self) -> Result<()> {
        self.sql.execute("UPDATE worker_registry SET last_heartbeat_at = 0", []).map(drop)
    }
}
