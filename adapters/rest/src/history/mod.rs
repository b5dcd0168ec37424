//! `/v1/messages`: searches history through `pith_search`, and shows a caller only what the access
//! rules let it receive. `export` streams the same results.

pub mod export;

use std::{ops::ControlFlow, sync::Arc};

use axum::extract::State;
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use pith_access::Identity;
use pith_filter::Format;
use pith_search::{Cursor, Keywords};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use crate::{Api, Caller, Json, Message, Paging, Problem, Query, Result, Routes};

/// A page ends early once its payloads take this much.
const PAGE_BYTES: usize = 8 << 20;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Criteria {
    /// A topic filter, which may start with `$as/` or `$view/`. In a URL, write `#` as `%23`.
    #[param(default = "#", example = "rooms/+/climate")]
    topic: Option<String>,
    /// A content filter.
    #[param(example = "co2 > 1000")]
    r#where: Option<String>,
    /// The earliest time of receipt: RFC 3339, or a date or time without a zone, in UTC.
    #[param(example = "2026-01-31T08:00:00Z")]
    from: Option<String>,
    /// The time of receipt before which to stop.
    to: Option<String>,
    /// Up to 8 words or phrases, of which a message needs one. A heavier word comes first.
    #[param(example = "fire^5,smoke")]
    keywords: Option<String>,
    /// Words or phrases that a message needs all of. Add one to narrow a result.
    require: Option<String>,
    /// The `next` of the page before.
    cursor: Option<String>,
    /// The most messages: 100 on a page by default, and 1,000 at most. An export has no bound.
    #[param(minimum = 1)]
    limit: Option<u32>,
}

#[derive(Serialize, ToSchema)]
struct Finding {
    #[serde(flatten)]
    message: Message,
    /// Those of `keywords` that it has.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    keywords: Vec<String>,
}

#[derive(Serialize, ToSchema)]
struct Findings {
    messages: Vec<Finding>,
    /// The `cursor` for the next page, or null on the last. A page before that may be short.
    #[schema(required)]
    next: Option<String>,
}

pub fn routes() -> Routes {
    Routes::default().routes(routes!(find))
}

/// Search history
///
/// Oldest first or, with keywords, by rank and then oldest first.
#[utoipa::path(get, path = "/v1/messages", tag = "history", params(Criteria),
    responses((status = 200, description = "A page of matches", body = Findings)))]
async fn find(
    State(api): State<Arc<Api>>,
    caller: Caller,
    Query(criteria): Query<Criteria>,
) -> Result<Json<Findings>> {
    let limit = Paging::limit(criteria.limit)?;
    let mut reading = Reading::new(api, caller.identity.clone(), &criteria)?;
    let messages = reading.page(limit).await?;
    Ok(Json(Findings {
        messages,
        next: reading.next.map(|cursor| cursor.to_string()),
    }))
}

/// A query, and how far it has come.
struct Reading {
    api: Arc<Api>,
    who: Identity,
    query: pith_search::Query,
    format: Format,
    next: Option<Cursor>,
}

impl Reading {
    fn new(api: Arc<Api>, who: Identity, criteria: &Criteria) -> Result<Self> {
        let given = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());
        let topic = given(&criteria.topic).unwrap_or_else(|| "#".into());
        let r#where = given(&criteria.r#where);
        let (selector, filter) = api
            .context
            .rules()
            .select(&who, &topic, r#where.as_deref())?;
        if selector.needs_session() {
            let advice = "of the prefixes, history takes only $as, $where and $view";
            return Err(Problem::invalid(advice));
        }
        let [keywords, required] =
            [&criteria.keywords, &criteria.require].map(|text| given(text).unwrap_or_default());
        let keywords = Keywords::parse(&keywords, &required).map_err(Problem::invalid)?;
        let times = time("from", given(&criteria.from))?.unwrap_or(0)
            ..time("to", given(&criteria.to))?.unwrap_or(u64::MAX);
        let cursor = given(&criteria.cursor).map(|text| text.parse()).transpose();
        let cursor = cursor
            .map_err(|_| Problem::invalid("`cursor` must be the `next` of an earlier page"))?;
        let query = pith_search::Query {
            filter,
            times,
            keywords,
        };
        Ok(Self {
            api,
            who,
            query,
            format: selector.format,
            next: Some(cursor.unwrap_or_default()),
        })
    }

    async fn page(&mut self, limit: usize) -> Result<Vec<Finding>> {
        let (mut found, mut bytes) = (Vec::new(), 0);
        let Some(from) = self.next else {
            return Ok(found);
        };
        let next = self.api.search.find(&self.query, from, |stored, keywords| {
            if !stored.content.is_for(&self.who) {
                return ControlFlow::Continue(());
            }
            if found.len() == limit || bytes >= PAGE_BYTES {
                return ControlFlow::Break(());
            }
            if let Some(message) = Message::in_format(stored, self.format) {
                bytes += message.payload.get().len();
                found.push(Finding {
                    message,
                    keywords: keywords.to_vec(),
                });
            }
            ControlFlow::Continue(())
        });
        self.next = next.await.map_err(Problem::unavailable)?;
        Ok(found)
    }
}

fn time(name: &str, text: Option<String>) -> Result<Option<u64>> {
    let Some(text) = text else { return Ok(None) };
    // A zone's `+` that was not escaped in the URL arrives as a space.
    let zoned = (text.parse::<Timestamp>()).or_else(|_| text.replace(' ', "+").parse());
    let time = zoned.or_else(|_| TimeZone::UTC.to_timestamp(text.parse::<DateTime>()?));
    let advice = format!("`{name}` is {text:?}; write a time like 2026-01-31T08:00:00Z");
    let time = time.map_err(|_| Problem::invalid(advice))?;
    Ok(Some(time.as_millisecond().try_into().unwrap_or(0)))
}
