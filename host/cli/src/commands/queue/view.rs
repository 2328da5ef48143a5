//! Work items and events, as people read them.

use codeybox_model::{
    State,
    text::{Excerpt, cut},
};

use serde_json::Value;

use crate::client::{self, each, one_line, rows, stack, text, time};

const MAX_PROMPT_BYTES: usize = 2000;

pub fn table(items: &[Value]) -> String {
    if items.is_empty() {
        return "No work items".into();
    }
    let row = |item: &Value| {
        let [state, agent, project] = ["state", "agent", "projectId"].map(|key| text(&item[key]).into());
        let (title, waiting) = (one_line(text(&item["title"]), 48), one_line(text(&item["waitingFor"]), 100));
        [cut(text(&item["id"]), 8).into(), state, agent, project, title, time(&item["updatedAt"]), waiting]
    };
    client::table(["ID", "STATE", "AGENT", "PROJECT", "TITLE", "UPDATED", "WAITING FOR"], items.iter().map(row))
}

pub fn details(item: &Value) -> String {
    let field = |key: &str| text(&item[key]).to_owned();
    let count =
        |key: &str| item[key].as_i64().filter(|count| *count != 0).map(|count| count.to_string()).unwrap_or_default();
    let refused = rows(&item["refusedHosts"]);
    let refused =
        refused.map(|refusal| format!("{}; to allow it, {}", text(&refusal["host"]), text(&refusal["allowWith"])));
    let rows = [
        ("Id", field("id")),
        ("Title", field("title")),
        ("State", field("state")),
        ("Waiting for", field("waitingFor")),
        ("Error", field("lastError")),
        ("Error kind", field("failureKind")),
        ("Refused", Vec::from_iter(refused).join("\n")),
        ("Result", field("location")),
        ("Merge", field("mergeSha")),
        (
            "Pull request",
            item["pullRequestUrl"]
                .as_str()
                .map(|url| format!("{url} ({})", field("pullRequestState")))
                .unwrap_or_default(),
        ),
        ("Plan review", field("planReviewSummary")),
        ("External id", field("externalId")),
        ("Depends on", each(&item["dependsOn"], |id| text(id).into())),
        ("Project", field("projectId")),
        ("Agent", field("agent")),
        ("Instance", field("agentInstanceId")),
        ("Class", field("agentClassId")),
        ("Fallbacks", each(&item["fallbackHistory"], fallback)),
        (
            "Cost",
            item.get("usageTotal")
                .map(|used| used["costUsd"].as_f64().map_or("unknown".into(), |usd| format!("${usd:.4}")))
                .unwrap_or_default(),
        ),
        ("Base branch", field("baseBranch")),
        ("Work branch", field("workBranch")),
        ("Priority", count("priority")),
        ("Audits", count("auditIterations")),
        ("Blocking", count("finalAuditBlockingFindings")),
        ("Recoveries", count("recoveryAttempts")),
        ("Created", time(&item["createdAt"]) + " UTC"),
        ("Updated", time(&item["updatedAt"]) + " UTC"),
        ("Task", Excerpt::of(text(&item["prompt"]).trim_end(), MAX_PROMPT_BYTES)),
    ];
    let rows = rows.iter().filter(|(_, value)| !value.is_empty());
    let indent = format!("\n{:13}", "");
    Vec::from_iter(rows.map(|(name, value)| format!("{name:<13}{}", value.replace('\n', &indent)))).join("\n")
}

fn fallback(step: &Value) -> String {
    format!("{} → {} ({})", text(&step["fromAgent"]), text(&step["toAgent"]), text(&step["reason"]))
}

/// None for an event that would only repeat another.
pub fn event(envelope: &Value) -> Option<String> {
    let (name, details, item) = (text(&envelope["eventType"]), &envelope["details"], &envelope["workItem"]);
    let state = State::parse(text(&item["state"])).ok()?;
    let what = match name {
        "work_item.needs_operator_input" => {
            stack([format!("{state}: waiting for {}", text(&details["waitingFor"])), text(&item["lastError"]).into()])
        }
        _ if name == state.event_name() && (state.is_active() || state == State::Done) => state.to_string(),
        _ if name == state.event_name() => format!("{state}: {}", text(&item["lastError"])),
        "work_item.audit_iteration" if details["passed"] == false => {
            let failed = details["failedAuditors"].as_array()?.iter().map(text);
            format!("  round {} failed: {}", details["iteration"], Vec::from_iter(failed).join(", "))
        }
        "work_item.question_asked" => {
            format!("  question {}: {}", text(&details["questionId"]), text(&details["questionText"]))
        }
        "merge.resolution_rejected" => format!("  the resolution was rejected, because {}", text(&details["reason"])),
        "work_item.pull_request_opened" => format!("  opened {}", text(&details["url"])),
        "agent.fallback" => format!("  {}", fallback(details)),
        "work_item.network_refused" => {
            format!("  refused {}; to allow it, {}", text(&details["host"]), text(&details["allowWith"]))
        }
        "work_item.recovered" => format!("  recovered after a crash (attempt {})", details["recoveryAttempt"]),
        _ => return None,
    };
    Some(format!("{}  {what}", time(&envelope["emittedAt"]).split(' ').next_back()?))
}
