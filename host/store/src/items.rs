//! Work items and what is attached to them.

use std::cmp::Reverse;

use codeybox_model::{
    BranchName, Edit, ItemId, ProjectId, Refusal, State, WorkItem, WorkerId, admission, audit::Report, item::Attachment,
};

use crate::{
    Error, Result, Transaction, View,
    sql::{Param, blob, int, json, nullable, text, time},
};

/// A worker's right to change an item.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Lease {
    pub item: ItemId,
    pub worker: WorkerId,
    pub number: u32,
}

impl Lease {
    pub fn holds(&self, item: &WorkItem) -> bool {
        item.holder == Some(self.worker) && item.lease == self.number
    }
}

#[derive(Debug, Clone, Default)]
pub struct Filter {
    pub project: Option<ProjectId>,
    /// With none, every state.
    pub states: Vec<State>,
    /// Only items older than the one with this sequence number.
    pub before: Option<i64>,
}

impl View<'_> {
    pub fn item(&self, id: ItemId) -> Result<WorkItem> {
        let item = self.sql.first("SELECT record FROM work_items WHERE id = ?1", [text(id)], |row| row.json(0))?;
        item.ok_or_else(|| Refusal::NotFound(format!("there is no work item {id}")).into())
    }

    /// Up to `limit` ids that begin with `prefix`, which holds only hex digits.
    pub fn ids_starting_with(&self, prefix: &str, limit: u32) -> Result<Vec<ItemId>> {
        let params = [text(prefix), text(format!("{prefix}g")), int(limit)];
        self.sql.all("SELECT id FROM work_items WHERE id >= ?1 AND id < ?2 LIMIT ?3", params, |row| row.text(0))
    }

    /// Sequence numbers and ids, newest first.
    pub fn list(&self, filter: &Filter, limit: u32) -> Result<Vec<(i64, ItemId)>> {
        // One query for each state, because each of those is a range of an index and their union is not.
        let mut states: Vec<_> = filter.states.iter().map(Some).collect();
        if states.is_empty() {
            states.push(None);
        }
        let mut found = Vec::new();
        for state in states {
            let mut sql = String::from("SELECT sequence, id FROM work_items WHERE sequence < ?1");
            let mut params = vec![int(filter.before.unwrap_or(i64::MAX)), int(limit)];
            for (column, value) in [("project_id", filter.project.as_ref().map(text)), ("state", state.map(text))] {
                if let Some(value) = value {
                    params.push(value);
                    sql += &format!(" AND {column} = ?{}", params.len());
                }
            }
            sql += " ORDER BY sequence DESC LIMIT ?2";
            found.extend(self.sql.all(&sql, params, |row| Ok((row.int(0)?, row.text(1)?)))?);
        }
        found.sort_by_key(|(sequence, _)| Reverse(*sequence));
        found.dedup();
        found.truncate(limit as usize);
        Ok(found)
    }

    pub fn item_on_branch(&self, project: &ProjectId, branch: &BranchName) -> Result<Option<ItemId>> {
        let sql = "SELECT id FROM work_items WHERE project_id = ?1 AND work_branch = ?2";
        self.sql.first(sql, [text(project), text(branch)], |row| row.text(0))
    }

    pub fn prompt(&self, id: ItemId) -> Result<String> {
        let prompt = self.sql.first("SELECT prompt FROM prompts WHERE item_id = ?1", [text(id)], |row| row.text(0))?;
        Ok(prompt.unwrap_or_default())
    }

    pub fn last_report(&self, id: ItemId) -> Result<Option<Report>> {
        let sql = "SELECT report FROM audit_reports WHERE item_id = ?1 ORDER BY sequence DESC LIMIT 1";
        self.sql.first(sql, [text(id)], |row| row.json(0))
    }

    pub fn history(&self, id: ItemId) -> Result<Option<Vec<u8>>> {
        self.sql.first("SELECT archive FROM histories WHERE item_id = ?1", [text(id)], |row| row.blob(0))
    }
}

impl Transaction<'_> {
    pub fn create(&mut self, edit: Edit) -> Result<WorkItem> {
        if let Some(other) = self.item_on_branch(&edit.project_id, &edit.work_branch)? {
            let complaint = format!("workBranch {} belongs to work item {other}; choose another", edit.work_branch);
            return Err(Refusal::Invalid(complaint).into());
        }
        let fixed = [text(&edit.project_id), text(&edit.work_branch)];
        self.sql.execute(
            "INSERT INTO work_items
             (id, state, holder, ready_group, priority, queue_position, wake_at, sandbox, record, project_id, work_branch)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11)",
            columns(&edit)?.into_iter().chain(fixed),
        )?;
        self.save_side_effects(edit)
    }

    /// Applies one of the model's changes, and returns the item after it with the change's own result.
    pub fn edit<T>(&mut self, id: ItemId, change: impl FnOnce(&mut Edit) -> Result<T>) -> Result<(WorkItem, T)> {
        let mut edit = Edit::new(self.item(id)?, self.now);
        let holder = edit.holder;
        let result = change(&mut edit)?;
        self.sql.execute(
            "UPDATE work_items SET state = ?2, holder = ?3, ready_group = ?4, priority = ?5, queue_position = ?6,
             wake_at = ?7, sandbox = ?8, record = ?9 WHERE id = ?1",
            columns(&edit)?,
        )?;
        let item = self.save_side_effects(edit)?;
        if let Some(worker) = holder.filter(|_| item.holder != holder) {
            self.deregister(worker, id)?;
        }
        Ok((item, result))
    }

    /// A worker's write: refused once the item has been taken from it.
    pub fn advance(&mut self, lease: Lease, change: impl FnOnce(&mut Edit)) -> Result<WorkItem> {
        let guarded = |edit: &mut Edit| lease.holds(edit).then(|| change(edit)).ok_or(Error::Fenced);
        Ok(self.edit(lease.item, guarded)?.0)
    }

    fn save_side_effects(&mut self, edit: Edit) -> Result<WorkItem> {
        let (item, events, attachments) = edit.finish();
        for (event, summary) in events {
            self.append(&event, Some(&summary))?;
        }
        for attachment in attachments {
            let (sql, value) = match attachment {
                Attachment::Prompt(prompt) => (
                    "INSERT INTO prompts VALUES (?1, ?2) ON CONFLICT (item_id) DO UPDATE SET prompt = ?2",
                    Some(text(prompt)),
                ),
                Attachment::Report(report) => {
                    ("INSERT INTO audit_reports (item_id, report) VALUES (?1, ?2)", Some(json(&report)?))
                }
                Attachment::History(Some(archive)) => (
                    "INSERT INTO histories VALUES (?1, ?2) ON CONFLICT (item_id) DO UPDATE SET archive = ?2",
                    Some(blob(archive)),
                ),
                Attachment::History(None) => ("DELETE FROM histories WHERE item_id = ?1", None),
            };
            self.sql.execute(sql, [text(item.id)].into_iter().chain(value))?;
        }
        self.changed_queue |= item.holder.is_none();
        Ok(item)
    }
}

fn columns(item: &WorkItem) -> Result<[Param; 9]> {
    Ok([
        text(item.id),
        text(item.state),
        nullable(item.holder.map(text)),
        nullable(item.is_ready().then(|| text(admission::group(item)))),
        int(item.priority),
        int(item.queue_position),
        nullable(item.wake_at.map(time)),
        nullable(item.sandbox().map(|sandbox| text(&sandbox.name))),
        json(item)?,
    ])
}
