//! How items name each other: external ids, and dependencies.

use std::collections::HashSet;

use codeybox_model::{ItemId, ProjectId, Refusal, State, WorkItem, text::cut};

use crate::{Result, Transaction, View, sql::text};

const MAX_DEPENDENCIES: usize = 100;

fn invalid<T>(complaint: String) -> Result<T> {
    Err(Refusal::Invalid(complaint).into())
}

impl View<'_> {
    /// The items that have this external id. `name` is a value, or `namespace:value`.
    pub fn with_external_id(&self, project: Option<&ProjectId>, name: &str) -> Result<Vec<ItemId>> {
        let sql = "SELECT project_id, namespace, item_id FROM external_ids WHERE value = ?1";
        let find = |namespace: Option<&str>, value: &str| -> Result<Vec<ItemId>> {
            let rows = self
                .sql
                .all(sql, [text(value)], |row| Ok((row.text::<String>(0)?, row.text::<String>(1)?, row.text(2)?)))?;
            let fits = |(of, under, _): &(String, String, _)| {
                project.is_none_or(|project| project.as_str().eq_ignore_ascii_case(of))
                    && namespace.is_none_or(|name| name == under)
            };
            Ok(rows.into_iter().filter(fits).map(|(.., id)| id).collect())
        };
        let mut found =
            name.split_once(':').map_or(Ok(Vec::new()), |(namespace, value)| find(Some(namespace), value))?;
        if found.is_empty() {
            found = find(None, name)?;
        }
        let mut seen = HashSet::new();
        found.retain(|id| seen.insert(*id));
        Ok(found)
    }

    /// The one item of the project with this external id.
    pub fn by_external_id(&self, project: &ProjectId, name: &str) -> Result<Option<ItemId>> {
        match self.with_external_id(Some(project), name)?[..] {
            [_, _, ..] => invalid(format!("several items have the external id {name}; write it as namespace:value")),
            ref found => Ok(found.first().copied()),
        }
    }

    /// The items that depend on this one directly.
    pub fn dependents(&self, id: ItemId) -> Result<Vec<ItemId>> {
        self.sql.all("SELECT child FROM dependencies WHERE parent = ?1", [text(id)], |row| row.text(0))
    }

    /// Whether any of `parents` is `item`, or depends on it by any path.
    fn leads_back_to(&self, item: ItemId, parents: &[ItemId]) -> Result<bool> {
        let (mut pending, mut seen) = (vec![item], HashSet::from([item]));
        while let Some(id) = pending.pop() {
            pending.extend(self.dependents(id)?.into_iter().filter(|child| seen.insert(*child)));
        }
        Ok(parents.iter().any(|parent| seen.contains(parent)))
    }
}

impl Transaction<'_> {
    /// Replaces the item's dependencies with those that `names` give.
    pub fn set_dependencies(&mut self, id: ItemId, names: &[String]) -> Result<WorkItem> {
        let (all, unmet) = self.link_dependencies(&self.item(id)?, names)?;
        self.apply(id, |edit| edit.set_dependencies(all, unmet))
    }

    /// Returns the parents, and those of them whose changes are not in the base.
    pub(crate) fn link_dependencies(
        &mut self,
        item: &WorkItem,
        names: &[String],
    ) -> Result<(Vec<ItemId>, Vec<ItemId>)> {
        if names.len() > MAX_DEPENDENCIES {
            return invalid(format!("dependsOn may have at most {MAX_DEPENDENCIES} entries"));
        }
        for parent in &item.depends_on {
            self.sql
                .execute("DELETE FROM dependencies WHERE parent = ?1 AND child = ?2", [text(parent), text(item.id)])?;
        }
        let (mut all, mut unmet) = (Vec::new(), Vec::new());
        for name in names {
            let id = name.parse().map_or_else(|_| self.by_external_id(&item.project_id, name), |id| Ok(Some(id)))?;
            let sql = "SELECT record FROM work_items WHERE id = ?1";
            let parent = id.map(|id| self.sql.first(sql, [text(id)], |row| row.json::<WorkItem>(0))).transpose()?;
            let Some(parent) = parent.flatten() else {
                return invalid(format!("dependsOn: there is no work item {:?}", cut(name, 80)));
            };
            if !all.contains(&parent.id) {
                all.push(parent.id);
                unmet.extend((!parent.is_in_base()).then_some(parent.id));
            }
            // One that nothing waited for is asked about only seldom.
            if parent.state == State::Done && !parent.is_in_base() {
                let now = self.now;
                self.apply(parent.id, |edit| edit.check_pull_request_at(Some(now)))?;
            }
        }
        if !all.is_empty() && self.leads_back_to(item.id, &all)? {
            return invalid("dependsOn would make a cycle".into());
        }
        for parent in &all {
            self.sql.execute("INSERT INTO dependencies VALUES (?1, ?2)", [text(parent), text(item.id)])?;
        }
        Ok((all, unmet))
    }

    pub(crate) fn reserve_external_ids(&mut self, item: &WorkItem) -> Result<()> {
        for (namespace, value) in &item.external_ids {
            let params = [text(value), text(&item.project_id), text(namespace), text(item.id)];
            if self.sql.execute("INSERT INTO external_ids VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING", params)? == 0
            {
                return invalid(format!("the external id {namespace}:{value} is taken in project {}", item.project_id));
            }
        }
        Ok(())
    }

    pub(crate) fn release_dependents(&mut self, parent: ItemId) -> Result<()> {
        for child in self.dependents(parent)? {
            self.edit_alone(child, |edit| {
                edit.dependency_done(parent);
                Ok(())
            })?;
        }
        Ok(())
    }

    /// A loop and not a recursion, because a chain can be of any length.
    pub(crate) fn cancel_dependents(&mut self, parent: ItemId) -> Result<()> {
        let mut pending = self.dependents(parent)?;
        while let Some(id) = pending.pop() {
            if self.edit_alone(id, |edit| Ok(edit.dependency_cancelled()))?.2 {
                pending.extend(self.dependents(id)?);
            }
        }
        Ok(())
    }
}
