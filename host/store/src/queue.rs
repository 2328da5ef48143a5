//! What the dispatcher asks. No query here reads more rows as the queue grows.

use codeybox_model::{ItemId, Time, WorkItem, WorkerId, recovery::ProcessIdentity};

use crate::{
    Lease, Result, Transaction, View,
    sql::{int, text, time},
};

const WAKE_BATCH: u32 = 256;

impl View<'_> {
    /// The first ready item of each admission group.
    pub fn queue_heads(&self) -> Result<Vec<WorkItem>> {
        let sql = "SELECT ready_group, record FROM work_items WHERE ready_group > ?1
                   ORDER BY ready_group, priority DESC, queue_position LIMIT 1";
        let (mut heads, mut group) = (Vec::new(), String::new());
        while let Some((next, head)) = self.sql.first(sql, [text(group)], |row| Ok((row.text(0)?, row.json(1)?)))? {
            heads.push(head);
            group = next;
        }
        Ok(heads)
    }

    pub fn next_wake(&self) -> Result<Option<Time>> {
        let sql = "SELECT wake_at FROM work_items WHERE wake_at IS NOT NULL ORDER BY wake_at LIMIT 1";
        self.sql.first(sql, [], |row| row.time(0))
    }
}

impl Transaction<'_> {
    /// Registers a worker and hands it the item, unless the item is no longer ready.
    pub fn claim(
        &mut self,
        id: ItemId,
        worker: WorkerId,
        process: &ProcessIdentity,
    ) -> Result<Option<(Lease, WorkItem)>> {
        let (item, true) = self.edit(id, |edit| Ok(edit.claim(worker)))? else { return Ok(None) };
        self.register(worker, id, process)?;
        Ok(Some((Lease { item: id, worker, number: item.lease }, item)))
    }

    /// Wakes a batch of the items whose time has come.
    pub fn wake_due(&mut self, now: Time) -> Result<()> {
        let sql = "SELECT id FROM work_items WHERE wake_at <= ?1 ORDER BY wake_at LIMIT ?2";
        for id in self.sql.all(sql, [time(now), int(WAKE_BATCH)], |row| row.text(0))? {
            self.edit(id, |edit| {
                edit.wake();
                Ok(())
            })?;
        }
        Ok(())
    }
}
