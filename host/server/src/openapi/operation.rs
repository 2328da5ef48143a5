//! What each extractor and each kind of reply adds to the description of its operation.

use std::marker::PhantomData;

use axum::{
    Extension, Json,
    extract::State,
    http::HeaderMap,
    response::{IntoResponse, Response},
};
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};

pub struct Operation<'a> {
    pub(super) json: Value,
    pub(super) requests: &'a mut SchemaGenerator,
    pub(super) replies: &'a mut SchemaGenerator,
}

pub trait Describe {
    fn describe(_: &mut Operation) {}
}

impl Operation<'_> {
    pub fn parameter(&mut self, parameter: Value) {
        self.json["parameters"].as_array_mut().into_iter().for_each(|all| all.push(parameter.clone()));
    }

    pub fn path_pattern(&mut self, name: &str, pattern: &str) {
        let all = self.json["parameters"].as_array_mut().into_iter().flatten();
        all.filter(|parameter| parameter["name"] == name).for_each(|found| found["schema"]["pattern"] = pattern.into());
    }

    pub fn header(&mut self, name: &str, description: &str) {
        self.parameter(
            json!({ "name": name, "in": "header", "description": description, "schema": { "type": "string" } }),
        );
    }

    /// Each field of `T` is an optional parameter.
    pub fn query<T: JsonSchema>(&mut self) {
        let mut fields = Value::from(T::json_schema(self.requests));
        for (name, schema) in fields["properties"].as_object_mut().into_iter().flatten() {
            let description =
                schema.as_object_mut().and_then(|schema| schema.remove("description")).unwrap_or("".into());
            // A parameter is left out, and never null.
            for alternatives in ["type", "anyOf"] {
                if let Some(Value::Array(all)) = schema.get_mut(alternatives) {
                    all.retain(|one| one != "null" && one["type"] != "null");
                }
            }
            self.parameter(json!({ "name": name, "in": "query", "description": description, "schema": schema }));
        }
    }

    pub fn body<T: JsonSchema>(&mut self) {
        let required = T::json_schema(self.requests).get("required").is_some();
        let content = json!({ "application/json": { "schema": self.requests.subschema_for::<T>() } });
        self.json["requestBody"] = json!({ "required": required, "content": content });
    }

    pub fn json_reply<T: JsonSchema>(&mut self, status: &str, description: &str) {
        let schema = self.replies.subschema_for::<T>();
        self.reply(status, description)["content"]["application/json"] = json!({ "schema": schema });
    }

    pub fn text_reply(&mut self, media_type: &str, description: &str) {
        self.reply("200", description)["content"][media_type] = json!({ "schema": { "type": "string" } });
    }

    pub fn reply_header(&mut self, name: &str, description: &str) {
        self.json["responses"]["200"]["headers"][name] =
            json!({ "description": description, "schema": { "type": "string" } });
    }

    pub fn reply(&mut self, status: &str, description: &str) -> &mut Value {
        let reply = &mut self.json["responses"][status];
        reply["description"] = description.into();
        reply
    }
}

/// A reply that its handler builds by hand, and that `D` describes.
pub struct Reply<D>(Response, PhantomData<fn() -> D>);

impl<D> Reply<D> {
    pub fn of(response: impl IntoResponse) -> Self {
        Self(response.into_response(), PhantomData)
    }
}

impl<D> IntoResponse for Reply<D> {
    fn into_response(self) -> Response {
        self.0
    }
}

impl<D: Describe> Describe for Reply<D> {
    fn describe(operation: &mut Operation) {
        D::describe(operation);
    }
}

impl<T: JsonSchema> Describe for Json<T> {
    fn describe(operation: &mut Operation) {
        operation.json_reply::<T>("200", "OK");
    }
}

impl Describe for String {
    fn describe(operation: &mut Operation) {
        operation.text_reply("text/plain", "OK");
    }
}

impl<T: Describe, E> Describe for Result<T, E> {
    fn describe(operation: &mut Operation) {
        T::describe(operation);
    }
}

impl<T> Describe for State<T> {}
impl<T> Describe for Extension<T> {}
impl Describe for HeaderMap {}

/// A handler whose arguments and result all describe themselves.
pub trait Signature<Arguments> {
    fn describe(operation: &mut Operation);
}

macro_rules! signatures {
    ($(($($argument:ident),*)),*) => {$(
        impl<F, R, $($argument: Describe),*> Signature<($($argument,)*)> for F
        where
            F: FnOnce($($argument),*) -> R,
            R: Future<Output: Describe>,
        {
            fn describe(operation: &mut Operation) {
                $($argument::describe(operation);)*
                R::Output::describe(operation);
            }
        }
    )*};
}

signatures!((), (A), (A, B), (A, B, C), (A, B, C, D), (A, B, C, D, E));
