//! All that a search finds, as one stream of JSON Lines or CSV.

use std::{borrow::Cow, collections::HashMap, io, sync::Arc};

use axum::{
    body::Body,
    extract::State,
    http::header::{CONTENT_DISPOSITION, CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use futures_util::stream;
use serde_json::value::RawValue;
use utoipa_axum::routes;

use pith_model::{NodeId, spreadsheet};

use super::{Criteria, Finding, Reading};
use crate::{Api, Caller, Message, Problem, Query, Result, Routes};

const PAGE: usize = 1000;
const COLUMNS: [&str; 5] = ["offset", "received", "topic", "node", "message"];

pub fn routes() -> Routes {
    Routes::default()
        .routes(routes!(json_lines))
        .routes(routes!(csv))
}

/// Export history as JSON Lines
#[utoipa::path(get, path = "/v1/messages.jsonl", tag = "history", params(Criteria),
    responses((status = 200, description = "A message on each line", content((String = "application/x-ndjson")))))]
async fn json_lines(
    State(api): State<Arc<Api>>,
    caller: Caller,
    Query(criteria): Query<Criteria>,
) -> Result<Response> {
    export(api, caller, &criteria, Form::JsonLines).await
}

/// Export history as CSV
///
/// The fields of the messages that the topic filter reaches have a column each; any other
/// payload is in `payload`. A `'` comes before text that a spreadsheet could run as a formula.
#[utoipa::path(get, path = "/v1/messages.csv", tag = "history", params(Criteria),
    responses((status = 200, description = "A message in each row", content((String = "text/csv")))))]
async fn csv(
    State(api): State<Arc<Api>>,
    caller: Caller,
    Query(criteria): Query<Criteria>,
) -> Result<Response> {
    export(api, caller, &criteria, Form::Csv(Vec::new())).await
}

enum Form {
    JsonLines,
    /// With the fields that have a column.
    Csv(Vec<String>),
}

struct Export {
    reading: Reading,
    form: Form,
    left: usize,
    /// Counts among the streams, since the reader sets the pace.
    caller: Caller,
}

async fn export(
    api: Arc<Api>,
    mut caller: Caller,
    criteria: &Criteria,
    mut form: Form,
) -> Result<Response> {
    let reading = Reading::new(api, caller.identity.clone(), criteria)?;
    let (mut first, media_type, name) = match &mut form {
        Form::JsonLines => (
            Vec::new(),
            "application/x-ndjson",
            "attachment; filename=messages.jsonl",
        ),
        Form::Csv(fields) => {
            *fields = reading.fields();
            let heading = |field: &String| {
                if COLUMNS.contains(&&**field) || field == "payload" {
                    format!("payload.{field}")
                } else {
                    field.clone()
                }
            };
            let header = COLUMNS
                .map(String::from)
                .into_iter()
                .chain(fields.iter().map(heading))
                .chain(["payload".into()]);
            (
                row(header).map_err(Problem::unavailable)?,
                "text/csv; charset=utf-8",
                "attachment; filename=messages.csv",
            )
        }
    };
    let left = criteria.limit.map_or(usize::MAX, |limit| limit as usize);
    if left == 0 {
        return Err(Problem::invalid("`limit` is 0; give 1 or more"));
    }
    caller.begin_stream(&reading.api)?;
    let mut export = Export {
        reading,
        form,
        left,
        caller,
    };
    // Before the status is sent. A later failure can only break the stream off.
    first.extend(export.next().await?.unwrap_or_default());
    let chunks = stream::try_unfold((Some(first), export), |(first, mut export)| async move {
        let chunk = match first {
            Some(first) => Some(first),
            None => export
                .next()
                .await
                .map_err(|problem| io::Error::other(problem.detail))?,
        };
        Ok::<_, io::Error>(chunk.map(|chunk| (chunk, (None, export))))
    });
    Ok((
        [(CONTENT_TYPE, media_type), (CONTENT_DISPOSITION, name)],
        Body::from_stream(chunks),
    )
        .into_response())
}

impl Export {
    async fn next(&mut self) -> Result<Option<Vec<u8>>> {
        if self.left == 0 || self.reading.next.is_none() {
            return Ok(None);
        }
        let found = self.reading.page(PAGE.min(self.left)).await?;
        self.caller.confirm(&self.reading.api)?;
        self.left -= found.len();
        let lines: io::Result<Vec<_>> = found.iter().map(|finding| self.line(finding)).collect();
        Ok(Some(lines.map_err(Problem::unavailable)?.concat()))
    }

    fn line(&self, finding: &Finding) -> io::Result<Vec<u8>> {
        let Form::Csv(fields) = &self.form else {
            return Ok([serde_json::to_vec(finding)?, b"\n".into()].concat());
        };
        let Message {
            topic,
            payload,
            offset,
            received,
            message,
            node,
            network,
            ..
        } = &finding.message;
        let values: Option<HashMap<Cow<'_, str>, &RawValue>> = message
            .as_ref()
            .and_then(|_| serde_json::from_str(payload.get()).ok());
        let values = values.filter(|values| {
            values
                .keys()
                .all(|name| fields.iter().any(|field| field == name))
        });
        let mut cells = vec![
            offset.to_string(),
            cell(&serde_json::value::to_raw_value(received)?),
            spreadsheet::guard(topic),
            node.map(|node| NodeId::new(network.unwrap_or(0), node).to_string())
                .unwrap_or_default(),
            message.clone().unwrap_or_default(),
        ];
        let value = |field: &String| Some(cell(values.as_ref()?.get(field.as_str())?));
        cells.extend(fields.iter().map(|field| value(field).unwrap_or_default()));
        cells.push(if values.is_none() {
            cell(payload)
        } else {
            String::new()
        });
        row(cells)
    }
}

impl Reading {
    /// Those of the messages that the topic filter reaches, unless they are too many to read.
    fn fields(&self) -> Vec<String> {
        const MOST: usize = 256;
        let (catalog, mut fields) = (self.api.context.catalog(), Vec::<String>::new());
        let reached = catalog.messages().filter(|kind| {
            pith_filter::topic::overlaps(self.query.filter.topic_filter(), &kind.topic.filter())
        });
        for field in reached.flat_map(|kind| &kind.fields) {
            if fields.len() == MOST {
                return Vec::new();
            }
            if !fields.contains(&field.name) {
                fields.push(field.name.clone());
            }
        }
        fields
    }
}

/// Numbers keep every digit, and arrays and objects stay JSON.
fn cell(json: &RawValue) -> String {
    match serde_json::from_str::<Option<String>>(json.get()) {
        Ok(text) => spreadsheet::guard(&text.unwrap_or_default()),
        Err(_) => spreadsheet::guard_json(json.get()).into_owned(),
    }
}

fn row(cells: impl IntoIterator<Item = String>) -> io::Result<Vec<u8>> {
    let mut writer = ::csv::WriterBuilder::new()
        .buffer_capacity(256)
        .from_writer(Vec::new());
    writer.write_record(cells)?;
    writer
        .into_inner()
        .map_err(::csv::IntoInnerError::into_error)
}
