//! What must hold after any number of crashes.

use std::{collections::BTreeSet, fs};

use super::*;

impl World {
    /// Shell text for the scripted agent. It makes an edit that no other run makes, and leaves the file `two-agents`
    /// if another agent holds `lock`.
    pub fn unique_edit(&self, lock: &str) -> String {
        self.signal(lock);
        format!(
            "exec 9<$SIGNALS/{lock}; flock -n 9 || touch two-agents; \
             edit=edit-$(cat /proc/sys/kernel/random/uuid); : >$edit; echo wrote $edit"
        )
    }

    /// The unique edits that are in a sandbox or that an agent has reported.
    pub fn edits_so_far(&self) -> BTreeSet<String> {
        let files =
            self.sandboxes().into_iter().flat_map(|sandbox| fs::read_dir(sandbox.join("work"))).flatten().flatten();
        let on_disk = files.map(|file| file.file_name().to_string_lossy().into_owned());
        let reported = self.sh("cat state/logs/*.log 2>/dev/null | sed -n 's/^wrote //p'");
        on_disk.chain(reported.lines().map(Into::into)).filter(|name| name.starts_with("edit-")).collect()
    }

    pub fn database(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.path("state/state.db")).unwrap()
    }

    pub fn query(&self, sql: &str) -> Vec<String> {
        let database = self.database();
        let mut statement = database.prepare(sql).unwrap();
        statement.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
    }

    /// All that an idle service has left lying about. It may keep warm checkouts, and a spare of each.
    pub fn leaks(&self) -> Vec<String> {
        let (mut leaks, recorded) = (self.processes(), self.query("SELECT name FROM sandboxes"));
        let warm = self.query("SELECT name FROM sandboxes WHERE warm LIKE '{%'");
        let on_disk = self.sandboxes().into_iter().map(|path| path.file_name().unwrap().to_string_lossy().into_owned());
        let on_disk = Vec::from_iter(on_disk);
        if BTreeSet::from_iter(&on_disk) != BTreeSet::from_iter(&recorded) || on_disk.len() > 2 * warm.len() {
            leaks.push(format!("sandboxes on disk {on_disk:?}, recorded {recorded:?}, warm {warm:?}"));
        }
        leaks.extend(self.query("SELECT 'worker ' || worker_id FROM worker_registry"));
        leaks.extend(self.query("SELECT 'uncaptured ' || sandbox FROM work_items WHERE sandbox IS NOT NULL"));
        leaks.extend(self.query("SELECT 'history of ' || item_id FROM histories"));
        let found = self.sh(&format!(
            "find /sys/fs/cgroup -type d -name 'codeybox-{}-*' 2>/dev/null || true
             find state/repos/*.git -name '*.lock' -o -name 'tmp_*' 2>/dev/null || true
             grep -F \" $PWD/state/\" /proc/mounts || true",
            self.owner()
        ));
        leaks.extend(found.lines().map(Into::into));
        leaks
    }

    /// Cleaning happens in the background, so this waits for it.
    pub fn lasting_leaks(&self) -> Vec<String> {
        let began = Instant::now();
        eventually("", || Some(self.leaks()).filter(|leaks| leaks.is_empty() || began.elapsed() > PATIENCE / 4))
    }

    #[track_caller]
    pub fn assert_no_leaks(&self) {
        assert_eq!(self.lasting_leaks(), Vec::<String>::new());
    }

    /// Makes passing faults pass quickly.
    pub fn retry_at_once(&mut self) {
        self.config["AutoRetryOnTransientFailure"]["BaseDelay"] = "20ms".into();
    }
}
