//! Subscription logins, with the real CLIs. The file is only read, and its refresh token stays on the host.

use codeybox_test_support::*;

const REFRESH_TOKEN: &str = "dummy-refresh-token-that-never-leaves-the-host";
const IN_AN_HOUR: i64 = 3_600_000;

fn claude_login(token: &str, milliseconds_left: i64) -> String {
    let expires_at = chrono::Utc::now().timestamp_millis() + milliseconds_left;
    json!({ "claudeAiOauth": { "accessToken": token, "refreshToken": REFRESH_TOKEN, "expiresAt": expires_at } })
        .to_string()
}

fn claude_on_a_login() -> (World, Server) {
    let mut world = World::new();
    let model = world.use_claude("UNUSED");
    world.config["Agents"]["claude"]["CredentialFilePath"] = "~/.claude/.credentials.json".into();
    world.config["PipelineTuning"]["LoginRecheckInterval"] = "100ms".into();
    (world, model)
}

#[test]
fn parallel_turns_on_a_login_leave_it_as_it_was_and_see_none_of_it() {
    let later = chrono::Utc::now().timestamp_millis() + IN_AN_HOUR;
    for (agent, model_id, login) in [
        ("claude", None, format!("\u{feff}{}\r\n", claude_login(MODEL_KEY, IN_AN_HOUR))),
        ("codex", None, json!({ "OPENAI_API_KEY": null, "tokens": { "access_token": MODEL_KEY, "refresh_token": REFRESH_TOKEN, "account_id": "a1" } }).to_string()),
        ("gemini", Some("gemini-2.5-pro"), json!({ "access_token": MODEL_KEY, "refresh_token": REFRESH_TOKEN, "expiry_date": later }).to_string()),
        ("opencode", Some("openai/gpt-5.4"), json!({ "openai": { "access": MODEL_KEY, "refresh": REFRESH_TOKEN, "expires": later } }).to_string()),
    ] {
        let mut world = World::new();
        let model = world.model("model", MODEL_KEY);
        world.workers(2);
        world.write("login.json", &login);
        world.config["Agents"][agent] = json!({ "BaseUrl": model.url, "Model": model_id });
        let member = json!({ "Agent": agent, "InstanceId": "mine", "CredentialFilePath": "login.json", "QualityScore": 1 });
        world.config["AgentClasses"] = json!([{ "Id": "subscriptions", "Members": [member] }]);
        let service = world.serve();
        let task = "RUN<<{ cat /proc/[0-9]*/environ; grep -rah dummy- $HOME; } | base64 >$CODEYBOX_WORK_ITEM_ID>>";
        let ids = [(); 2].map(|()| service.add_with(task, json!({ "agentClassId": "subscriptions" })));
        service.all_land(&ids);
        let seen = world.sh(&format!("git -C upstream.git show main:{} | base64 -d", ids[0]));
        assert!(seen.contains("codeybox-stand-in-") && !seen.contains(MODEL_KEY) && !seen.contains(REFRESH_TOKEN), "{agent}");
        assert_eq!((world.read("login.json"), &service.item(&ids[0])["agentInstanceId"]), (login, &json!("mine")));
        assert_eq!(service.post("/workitems", new_item(REFRESH_TOKEN, json!({}))).0, 400);
    }
}

#[test]
fn a_login_is_read_only_if_the_config_names_it_and_items_wait_while_it_is_expired() {
    let (mut world, _model) = claude_on_a_login();
    world.write("home/.claude/.credentials.json", claude_login(MODEL_KEY, IN_AN_HOUR));
    let named = world.config["Agents"]["claude"]["CredentialFilePath"].take();
    let service = world.serve();
    let id = service.add("RUN<<touch file>>");
    assert_contains(service.lacks_credential(&id), "there is no credential");

    world.write("home/.claude/.credentials.json", claude_login(MODEL_KEY, -1));
    world.config["Agents"]["claude"]["CredentialFilePath"] = named;
    service.reload(&world);
    service.await_waiting_for(&id, ".credentials.json expired at");
    world.write("home/.claude/.credentials.json", claude_login("dummy-token-that-was-revoked", IN_AN_HOUR));
    service.await_waiting_for(&id, ".credentials.json was refused");
    world.write("home/.claude/.credentials.json", claude_login(MODEL_KEY, IN_AN_HOUR));
    service.ends(&id, "Done");
}

#[test]
fn the_users_own_command_renews_a_login_once_however_many_turns_need_it() {
    for stale in [claude_login("dummy-expired-token", -1), claude_login("dummy-token-that-was-revoked", IN_AN_HOUR)] {
        let (mut world, _model) = claude_on_a_login();
        world.workers(3);
        world.write("home/.claude/.credentials.json", stale);
        world.write("home/renewed", claude_login(MODEL_KEY, IN_AN_HOUR));
        world.config["Agents"]["claude"]["LoginRefreshArgv"] =
            json!(["sh", "-c", "cd; echo once >>renewals; mv renewed .claude/.credentials.json"]);
        let service = world.serve();
        service.all_land(&[(); 3].map(|()| service.add("RUN<<touch $CODEYBOX_WORK_ITEM_ID>>")));
        assert_eq!(world.read("home/renewals"), "once\n");
    }
}

#[test]
fn a_login_can_be_in_a_variable() {
    let mut world = World::new();
    let _model = world.use_claude("UNUSED");
    world.env.insert("CODEYBOX_CLAUDE_OAUTH_JSON", claude_login(MODEL_KEY, IN_AN_HOUR));
    world.serve().lands("RUN<<touch file>>");
}

#[test]
fn a_renewal_that_failed_is_tried_again_and_the_new_tokens_are_secrets_too() {
    let (mut world, _model) = claude_on_a_login();
    world.write("home/.claude/.credentials.json", claude_login("dummy-expired-token", -1));
    world.config["Agents"]["claude"]["LoginRefreshArgv"] =
        json!(["sh", "-c", "cd; mv renewed .claude/.credentials.json"]);
    let service = world.serve();
    let id = service.add("RUN<<touch file>>");
    assert_contains(service.lacks_credential(&id), "LoginRefreshArgv ended with");
    world.write("home/renewed", claude_login(MODEL_KEY, IN_AN_HOUR).replace(REFRESH_TOKEN, "dummy-rotated-token"));
    service.ends(&id, "Done");
    world.workers(2);
    service.reload(&world);
    for secret in [MODEL_KEY, "dummy-rotated-token", REFRESH_TOKEN] {
        assert_eq!(service.post("/workitems", new_item(secret, json!({}))).0, 400);
    }
}

#[test]
fn a_token_is_never_sent_to_an_api_by_guess() {
    let mut world = World::new();
    let _model = world.add_agent("opencode");
    world.env.insert("SOME_KEY", "dummy-key-of-no-known-shape".into());
    world.config["Agents"]["opencode"]["TokenEnvironmentVariable"] = "SOME_KEY".into();
    world.config["Agents"]["opencode"]["Model"].take();
    let service = world.serve();
    let id = service.add_with("RUN<<touch file>>", json!({ "agent": "opencode" }));
    assert_contains(service.lacks_credential(&id), "could be for several APIs");
}
