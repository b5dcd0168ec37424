//! `/v1/users`: lists the users for an administrator, without their passwords.

use std::sync::Arc;

use axum::extract::State;
use pith_rest::{Admin, Api, Json, Page, Paging, Query, Result, Routes};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

#[derive(Serialize, ToSchema)]
struct User {
    name: String,
    admin: bool,
    /// From 1, the lowest, to 4.
    tier: u8,
    /// Without one, it logs in by certificate alone.
    has_password: bool,
    /// The node, or the range of nodes, that it speaks for.
    #[schema(required, example = "100-199")]
    nodes: Option<String>,
}

pub fn routes() -> Routes {
    Routes::default().routes(routes!(list_users))
}

/// List the users
#[utoipa::path(get, path = "/v1/users", tag = "administration", params(Paging),
    responses((status = 200, description = "By name", body = Page<User>)))]
async fn list_users(
    State(api): State<Arc<Api>>,
    _: Admin,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<User>>> {
    let policy = api.context.policy();
    let users = policy.list_users().into_iter().map(|listed| {
        let user = User {
            name: listed.name.to_owned(),
            admin: listed.is_admin,
            tier: listed.tier,
            has_password: listed.has_password,
            nodes: listed.nodes,
        };
        (listed.name.to_owned(), user)
    });
    paging.page(users).map(Json)
}
