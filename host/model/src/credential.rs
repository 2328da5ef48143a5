//! The kinds of credential that an agent plugin declares, and finding one in a variable's value or a login file.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use crate::{Time, secrets::Secret};

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Credential {
    /// What the plugin knows it by.
    pub name: String,
    /// The service's variables that may hold it.
    #[serde(default)]
    pub from: Vec<String>,
    pub login: Option<Login>,
    /// How values of this kind begin. It tells the kind of a token in a variable of the operator's own naming.
    pub begins_with: Option<String>,
    /// If there are any, every value of this kind begins with one of them.
    #[serde(default)]
    pub shapes: Vec<String>,
    /// It is only for the models whose names begin so.
    pub model_prefix: Option<String>,
    /// The variable in which the program gets a stand-in, and the request header in which it sends that.
    pub variable: String,
    pub header: String,
    /// What comes before it in the header, such as "Bearer ".
    #[serde(default)]
    pub prefix: String,
    /// The API that the gateway stands in front of, and the variable through which the program learns of it.
    pub url: Url,
    pub url_variable: Option<String>,
    /// Addresses elsewhere that the program may read with it, by asking the gateway for their paths.
    #[serde(default)]
    pub side_reads: Vec<Url>,
}

/// JSON pointers into a login file.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Login {
    pub token: String,
    /// Milliseconds since the Unix epoch. With none, a token that is a JWT tells it.
    pub expires_at: Option<String>,
    /// The texts that the plugin is given. A token is never among them.
    #[serde(default)]
    pub extra: BTreeMap<String, String>,
}

pub struct Token<'a> {
    pub kind: &'a Credential,
    pub secret: Secret,
    /// The login's `extra` values.
    pub extra: Vec<(String, String)>,
    pub expires_at: Option<Time>,
}

impl Credential {
    pub fn serves(&self, model: Option<&str>) -> bool {
        self.model_prefix.as_ref().zip(model).is_none_or(|(prefix, model)| model.starts_with(prefix))
    }

    fn in_login<'a>(&'a self, file: &Value) -> Option<Token<'a>> {
        let Login { token, expires_at, extra } = self.login.as_ref()?;
        let token = file.pointer(token)?.as_str().filter(|token| !token.is_empty())?;
        let expires_at = match expires_at {
            Some(pointer) => file.pointer(pointer).and_then(Value::as_i64).and_then(Time::from_timestamp_millis),
            None => jwt_expiry(token),
        };
        let text_at =
            |(name, pointer): (&String, &String)| Some((name.clone(), file.pointer(pointer)?.as_str()?.into()));
        Some(Token {
            kind: self,
            secret: Secret::new(token),
            extra: extra.iter().filter_map(text_at).collect(),
            expires_at,
        })
    }
}

fn trimmed(text: &str) -> &str {
    text.trim_start_matches('\u{feff}').trim()
}

/// `text` is a login's JSON, or a bare token. An error completes a sentence about where it came from.
pub fn read<'a>(kinds: &[&'a Credential], text: &str) -> Result<Token<'a>, String> {
    let text = trimmed(text);
    if text.starts_with('{') {
        // The parser's own message could quote a token.
        let file =
            serde_json::from_str(text).map_err(|error| format!("is not valid JSON, at line {}", error.line()))?;
        let found = kinds.iter().find_map(|kind| kind.in_login(&file));
        let mut token = found.ok_or("holds no login that this agent can use; log in with its CLI")?;
        // A manifest could point at a token.
        let secrets = secrets_in(&Vec::from_iter(kinds.iter().copied().cloned()), text);
        token.extra.retain(|(_, value)| secrets.iter().all(|secret| secret.expose() != value));
        return Ok(token);
    }
    if text.is_empty() || text == "null" || text.contains(|c: char| c.is_whitespace() || "\"[]".contains(c)) {
        return Err("holds neither one token nor a login's JSON".into());
    }
    let kind = kind_of(kinds, text)?;
    Ok(Token { kind, secret: Secret::new(text), extra: Vec::new(), expires_at: None })
}

/// Never a guess between two APIs, which would show the token to the wrong one.
fn kind_of<'a>(kinds: &[&'a Credential], token: &str) -> Result<&'a Credential, String> {
    let fits = |kind: &&&Credential| kind.shapes.iter().chain(&kind.begins_with).any(|start| token.starts_with(start));
    if let Some(kind) = kinds.iter().find(fits).or(kinds.first().filter(|_| kinds.len() == 1)) {
        return Ok(kind);
    }
    let possible = Vec::from_iter(kinds.iter().filter(|kind| kind.shapes.is_empty() && !kind.from.is_empty()));
    let only = possible.first().filter(|first| possible.iter().all(|kind| kind.url == first.url));
    only.map(|kind| **kind)
        .ok_or("holds a token that could be for several APIs; set the agent's Model to say which".into())
}

/// A bare token, or every token of a login, the refresh token too.
pub fn secrets_in(kinds: &[Credential], text: &str) -> Vec<Secret> {
    let Ok(file @ Value::Object(_)) = serde_json::from_str(trimmed(text)) else {
        return vec![Secret::new(trimmed(text))];
    };
    let is_token = |key: &String| {
        let key = key.to_lowercase();
        ["token", "key", "secret", "password", "access", "refresh"].iter().any(|word| key.ends_with(word))
    };
    let others =
        crate::settings::flat::flatten(&file).into_iter().filter(|(path, _)| path.last().is_some_and(is_token));
    let others = others.filter_map(|(_, value)| value.as_str().map(Secret::new));
    kinds.iter().filter_map(|kind| kind.in_login(&file)).map(|token| token.secret).chain(others).collect()
}

fn jwt_expiry(token: &str) -> Option<Time> {
    let claims: Value = serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?).ok()?;
    Time::from_timestamp_secs(claims["exp"].as_i64()?)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_manifest_cannot_have_a_token_handed_to_its_plugin() {
        let extra = json!({ "account": "/id", "token": "/access", "refresh": "/refresh_token", "other": "/accessToken", "all": "" });
        let kind = json!({ "name": "a", "variable": "A", "header": "a", "url": "https://example.com",
            "login": { "token": "/access", "extra": extra } });
        let kind: Credential = serde_json::from_value(kind).unwrap();
        let token = read(
            &[&kind],
            r#"{ "id": "me", "access": "secret-1", "refresh_token": "secret-2", "accessToken": "secret-3" }"#,
        )
        .unwrap();
        assert_eq!(token.extra, [("account".into(), "me".into())]);
    }
}
