//! The dashboard: static files, which use the same API as any other client.

use axum::{Router, http::header, routing::get};

use crate::App;

macro_rules! assets {
    ($($name:literal),+ $(,)?) => {
        [$((concat!("/assets/", $name), include_str!(concat!("../../../dashboard/", $name)))),+]
    };
}

pub fn router() -> Router<App> {
    let assets = assets![
        "api.js",
        "dom.js",
        "format.js",
        "icon.svg",
        "main.js",
        "pages/agents.js",
        "pages/costs.js",
        "pages/item.js",
        "pages/item/activity.js",
        "pages/item/diff.js",
        "pages/item/review.js",
        "pages/item/timeline.js",
        "pages/login.js",
        "pages/new.js",
        "pages/plugins.js",
        "pages/queue.js",
        "pages/webhooks.js",
        "pages/workers.js",
        "style.css",
        "widgets.js",
    ];
    let page = ("/", include_str!("../../../dashboard/index.html"));
    assets.into_iter().chain([page]).fold(Router::new(), |router, (path, content)| {
        let media_type = match path.rsplit_once('.').map(|(_, extension)| extension) {
            Some("js") => "text/javascript; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("svg") => "image/svg+xml",
            _ => "text/html; charset=utf-8",
        };
        router.route(path, get(async move || ([(header::CONTENT_TYPE, media_type)], content)))
    })
}
