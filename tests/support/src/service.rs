use std::{
    fs,
    io::{BufRead, BufReader},
    path::PathBuf,
    process::{Child, Command, ExitStatus, Stdio},
};

use reqwest::{
    Method,
    blocking::{Client, RequestBuilder},
};
use rustix::process::{Pid, Signal, kill_process};

use super::*;

/// A running `codeybox serve`. Dropping it is a `kill -9`.
pub struct Service {
    child: Child,
    log: PathBuf,
    pub url: String,
    pub http: Client,
}

pub trait Exchange {
    /// The status and the JSON body, which is null if empty.
    fn answer(self) -> (u16, Value);
}

impl Exchange for RequestBuilder {
    #[track_caller]
    fn answer(self) -> (u16, Value) {
        let response = self.send().unwrap();
        let (status, body) = (response.status().as_u16(), response.text().unwrap());
        (status, if body.is_empty() { Value::Null } else { serde_json::from_str(&body).expect(&body) })
    }
}

impl Service {
    #[track_caller]
    pub fn start(world: &World, command: Command) -> Self {
        let mut service = Self::spawn(world, command);
        assert!(service.await_listening(), "the service did not start:\n{}", service.log());
        service
    }

    pub fn spawn(world: &World, mut command: Command) -> Self {
        let log = world.path(&format!("service-{}.log", fastrand::u64(..)));
        let child = command.stdout(Stdio::null()).stderr(fs::File::create(&log).unwrap()).spawn().unwrap();
        let http = Client::builder().no_proxy().tls_certs_only([]).timeout(PATIENCE).build().unwrap();
        Self { child, log, url: String::new(), http }
    }

