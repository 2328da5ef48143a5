//! Tokens, counted once each, and what they cost. Only tokens are stored, so a price that is set later applies to all.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
    time::Duration,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Phase,
    settings::{Budget, Price, Settings, layers, lenient},
    text::cut,
};

/// What a monthly budget looks back on.
pub const MONTH: Duration = Duration::from_hours(30 * 24);
const MAX_MODELS: usize = 16;
const MAX_MODEL_BYTES: usize = 200;
const UNNAMED_MODEL: &str = "(not named)";
/// Stands for the model of a run that reported no tokens.
pub const UNREPORTED: &str = "(not reported)";

static BUILT_IN: LazyLock<BTreeMap<String, Price>> = LazyLock::new(|| {
    let tree = layers::from_file(include_str!("../../../prices.jsonc"));
    tree.and_then(|tree| lenient::read(&tree["Prices"], "")).unwrap_or_default()
});

/// Each token is in one of these only. A correction can be negative.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tokens {
    pub input: i64,
    pub cached_input: i64,
    pub cache_write: i64,
    pub output: i64,
}

/// What one model used, on one account.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub route: String,
    /// Empty if neither the CLI nor the settings name it.
    pub model: String,
    pub phase: Phase,
    /// The round of audit that it led up to, or was part of.
    pub iteration: u32,
    pub tokens: Tokens,
}

/// How a figure that a CLI reports relates to those before it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Scope {
    Added,
    RunTotal,
    SessionTotal,
}

/// Tokens by model.
pub type Tally = BTreeMap<String, Tokens>;

/// Turns the figures of one run of a CLI into what has not been counted yet.
#[derive(Debug, Default)]
pub struct Meter {
    run: Tally,
    /// Also has the earlier runs of the session that this one resumes.
    pub session: Tally,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Cost {
    pub tokens: Tokens,
    /// Of the tokens that have a price.
    pub priced_usd: f64,
    pub unpriced_models: BTreeSet<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, PartialOrd, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum BudgetState {
    #[default]
    Ok,
    Warning,
    Exceeded,
}

impl Tokens {
    /// No run comes near this, and sums of it fit a database's integers.
    const MOST: i64 = 1 << 40;

    fn zip(self, other: Self, join: impl Fn(i64, i64) -> i64) -> Self {
        Self {
            input: join(self.input, other.input),
            cached_input: join(self.cached_input, other.cached_input),
            cache_write: join(self.cache_write, other.cache_write),
            output: join(self.output, other.output),
        }
    }

    pub fn add(&mut self, more: Self) {
        *self = self.zip(more, i64::saturating_add);
    }

    pub fn is_zero(&self) -> bool {
        *self == Self::default()
    }
}

impl Meter {
    pub fn resuming(session: Tally) -> Self {
        Self { run: Tally::new(), session }
    }

    pub fn has_counted(&self) -> bool {
        self.run.values().any(|tokens| !tokens.is_zero())
    }

    /// The name to count a model under. A CLI could report any number of them, of any length.
    pub fn name(&self, model: &str) -> String {
        let model = cut(model, MAX_MODEL_BYTES);
        if self.run.len() < MAX_MODELS || self.run.contains_key(model) { model.into() } else { String::new() }
    }

    pub fn count(&mut self, model: &str, reported: Tokens, scope: Scope) -> Tokens {
        let (run, session) = (self.run.entry(model.into()).or_default(), self.session.entry(model.into()).or_default());
        let new = match scope {
            Scope::Added => reported,
            Scope::RunTotal => reported.zip(*run, i64::saturating_sub),
            Scope::SessionTotal => reported.zip(*session, |total, counted| total.saturating_sub(counted).max(0)),
        };
        let new = new.zip(*run, |new, run| new.min(Tokens::MOST - run));
        run.add(new);
        session.add(new);
        new
    }
}

impl Cost {
    /// None if any token has no price, or if the agent reported none.
    pub fn usd(&self) -> Option<f64> {
        (self.unpriced_models.is_empty() && !self.tokens.is_zero()).then_some(self.priced_usd)
    }
}

impl Settings {
    pub fn cost<'a>(&self, usage: impl IntoIterator<Item = &'a Usage>) -> Cost {
        let mut cost = Cost::default();
        for Usage { model, tokens, .. } in usage {
            cost.tokens.add(*tokens);
            match self.price(model) {
                Some(price) => cost.priced_usd += price.of(*tokens),
                None => _ = cost.unpriced_models.insert(if model.is_empty() { UNNAMED_MODEL } else { model }.into()),
            }
        }
        // Sums of binary fractions would show as 0.30000000000000004.
        Cost { priced_usd: (cost.priced_usd * 1e9).round() / 1e9, ..cost }
    }

    /// The operator's, else the built-in one.
    pub fn price(&self, model: &str) -> Option<Price> {
        let find = |prices: &BTreeMap<String, Price>| {
            let by = |spell: fn(&str) -> String| {
                let wanted = spell(model);
                prices.iter().find(|(name, _)| spell(name) == wanted).map(|(_, price)| *price)
            };
            by(str::to_ascii_lowercase).or_else(|| by(family))
        };
        find(&self.prices).or_else(|| find(&BUILT_IN))
    }
}

/// CLIs write one model as `anthropic/claude-x-4.5`, `claude-x-4-5[1m]` and `claude-x-4-5-20250929`.
fn family(model: &str) -> String {
    let name = model.rsplit('/').next().and_then(|name| name.split('[').next()).unwrap_or(model);
    let name = name.to_ascii_lowercase().replace('.', "-");
    let is_date = |rest: &str| rest.bytes().filter(|b| *b != b'-').map(|b| b.is_ascii_digit()).eq([true; 8]);
    name.match_indices("-20").find(|(at, _)| is_date(&name[*at..])).map_or(name.clone(), |(at, _)| name[..at].into())
}

impl Price {
    fn of(self, Tokens { input, cached_input, cache_write, output }: Tokens) -> f64 {
        let [read, write] = [self.cached_input, self.cache_write].map(|price| price.unwrap_or(self.input));
        (input as f64 * self.input
            + cached_input as f64 * read
            + cache_write as f64 * write
            + output as f64 * self.output)
            / 1e6
    }
}

impl Budget {
    /// The share of the monthly budget that `usd` is. None if there is no such budget.
    pub fn percent(&self, usd: f64) -> Option<f64> {
        (self.monthly_cost_budget_usd > 0.0).then(|| (usd / self.monthly_cost_budget_usd * 1e8).round() / 1e6)
    }

