//! Keeping other sites' pages out, and what agents wrote from becoming a page.

use axum::{
    extract::{Request, State},
    http::{HeaderValue, StatusCode, header},
    middleware::Next,
    response::Response,
};
use codeybox_model::settings::Settings;

use url::{Host, Url};

use crate::{
    App,
    error::{ApiError, Result},
};

/// The dashboard needs its own scripts, styles and API, and nothing else. With trusted types, no text can become markup.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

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
    let protections = [
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(protections.map(|(name, value)| (name, HeaderValue::from_static(value))));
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
