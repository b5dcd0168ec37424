//! The routes for subscribers' feedback on a publication. Each user has one rating for it, and can
//! replace that.

use std::sync::Arc;

use axum::extract::State;
use pith_clock::wall_ms;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::record::Rating;
use crate::{
    Api, Caller, Json, Page, Paging, Path, Problem, Query, Result, Routes, Time, page::within,
    table::owned,
};

const COMMENT_CHARS: usize = 2000;
/// As in the access rules. No user can have this name.
const ANONYMOUS: &str = "@anonymous";

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewFeedback {
    /// 5 is best.
    #[schema(minimum = 1, maximum = 5)]
    rating: u32,
    #[serde(default)]
    #[schema(max_length = 2000)]
    comment: String,
}

#[derive(Serialize, ToSchema)]
struct Feedback {
    user: String,
    rating: u32,
    comment: String,
    /// The version that was current when it was given.
    version: u16,
    given: Time,
}

#[derive(Serialize, ToSchema)]
pub struct Ratings {
    count: u32,
    #[schema(required)]
    mean: Option<f64>,
}

impl Rating {
    fn show(&self, user: &str) -> Feedback {
        Feedback {
            user: user.to_owned(),
            rating: self.rating,
            comment: self.comment.clone(),
            version: self.version,
            given: Time(self.given_ms),
        }
    }
}

pub fn routes() -> Routes {
    Routes::default().routes(routes!(give_feedback, list_feedback))
}

pub fn ratings(api: &Api, id: &str) -> Ratings {
    let (count, sum) = api.publications.feedback.of(id, "", |all| {
        all.fold((0, 0), |(count, sum), (_, it)| (count + 1, sum + it.rating))
    });
    let mean = (count > 0).then(|| f64::from(sum) / f64::from(count));
    Ratings { count, mean }
}

/// Give feedback on another's publication
#[utoipa::path(put, path = "/v1/publications/{id}/feedback", tag = "publishing", params(("id" = String, Path)),
    responses((status = 200, description = "It replaces what you said before", body = Feedback)))]
async fn give_feedback(
    State(api): State<Arc<Api>>,
    caller: Caller,
    Path(id): Path<String>,
    Json(NewFeedback { rating, comment }): Json<NewFeedback>,
) -> Result<Json<Feedback>> {
    if comment.chars().count() > COMMENT_CHARS {
        return Err(Problem::invalid(format!(
            "`comment` takes up to {COMMENT_CHARS} characters"
        )));
    }
    let publication = api.publications.find(&caller.identity, &id)?;
    let user = caller.identity.user.as_deref().unwrap_or(ANONYMOUS);
    if user == publication.owner {
        return Err(Problem::forbidden("feedback is for others' publications"));
    }
    let record = Rating {
        rating: within("rating", rating, 1..=5)?,
        comment,
        version: publication.version,
        given_ms: wall_ms(),
    };
    let (shown, key) = (record.show(user), owned(&id, user));
    let table = &api.publications.feedback;
    table.check_room()?;
    let _guard = api.publications.locks.lock(&[&key]).await?;
    table
        .write(&key, table.get(&key).as_ref(), Some(record))
        .await?;
    Ok(Json(shown))
}

/// List the feedback on your publication
#[utoipa::path(get, path = "/v1/publications/{id}/feedback", tag = "publishing",
    params(("id" = String, Path), Paging),
    responses((status = 200, description = "In order of name", body = Page<Feedback>)))]
async fn list_feedback(
    State(api): State<Arc<Api>>,
    caller: Caller,
    Path(id): Path<String>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Feedback>>> {
    api.publications.find_own(&caller.identity, &id)?;
    let table = &api.publications.feedback;
    table
        .page(&id, &paging, |user, it| Some(it.show(user)))
        .map(Json)
}
