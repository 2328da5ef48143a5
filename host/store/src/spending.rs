//! What each project's agents have used, by the hour, and where that leaves its monthly budget.

use std::collections::BTreeSet;

use chrono::{DurationRound, TimeDelta};
use codeybox_model::{
    ProjectId, Time,
    costs::{BudgetState, Cost, MONTH, Tokens, Usage},
    event::{Event, Spending},
    pause::{BY_BUDGET, Pause, Scope},
    settings::{Project, Settings},
};

use crate::{
    Result, Transaction, View,
    sql::{Row, int, json, text, time},
};

const SUMS: &str = "route, model, phase, CAST(SUM(input) AS BIGINT), CAST(SUM(cached_input) AS BIGINT),
                    CAST(SUM(cache_write) AS BIGINT), CAST(SUM(output) AS BIGINT)";

fn hour_of(at: Time) -> Time {
    at.duration_trunc(TimeDelta::hours(1)).unwrap_or(at)
}

/// When the month that a budget looks back on began.
pub fn window_start(now: Time) -> Time {
    hour_of(now - MONTH)
}

impl View<'_> {
    /// One line for each route, model and phase.
    pub fn usage_this_month(&self, project: &ProjectId, now: Time) -> Result<Vec<Usage>> {
        let sql =
            &format!("SELECT {SUMS} FROM usage WHERE project_id = ?1 AND hour >= ?2 GROUP BY route, model, phase");
        let mut usage = self.sql.all(sql, [text(project), time(window_start(now))], read_usage)?;
        usage.retain(|line| !line.tokens.is_zero());
        Ok(usage)
    }

    /// The same, apart for each day in UTC, with its start.
    pub fn usage_by_day(&self, project: &ProjectId, now: Time) -> Result<Vec<(Time, Usage)>> {
        let sql = &format!(
            "SELECT {SUMS}, hour - hour % 86400000000 AS day FROM usage
             WHERE project_id = ?1 AND hour >= ?2 GROUP BY day, route, model, phase"
        );
        self.sql.all(sql, [text(project), time(window_start(now))], |row| Ok((row.time(7)?, read_usage(row)?)))
    }
}

fn read_usage(row: Row) -> Result<Usage> {
    let tokens =
        Tokens { input: row.int(3)?, cached_input: row.int(4)?, cache_write: row.int(5)?, output: row.int(6)? };
    Ok(Usage { route: row.text(0)?, model: row.text(1)?, phase: row.json(2)?, iteration: 0, tokens })
}

impl Transaction<'_> {
    pub(crate) fn add_usage(
        &mut self,
        project: &ProjectId,
        Usage { route, model, phase, tokens, .. }: Usage,
    ) -> Result<()> {
        let sql = "INSERT INTO usage VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)
                   ON CONFLICT (project_id, hour, route, model, phase) DO UPDATE SET input = usage.input + ?6,
                   cached_input = usage.cached_input + ?7, cache_write = usage.cache_write + ?8, output = usage.output + ?9";
        let key = [text(project), time(hour_of(self.now)), text(route), text(model), json(&phase)?];
        let counts = [tokens.input, tokens.cached_input, tokens.cache_write, tokens.output].map(int);
        self.sql.execute(sql, key.into_iter().chain(counts)).map(drop)
    }

    /// Announces a change in the budget's state, and pauses or resumes the project. An operator can resume one that is
    /// over its cap, until it `has_spent` more.
    pub fn review_budget(&mut self, settings: &Settings, project: &Project, has_spent: bool) -> Result<()> {
        let Project { id, budget, .. } = project;
        let announced =
            self.sql.first("SELECT announced FROM budgets WHERE project_id = ?1", [text(id)], |row| row.json(0))?;
        if budget.percent(0.0).is_none() && announced.is_none() {
            return Ok(());
        }
        let (before, known_unpriced): (BudgetState, BTreeSet<String>) = announced.unwrap_or_default();
        let Cost { priced_usd: usd, unpriced_models, .. } = settings.cost(&self.usage_this_month(id, self.now)?);
        let (state, limit, scope) = (budget.state(usd), budget.monthly_cost_budget_usd, Scope::Project(id.clone()));
        if (state, &unpriced_models) != (before, &known_unpriced) {
            let sql = "INSERT INTO budgets VALUES (?1, ?2) ON CONFLICT (project_id) DO UPDATE SET announced = ?2";
            self.sql.execute(sql, [text(id), json(&(state, &unpriced_models))?])?;
        }
        if limit > 0.0 && !unpriced_models.is_subset(&known_unpriced) {
            tracing::warn!(project = %id, models = ?unpriced_models, "the budget cannot count models that have no price; set Prices");
            self.log(&Event::BudgetUnpriced { project_id: id.clone(), models: unpriced_models.into_iter().collect() })?;
        }
        if state != before {
            let spending = Spending {
                project_id: id.clone(),
                current_spend_usd: usd,
                monthly_budget_usd: limit,
                threshold_state: state,
            };
            self.log(&match state {
                _ if state < before => Event::BudgetRecovered(spending),
                BudgetState::Exceeded => Event::BudgetExceeded(spending),
                _ => Event::BudgetWarning(spending),
            })?;
        }
        match (state, self.pauses(self.now)?.of(&scope)) {
            (BudgetState::Exceeded, None) if has_spent || state != before => {
                let reason =
                    format!("it has spent ${usd:.2} of its ${limit:.2} in 30 days (Budget.MonthlyCostBudgetUsd)");
                self.pause(&Pause { scope, reason, paused_at: self.now, paused_by: BY_BUDGET.into(), expires_at: None })
            }
            (BudgetState::Ok | BudgetState::Warning, Some(pause))
                if pause.paused_by == BY_BUDGET && budget.auto_resume_on_recovery =>
            {
                self.resume(&scope, BY_BUDGET, None)
            }
            _ => Ok(()),
        }
    }
}
