//! The dashboard's login. The cookie is a signed name and expiry, so it holds no key, outlasts a restart, and ends when
//! its key is changed or removed.

use axum::{
    Extension, Json,
    extract::State,
    http::{HeaderMap, StatusCode, header},
};
use chrono::Utc;
use cookie::{Cookie, SameSite, time::Duration};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Caller;
use crate::{
    App,
    error::{ApiError, Result},
    input::Body,
    openapi::Reply,
};

const LIFETIME: Duration = Duration::days(14);

#[derive(Deserialize, JsonSchema)]
pub struct Login {
    key: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Session {
    /// The key's name, or `api` for the service's own. It is null after logging out.
    name: Option<String>,
    version: &'static str,
}

impl Session {
    fn of(caller: Option<Caller>) -> Json<Self> {
        Json(Self { name: caller.map(|caller| caller.name), version: env!("CARGO_PKG_VERSION") })
    }
}

/// Browsers share cookies between the ports of a host, so each service needs a name of its own.
fn cookie_name(app: &App) -> String {
    format!("codeybox_{}", &app.api_key.sign(b"cookie name")["sha256=".len()..][..8])
}

fn claim(caller: &Caller, expires: i64) -> String {
    format!("session {} {} {expires}", caller.name, caller.sha256)
}

pub(super) fn caller(app: &App, headers: &HeaderMap) -> Option<Caller> {
    let cookies = headers.get_all(header::COOKIE).iter().map(|value| String::from_utf8_lossy(value.as_bytes()));
    let name = cookie_name(app);
    cookies.flat_map(Cookie::split_parse).flatten().filter(|cookie| cookie.name() == name).find_map(|cookie| {
        let [name, expires, signature] = Vec::from_iter(cookie.value().split('.')).try_into().ok()?;
        let expires = expires.parse().ok().filter(|at| *at > Utc::now().timestamp())?;
        let caller = app.callers().into_iter().find(|caller| caller.name == name)?;
        app.api_key.has_signed(claim(&caller, expires).as_bytes(), signature).then_some(caller)
    })
}

/// With no path, the cookie is for the directory in which the browser sees this route, behind a proxy too.
fn answer(app: &App, headers: &HeaderMap, caller: Option<Caller>) -> Reply<Json<Session>> {
    let expires = Utc::now().timestamp() + LIFETIME.whole_seconds();
    let value =
        |caller: &Caller| format!("{}.{expires}.{}", caller.name, app.api_key.sign(claim(caller, expires).as_bytes()));
    let is_https = headers.get(header::ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
    let cookie = Cookie::build((cookie_name(app), caller.as_ref().map(value).unwrap_or_default()))
        .http_only(true)
        .same_site(SameSite::Strict)
        .secure(is_https)
        .max_age(if caller.is_some() { LIFETIME } else { Duration::ZERO });
    Reply::of(([(header::SET_COOKIE, cookie.to_string())], Session::of(caller)))
}

pub async fn log_in(
    State(app): State<App>,
    headers: HeaderMap,
    Body(login): Body<Login>,
) -> Result<Reply<Json<Session>>> {
    let caller = app
        .holder_of(&login.key)
        .ok_or(ApiError::new(StatusCode::UNAUTHORIZED, "that is not a key of this service"))?;
    Ok(answer(&app, &headers, Some(caller)))
}

pub async fn log_out(State(app): State<App>, headers: HeaderMap) -> Reply<Json<Session>> {
    answer(&app, &headers, None)
}

pub async fn show(Extension(caller): Extension<Caller>) -> Json<Session> {
    Session::of(Some(caller))
}