    pub fn state(&self, usd: f64) -> BudgetState {
        match self.percent(usd) {
            Some(percent) if percent >= self.cost_hard_cap_pct => BudgetState::Exceeded,
            Some(percent) if percent >= self.cost_warning_threshold_pct => BudgetState::Warning,
            _ => BudgetState::Ok,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_token_is_counted_twice_however_a_cli_reports() {
        let count =
            |meter: &mut Meter, input, scope| meter.count("m", Tokens { input, ..Tokens::default() }, scope).input;
        let mut first = Meter::default();
        let figures = [(100, Scope::Added), (50, Scope::Added), (170, Scope::RunTotal), (170, Scope::SessionTotal)];
        assert_eq!(figures.map(|(input, scope)| count(&mut first, input, scope)), [100, 50, 20, 0]);
        assert_eq!([0, 170].map(|input| count(&mut first, input, Scope::RunTotal)), [-170, 170]);
        let mut resumed = Meter::resuming(first.session);
        let figures =
            [(30, Scope::RunTotal), (260, Scope::SessionTotal), (10, Scope::SessionTotal), (i64::MAX, Scope::Added)];
        assert_eq!(figures.map(|(input, scope)| count(&mut resumed, input, scope)), [30, 60, 0, Tokens::MOST - 90]);
    }

    #[test]
    fn a_price_is_found_under_any_spelling_of_its_model_and_never_guessed() {
        let mut settings = Settings::default();
        let input = |settings: &Settings, model| settings.price(model).map(|price| price.input);
        for model in ["claude-sonnet-4-5", "anthropic/Claude-Sonnet-4.5", "claude-sonnet-4-5-20250929[1m]"] {
            assert_eq!(input(&settings, model), Some(3.0), "{model}");
        }
        assert_eq!(
            ["gpt-4.1-2025-04-14", "gpt-4.1-ultra", ""].map(|model| input(&settings, model)),
            [Some(2.0), None, None]
        );
        settings.prices.insert(
            "claude-sonnet-4.5".into(),
            Price { input: 1.0, cached_input: None, cache_write: None, output: 2.0 },
        );
        assert_eq!(input(&settings, "claude-sonnet-4-5-20250929"), Some(1.0));
    }
}
