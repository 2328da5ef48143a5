//! Extractors whose refusals are [`ApiError`]s. A field or parameter that we lack is refused by name.

use axum::{
    body::Bytes,
    extract::{self, FromRequest, FromRequestParts, Path, Request},
    http::{StatusCode, request::Parts},
};
use codeybox_model::{ItemId, settings::lenient};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::error::{ApiError, Result};

/// A JSON body. An empty one counts as `{}`.
pub struct Body<T>(pub T);

pub struct Query<T>(pub T);

/// The `{id}` of a route.
pub struct Id(pub ItemId);

pub async fn bytes(request: Request) -> Result<Bytes> {
    Bytes::from_request(request, &()).await.map_err(|rejection| match rejection.status() {
        status @ StatusCode::PAYLOAD_TOO_LARGE => ApiError::new(status, "the body is larger than 8 MiB"),
        status => ApiError::new(status, rejection.body_text()),
    })
}

impl<S: Sync, T: DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        let bytes = bytes(request).await?;
        let text = str::from_utf8(&bytes).map_err(|_| ApiError::bad_request("the body is not UTF-8"))?;
        let value = match text.trim_start_matches('\u{feff}').trim() {
            "" => Map::new().into(),
            json => serde_json::from_str(json)
                .map_err(|error| ApiError::bad_request(format!("the body is not JSON: {error}")))?,
        };
        lenient::read(&value, "body").map(Self).map_err(ApiError::bad_request)
    }
}

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let pairs = extract::Query::<Vec<(String, String)>>::try_from_uri(&parts.uri);
        let mut parameters = Map::new();
        for (name, value) in pairs.map_err(|rejection| ApiError::bad_request(rejection.body_text()))?.0 {
            if parameters.contains_key(&name) {
                return Err(ApiError::bad_request(format!(
                    "query: {name:?} is given twice; separate values with commas"
                )));
            }
            parameters.insert(name, if value.is_empty() { Value::Null } else { value.into() });
        }
        lenient::read(&parameters.into(), "query").map(Self).map_err(ApiError::bad_request)
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Id {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let id = Path::<String>::from_request_parts(parts, state).await.ok().and_then(|text| text.parse().ok());
        id.map(Self).ok_or_else(|| ApiError::bad_request("invalid id").hint("a work item's id is 32 hex digits"))
    }
}
