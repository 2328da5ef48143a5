//! The event log: audit trail, timeline and the source of every stream.

use codeybox_model::{
    ItemId,
    event::{Event, ItemSummary, LoggedEvent},
};

use crate::{
    Result, Transaction, View,
    sql::{Row, int, json, nullable, text, time},
};

impl View<'_> {
    /// Events after `sequence`, oldest first: all of them, or one item's.
    pub fn events_after(&self, sequence: i64, item: Option<ItemId>, limit: u32) -> Result<Vec<LoggedEvent>> {
        let only_item = if item.is_some() { "AND item_id = ?3" } else { "" };
        let sql = format!(
            "SELECT sequence, at, name, item, details FROM events
             WHERE sequence > ?1 {only_item} ORDER BY sequence LIMIT ?2"
        );
        self.sql.all(&sql, [int(sequence), int(limit)].into_iter().chain(item.map(text)), read_event)
    }

    pub fn last_event_sequence(&self) -> Result<i64> {
        let sql = "SELECT sequence FROM events ORDER BY sequence DESC LIMIT 1";
        Ok(self.sql.first(sql, [], |row| row.int(0))?.unwrap_or(0))
    }
}

fn read_event(row: Row) -> Result<LoggedEvent> {
    Ok(LoggedEvent {
        sequence: row.int(0)?,
        at: row.time(1)?,
        name: row.text(2)?,
        item: row.json(3)?,
        details: row.json(4)?,
    })
}

impl Transaction<'_> {
    /// Logs an event that is about the service and not about one item.
    pub fn log(&mut self, event: &Event) -> Result<()> {
        self.append(event, None)
    }

    pub(crate) fn append(&mut self, event: &Event, item: Option<&ItemSummary>) -> Result<()> {
        self.logged_events = true;
        let (item_id, item) = (nullable(item.map(|item| text(item.id))), nullable(item.map(json).transpose()?));
        let params = [time(self.now), text(event.name()), item_id, item, json(event)?];
        let sql = "INSERT INTO events (at, name, item_id, item, details) VALUES (?1, ?2, ?3, ?4, ?5)";
        self.sql.execute(sql, params).map(drop)
    }
}