    /// False if it exits first.
    pub fn await_listening(&mut self) -> bool {
        let url = eventually("the service to listen", || match self.log().split_once("listening on ") {
            Some((_, rest)) => rest.split_once('\n').map(|(url, _)| Some(url.to_owned())),
            None => self.has_exited().then_some(None),
        });
        url.map(|url| self.url = url).is_some()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    pub fn pid(&self) -> i32 {
        self.child.id().try_into().unwrap()
    }

    pub fn send_signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    #[track_caller]
    pub fn await_exit(&mut self) -> ExitStatus {
        eventually("the service to exit", || self.child.try_wait().unwrap())
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.url)).bearer_auth(API_KEY)
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        let (status, body) = self.request(Method::GET, path).answer();
        assert_eq!(status, 200, "{path}: {body}");
        body
    }

    pub fn get_text(&self, path: &str) -> String {
        self.request(Method::GET, path).send().unwrap().text().unwrap()
    }

    pub fn post(&self, path: &str, body: Value) -> (u16, Value) {
        self.request(Method::POST, path).json(&body).answer()
    }

    #[track_caller]
    pub fn add(&self, prompt: &str) -> String {
        self.add_with(prompt, json!({}))
    }

    #[track_caller]
    pub fn add_with(&self, prompt: &str, fields: Value) -> String {
        let (status, item) = self.post("/workitems", new_item(prompt, fields));
        assert_eq!(status, 201, "{item}");
        text(&item["id"]).into()
    }

    pub fn item(&self, id: &str) -> Value {
        self.get(&format!("/workitems/{id}"))
    }

    pub fn output(&self, id: &str) -> String {
        self.get_text(&format!("/workitems/{id}/log"))
    }

    pub fn diff(&self, id: &str) -> String {
        self.get_text(&format!("/workitems/{id}/diff"))
    }

    pub fn cancel(&self, id: &str) -> u16 {
        self.request(Method::DELETE, &format!("/workitems/{id}")).answer().0
    }

    #[track_caller]
    pub fn retry(&self, id: &str, from: Option<&str>) -> Value {
        let (status, reply) = self.post(&format!("/workitems/{id}/retry"), json!({ "from": from }));
        assert_eq!(status, 202, "{reply}");
        reply
    }

    /// The envelopes of an event stream, each with its `id` added.
    pub fn stream(&self, path: &str) -> impl Iterator<Item = Value> + use<> {
        let (response, mut id) = (self.request(Method::GET, path).send().unwrap(), 0);
        // Keep-alive comments would otherwise let a stuck test wait for ever.
        let began = Instant::now();
        let lines =
            BufReader::new(response).lines().map_while(Result::ok).take_while(move |_| began.elapsed() < 2 * PATIENCE);
        lines.filter_map(move |line| {
            id = line.strip_prefix("id: ").map_or(id, |number| number.parse().unwrap());
            let mut envelope: Value = serde_json::from_str(line.strip_prefix("data: ")?).unwrap();
            envelope["id"] = id.into();
            Some(envelope)
        })
    }

    pub fn events(&self, id: &str) -> impl Iterator<Item = Value> + use<> {
        self.stream(&format!("/workitems/{id}/events"))
    }

    /// Waits for an event of the item's, and returns it.
    #[track_caller]
    pub fn await_event(&self, id: &str, name: &str) -> Value {
        let found = self.events(id).find(|event| event["eventType"] == name);
        found.unwrap_or_else(|| panic!("no {name}: {}\n{}", self.item(id), self.output(id)))
    }

    /// Waits for the item to end, and returns the states that it went through.
    pub fn states(&self, id: &str) -> Vec<String> {
        let is_entry = |event: &Value| {
            let state = text(&event["workItem"]["state"]).to_lowercase();
            text(&event["eventType"]).replace('_', "") == format!("workitem.{state}")
        };
        self.events(id).filter(is_entry).map(|event| text(&event["workItem"]["state"]).into()).collect()
    }

    /// Waits for the item to end, which it must do in `state`, and returns its record.
    #[track_caller]
    pub fn ends(&self, id: &str, state: &str) -> Value {
        let is_stranded = |event: &Value| {
            event["eventType"] == "work_item.needs_operator_input" && self.item(id)["state"] == "NeedsOperatorInput"
        };
        self.events(id).find(is_stranded);
        let mut item = self.item(id);
        item["prompt"].take();
        assert_eq!(
            item["state"],
            state,
            "{item:#}\n{}\n{}",
            self.get_text(&format!("/workitems/{id}/stdout-tail")),
            self.log()
        );
        item
    }

    /// Waits for the item to need an operator, which it must for this reason, and returns its record.
    #[track_caller]
    pub fn parks(&self, id: &str, why: &str) -> Value {
        let rests = |item: &Value| item["lastError"].is_string() || item["state"] == "Done";
        let item = eventually("the item to rest", || Some(self.item(id)).filter(rests));
        assert_eq!(item["state"], "NeedsOperatorInput", "{item:#}\n{}", self.output(id));
        assert_contains(text(&item["lastError"]), why);
        item
    }

    /// Waits for the item to park because its agent is out of service, and returns why.
    #[track_caller]
    pub fn lacks_credential(&self, id: &str) -> String {
        self.await_event(id, "work_item.waiting_for_agent_resume");
        let item = self.item(id);
        assert_eq!(item["failureKind"], "auth_required", "{item:#}");
        text(&item["lastError"]).into()
    }

    /// Runs a task that must land, and returns its id.
    #[track_caller]
    pub fn lands(&self, prompt: &str) -> String {
        let id = self.add(prompt);
        self.ends(&id, "Done");
        id
    }

    /// Waits for the item to fail, and returns why.
    #[track_caller]
    pub fn fails(&self, id: &str, kind: &str) -> String {
        let item = self.ends(id, "Failed");
        assert_eq!(item["failureKind"], kind, "{item:#}");
        text(&item["lastError"]).into()
    }

    #[track_caller]
    pub fn await_output(&self, id: &str, part: &str) {
        eventually(&format!("{part:?} in the item's output"), || {
            let (ended, output) = (self.item(id), self.output(id));
            let gave_up = matches!(text(&ended["state"]), "Failed" | "Done" | "AuditFailed") && !output.contains(part);
            assert!(!gave_up, "no {part:?}: {ended:#}\n{output}");
            output.contains(part).then_some(())
        });
    }

    #[track_caller]
    pub fn await_waiting_for(&self, id: &str, part: &str) {
        let waits = || self.item(id)["waitingFor"].as_str().is_some_and(|what| what.contains(part));
        eventually(&format!("the item to wait for {part:?}"), || waits().then_some(()));
    }

    /// Queues a task that makes an edit and then holds its worker until [`World::signal`], and waits until it does.
    #[track_caller]
    pub fn hold(&self, signal: &str, fields: Value) -> String {
        let id = self.add_with(&format!("do: touch held-$CODEYBOX_WORK_ITEM_ID; await {signal}"), fields);
        self.await_output(&id, "awaiting");
        id
    }

    /// Queues a task that adds its name to the file `order`.
    #[track_caller]
    pub fn add_named(&self, name: &str, fields: Value) -> String {
        self.add_with(&format!("do: echo {name} >>order"), fields)
    }

    #[track_caller]
    pub fn all_land(&self, ids: &[impl AsRef<str>]) {
        ids.iter().for_each(|id| drop(self.ends(id.as_ref(), "Done")));
    }

    /// The events of this name, from the first that was ever logged.
    pub fn all_events(&self, names: &str) -> impl Iterator<Item = Value> + use<> {
        self.stream(&format!("/workitems/events?lastEventId=0&eventType={names}"))
    }

    #[track_caller]
    pub fn await_log(&self, part: &str) {
        eventually(&format!("{part:?} in the service's log"), || self.log().contains(part).then_some(()));
    }

    /// Saves the world's config, and waits until the service has taken it.
    #[track_caller]
    pub fn reload(&self, world: &World) {
        self.after(|| world.save_config());
    }

    /// `codeybox`, pointed at this service.
    pub fn cli(&self, world: &World, arguments: &[&str]) -> Command {
        let mut command = world.codeybox(arguments);
        command.env("CODEYBOX_CLI_API_URL", &self.url);
        command
    }
}

pub fn new_item(prompt: &str, mut fields: Value) -> Value {
    for (key, value) in [("projectId", "app"), ("title", "A task"), ("prompt", prompt)] {
        fields.as_object_mut().unwrap().entry(key).or_insert(value.into());
    }
    fields
}

impl Drop for Service {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
