//! Sending a request until the service has answered it, as through a restart.

use std::time::{Duration, Instant};

use reqwest::{RequestBuilder, Response, StatusCode};

use crate::terminal;

const PAUSE: Duration = Duration::from_millis(250);
/// From the service, or a proxy before it. Each says that trying again can help.
const PASSING: [StatusCode; 3] =
    [StatusCode::BAD_GATEWAY, StatusCode::SERVICE_UNAVAILABLE, StatusCode::GATEWAY_TIMEOUT];

/// A change carries one idempotency key through all its attempts, so it is made once even if a reply is lost.
pub async fn send(request: RequestBuilder, patience: Duration) -> reqwest::Result<Response> {
    let (client, request) = request.build_split();
    let (mut request, began, mut has_told) = (request?, Instant::now(), false);
    let is_change = !request.method().is_safe();
    if is_change {
        request.headers_mut().extend(uuid::Uuid::new_v4().to_string().parse().ok().map(|key| (IDEMPOTENCY_KEY, key)));
    }
    loop {
        let again = request.try_clone().filter(|_| began.elapsed() < patience);
        let attempt = async {
            let response = client.execute(request).await?;
            if is_change { whole(response).await } else { Ok(response) }
        };
        let answer = attempt.await;
        // A long `Retry-After`, as for a full disk, is not waited out.
        let is_passing = |response: &Response| {
            let wait = response.headers().get("retry-after").and_then(|value| value.to_str().ok()?.parse().ok());
            PASSING.contains(&response.status()) && Duration::from_secs(wait.unwrap_or(0)) < patience
        };
        match again.filter(|_| answer.as_ref().map_or(true, is_passing)) {
            Some(again) => request = again,
            None => return answer,
        }
        if !std::mem::replace(&mut has_told, true) {
            terminal::remark(&format!("the service does not answer; trying again for up to {} s", patience.as_secs()));
        }
        tokio::time::sleep(PAUSE).await;
    }
}

const IDEMPOTENCY_KEY: http::HeaderName = http::HeaderName::from_static("idempotency-key");

/// A reply that is cut short is no reply.
async fn whole(response: Response) -> reqwest::Result<Response> {
    let mut copy = http::Response::new(Vec::new());
    (*copy.status_mut(), *copy.headers_mut()) = (response.status(), response.headers().clone());
    *copy.body_mut() = response.bytes().await?.into();
    Ok(copy.into())
}
