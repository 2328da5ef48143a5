//! Who may call: holders of the key, and no web page of another site.

use axum::{
    extract::{Request, State},
    http::{HeaderValue, StatusCode, header},
    middleware::Next,
    response::Response,
};
use codeybox_model::settings::Settings;
use subtle::ConstantTimeEq;
use url::{Host, Url};

use crate::{
    App,
    error::{ApiError, Result},
};

pub async fn require_key(State(app): State<App>, request: Request, next: Next) -> Result<Response> {
    let value = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let shown = value.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("Bearer")).map_or("", |(_, key)| key.trim());
    if !bool::from(shown.as_bytes().ct_eq(app.api_key.expose().as_bytes())) {
        let hint = "send `Authorization: Bearer KEY`, with CODEYBOX_API_KEY or the file api-key in the state directory";
        return Err(ApiError::new(StatusCode::UNAUTHORIZED, "unauthorized").hint(hint));
    }
    Ok(next.run(request).await)
}

/// A foreign `Origin` is another site's page. A foreign `Host` is one whose name was pointed at us.
pub async fn refuse_foreign_pages(State(app): State<App>, request: Request, next: Next) -> Result<Response> {
    let headers = request.headers();
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let machine = rustix::system::uname().nodename().to_string_lossy().to_ascii_lowercase();
    if let Err(header) = check(&app.engine.config().settings, &machine, text(header::HOST), text(header::ORIGIN)) {
        let refusal = ApiError::new(StatusCode::FORBIDDEN, format!("the request's {header} is not this service's"));
        return Err(refusal.hint("to reach the service under another name, set PublicUrl"));
    }
    let mut response = next.run(request).await;
    // Replies hold what agents wrote, which no browser may take for a page.
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    Ok(response)
}

/// An error names the header at fault.
fn check(settings: &Settings, machine: &str, host: Option<&str>, origin: Option<&str>) -> Result<(), &'static str> {
    let asked = host.map(|host| Url::parse(&format!("http://{host}")).map_err(|_| "Host")).transpose()?;
    if let Some(Host::Domain(name)) = asked.as_ref().and_then(Url::host) {
        let configured = settings.listen_urls().into_iter().flatten().chain(settings.public_url.clone());
        if name != "localhost" && name != machine && !configured.into_iter().any(|url| url.host_str() == Some(name)) {
            return Err("Host");
        }
    }
    let mut ours = asked.iter().chain(&settings.public_url).map(|url| url.origin().ascii_serialization());
    if origin.is_some_and(|origin| !ours.any(|ours| ours == origin)) { Err("Origin") } else { Ok(()) }
}
