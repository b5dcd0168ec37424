//! `/v1/schemas`: the message types that are loaded, from which the console builds its forms and
//! plots.

use std::sync::Arc;

use axum::extract::State;
use pith_model::{Field, Kind, MessageType, Shape};
use pith_rest::{Api, Caller, Json, Page, Paging, Query, Result, Routes};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

#[derive(Serialize, ToSchema)]
struct Schema {
    id: u16,
    name: String,
    description: String,
    /// A template, such as `rooms/{node}/climate`.
    topic: String,
    retain: bool,
    fields: Vec<SchemaField>,
}

/// The keys are those of a message set. Decimals are strings, so that they keep their digits.
#[derive(Default, Serialize, ToSchema)]
struct SchemaField {
    name: String,
    r#type: &'static str,
    description: String,
    unit: String,
    optional: bool,
    since: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    scale: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    min: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max: Option<String>,
    /// An enum's names, by rising number.
    #[serde(skip_serializing_if = "Option::is_none")]
    values: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    open: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_len: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    count: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_count: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    resolution: Option<&'static str>,
}

impl From<&MessageType> for Schema {
    fn from(message: &MessageType) -> Self {
        Self {
            id: message.id,
            name: message.name.clone(),
            description: message.description.clone(),
            topic: message.topic.to_string(),
            retain: message.retain,
            fields: message.fields.iter().map(SchemaField::from).collect(),
        }
    }
}

impl From<&Field> for SchemaField {
    fn from(field: &Field) -> Self {
        let mut shown = Self {
            name: field.name.clone(),
            r#type: field.kind.name(),
            description: field.description.clone(),
            unit: field.unit.clone(),
            optional: field.optional,
            since: field.since,
            ..Self::default()
        };
        match field.shape {
            Shape::Single => {}
            Shape::Fixed(count) => shown.count = Some(count),
            Shape::Bounded(count) => shown.max_count = Some(count),
        }
        match &field.kind {
            Kind::Integer(integer) => {
                shown.scale = integer.scale.map(|scale| scale.to_string());
                shown.min = Some(integer.step().text(integer.min));
                shown.max = Some(integer.step().text(integer.max));
            }
            Kind::Float(float) => {
                shown.min = float.min.map(|min| float.text(min));
                shown.max = float.max.map(|max| float.text(max));
            }
            Kind::Enum(listed) => {
                shown.values = Some(listed.values().iter().map(|it| it.0.clone()).collect());
                shown.open = Some(listed.open);
            }
            Kind::Time(resolution) => shown.resolution = Some(resolution.name()),
            Kind::String { max_len } | Kind::Bytes { max_len } => shown.max_len = *max_len,
            Kind::Bool => {}
        }
        shown
    }
}

pub fn routes() -> Routes {
    Routes::default().routes(routes!(list_schemas))
}

/// List the message types
#[utoipa::path(get, path = "/v1/schemas", tag = "watching", params(Paging),
    responses((status = 200, description = "By id", body = Page<Schema>)))]
async fn list_schemas(
    State(api): State<Arc<Api>>,
    _: Caller,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Schema>>> {
    let catalog = api.context.catalog();
    let mut messages: Vec<_> = catalog.messages().collect();
    messages.sort_by_key(|message| message.id);
    let keyed = (messages.into_iter()).map(|it| (format!("{:05}", it.id), Schema::from(&**it)));
    paging.page(keyed).map(Json)
}
