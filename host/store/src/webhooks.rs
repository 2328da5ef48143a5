//! How far each webhook endpoint has got in the event log, and the deliveries that it did not take.

use codeybox_model::{DeliveryId, Time};

use crate::{
    Result, Transaction, View,
    sql::{Row, int, nullable, text, time},
};

/// It holds all that is sent, so that it can be sent again as it was.
#[derive(Debug, Clone, PartialEq)]
pub struct Delivery {
    pub id: DeliveryId,
    pub endpoint: String,
    pub sequence: i64,
    pub event: String,
    pub body: String,
}

#[derive(Debug, Clone, PartialEq)]
pub struct FailedDelivery {
    pub delivery: Delivery,
    pub error: String,
    pub failed_at: Time,
    pub is_resending: bool,
}

const COLUMNS: &str = "id, endpoint, sequence, event, body, error, failed_at, resend";

fn read(row: Row) -> Result<FailedDelivery> {
    let delivery = Delivery {
        id: row.text(0)?,
        endpoint: row.text(1)?,
        sequence: row.int(2)?,
        event: row.text(3)?,
        body: row.text(4)?,
    };
    Ok(FailedDelivery { delivery, error: row.text(5)?, failed_at: row.time(6)?, is_resending: row.int(7)? != 0 })
}

impl View<'_> {
    /// Those that the config had when it was last read, in order.
    pub fn webhook_endpoints(&self) -> Result<Vec<String>> {
        self.sql
            .all("SELECT name FROM webhook_endpoints WHERE absent_since IS NULL ORDER BY name", [], |row| row.text(0))
    }

    /// The last event that the endpoint is done with, and how many of its deliveries have failed.
    pub fn webhook_progress(&self, endpoint: &str) -> Result<Option<(i64, i64)>> {
        let sql = "SELECT done_through, failed FROM webhook_endpoints WHERE name = ?1";
        self.sql.first(sql, [text(endpoint)], |row| Ok((row.int(0)?, row.int(1)?)))
    }

    /// Newest first.
    pub fn failed_deliveries(&self, endpoint: &str, before: i64, limit: u32) -> Result<Vec<FailedDelivery>> {
        let sql = format!(
            "SELECT {COLUMNS} FROM webhook_failures WHERE endpoint = ?1 AND sequence < ?2 ORDER BY sequence DESC LIMIT ?3"
        );
        self.sql.all(&sql, [text(endpoint), int(before), int(limit)], read)
    }

    pub fn next_to_resend(&self, endpoint: &str) -> Result<Option<Delivery>> {
        let sql = format!(
            "SELECT {COLUMNS} FROM webhook_failures WHERE endpoint = ?1 AND resend = 1 ORDER BY sequence LIMIT 1"
        );
        Ok(self.sql.first(&sql, [text(endpoint)], read)?.map(|failed| failed.delivery))
    }
}

impl Transaction<'_> {
    /// A new endpoint starts at the end of the log. One that is gone keeps its place and its failures for a time, since
    /// the config may be the wrong one. Returns those that have gone just now.
    pub fn set_webhook_endpoints(&mut self, names: &[String]) -> Result<Vec<String>> {
        let sql = "SELECT name, COALESCE(absent_since, 0) FROM webhook_endpoints";
        let known = self.sql.all(sql, [], |row| Ok((row.text::<String>(0)?, row.int(1)? != 0)))?;
        for new in names.iter().filter(|name| known.iter().all(|(known, _)| known != *name)) {
            self.sql.execute(
                "INSERT INTO webhook_endpoints VALUES (?1, ?2, 0, NULL)",
                [text(new), int(self.last_event_sequence()?)],
            )?;
        }
        let mut gone = Vec::new();
        for (name, is_back) in known.into_iter().filter(|(name, was_absent)| names.contains(name) == *was_absent) {
            let sql = "UPDATE webhook_endpoints SET absent_since = ?2 WHERE name = ?1";
            self.sql.execute(sql, [text(&name), nullable((!is_back).then(|| time(self.now)))])?;
            gone.extend((!is_back).then_some(name));
        }
        Ok(gone)
    }

    pub fn advance_webhook(&mut self, endpoint: &str, through: i64) -> Result<()> {
        let sql = "UPDATE webhook_endpoints SET done_through = ?2 WHERE name = ?1 AND done_through < ?2";
        self.sql.execute(sql, [text(endpoint), int(through)]).map(drop)
    }

    /// Records that the endpoint took a delivery, or why its last attempt failed.
    pub fn settle_delivery(&mut self, delivery: &Delivery, error: Option<&str>) -> Result<()> {
        let Delivery { id, endpoint, sequence, event, body } = delivery;
        if self.webhook_progress(endpoint)?.is_none() {
            return Ok(());
        }
        let sql = "DELETE FROM webhook_failures WHERE endpoint = ?1 AND sequence = ?2";
        let mut change = -(self.sql.execute(sql, [text(endpoint), int(*sequence)])? as i64);
        if let Some(error) = error {
            let row = [text(id), text(endpoint), int(*sequence), text(event), text(body), text(error), time(self.now)];
            self.sql.execute(
                &format!("INSERT INTO webhook_failures ({COLUMNS}) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, 0)"),
                row,
            )?;
            change += 1;
        }
        self.count_failures(endpoint, change)?;
        self.advance_webhook(endpoint, *sequence)
    }

    /// Marks one failed delivery, or all of the endpoint's, to be sent again. Returns how many.
    pub fn resend_deliveries(&mut self, endpoint: &str, id: Option<DeliveryId>) -> Result<usize> {
        let sql = "UPDATE webhook_failures SET resend = 1 WHERE endpoint = ?1 AND id = COALESCE(?2, id)";
        self.sql.execute(sql, [text(endpoint), nullable(id.map(text))])
    }

    pub(crate) fn prune_webhooks(&mut self, before: Time, limit: u32) -> Result<usize> {
        self.sql.execute("DELETE FROM webhook_endpoints WHERE absent_since <= ?1 AND failed = 0", [time(before)])?;
        let sql = "DELETE FROM webhook_failures WHERE (endpoint, sequence) IN
                   (SELECT endpoint, sequence FROM webhook_failures WHERE failed_at <= ?1 LIMIT ?2) RETURNING endpoint";
        let endpoints = self.sql.all(sql, [time(before), int(limit)], |row| row.text::<String>(0))?;
        endpoints.iter().try_for_each(|endpoint| self.count_failures(endpoint, -1)).map(|()| endpoints.len())
    }

    fn count_failures(&mut self, endpoint: &str, change: i64) -> Result<()> {
        let sql = "UPDATE webhook_endpoints SET failed = failed + ?2 WHERE name = ?1";
        self.sql.execute(sql, [text(endpoint), int(change)]).map(drop)
    }
}
