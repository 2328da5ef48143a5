//! Reviews the monthly budgets as old spending leaves the window, and when the settings change.

use std::time::Duration;

use crate::Engine;

/// Spending is kept by the hour.
const RECHECK: Duration = Duration::from_secs(600);

pub async fn watch(engine: Engine) {
    let mut reloads = engine.config.subscribe();
    loop {
        let config = reloads.borrow_and_update().clone();
        let review = engine.store.write(move |transaction| {
            config
                .settings
                .projects
                .iter()
                .try_for_each(|project| transaction.review_budget(&config.settings, project, false))
        });
        if let Err(error) = review.await {
            tracing::warn!(%error, "the monthly budgets were not reviewed");
        }
        let _ = tokio::time::timeout(RECHECK, reloads.changed()).await;
    }
}
