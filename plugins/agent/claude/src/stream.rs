//! The parts of the CLI's output that we read. Fields come and go between versions, so all are optional.

use serde::Deserialize;
use serde_json::Value;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Line {
    #[serde(rename = "type")]
    pub kind: String,
    pub subtype: String,
    pub session_id: Option<String>,
    message: Value,
    error: Value,
    pub attempt: u32,
    pub rate_limit_info: Option<RateLimit>,

    pub is_error: bool,
    pub result: Option<String>,
    pub errors: Vec<String>,
    pub api_error_status: Option<u16>,
    pub startup_failure_reason: Option<String>,
    pub usage: Option<Usage>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RateLimit {
    pub status: String,
    pub resets_at: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub input_tokens: u64,
    pub cache_creation_input_tokens: u64,
    pub cache_read_input_tokens: u64,
    pub output_tokens: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Block {
    #[serde(rename = "type")]
    pub kind: String,
    pub text: String,
    pub name: String,
    input: Value,
    content: Value,
    pub is_error: bool,
}

impl Line {
    pub fn error_name(&self) -> Option<&str> {
        self.error.as_str()
    }

    pub fn blocks(&self) -> impl Iterator<Item = Block> {
        self.message["content"].as_array().into_iter().flatten().filter_map(|block| Block::deserialize(block).ok())
    }
}

impl Block {
    /// The argument that says most about a tool call.
    pub fn main_input(&self) -> String {
        let telling = ["command", "file_path", "pattern", "url"].iter().find_map(|key| self.input[key].as_str());
        telling.map_or_else(|| self.input.to_string(), Into::into)
    }

    pub fn output(&self) -> String {
        match &self.content {
            Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect::<Vec<_>>().join("\n"),
            other => other.as_str().unwrap_or_default().into(),
        }
    }
}
