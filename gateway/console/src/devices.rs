//! `/v1/devices`: the devices that are registered, or that any gateway has heard since its start.

use std::{collections::BTreeMap, sync::Arc};

use axum::extract::State;
use pith_model::NodeId;
use pith_plugin::Context;
use pith_rest::{Admin, Api, Json, Page, Paging, Query, Result, Routes, peers};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use crate::everywhere::{Part, Span};

const SUBJECT: &str = "devices";

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Wanted {
    /// A part of the name, of the id or of the node, as in `2:7`, in any letter case.
    search: Option<String>,
    /// The `next` of the page before.
    cursor: Option<String>,
    #[param(minimum = 1, maximum = 1000, default = 100)]
    limit: Option<u32>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
struct Device {
    node: u16,
    /// Left out for the default network, 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    network: Option<u16>,
    #[schema(required)]
    name: Option<String>,
    /// The DevEUI or IMEI by which a back end knows it.
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    /// The message set of its bare payloads, if it has one of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    set: Option<String>,
    /// Null for a node that is not registered.
    #[schema(required)]
    registration: Option<Standing>,
    #[serde(flatten)]
    activity: Activity,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Standing {
    Named,
    Keyed,
    Revoked,
}

/// As on `$SYS/pith/nodes/NODE`.
#[derive(Default, Serialize, Deserialize, ToSchema)]
struct Activity {
    online: bool,
    /// Null if it has not been heard since the start.
    #[schema(required, format = DateTime)]
    last_seen: Option<String>,
    frames: u64,
    gaps: u64,
    duplicates: u64,
    rejects: u64,
}

impl Activity {
    /// Adds what another gateway has heard of the same device.
    fn add(&mut self, other: Self) {
        self.online |= other.online;
        self.last_seen = self.last_seen.take().max(other.last_seen);
        self.frames += other.frames;
        self.gaps += other.gaps;
        self.duplicates += other.duplicates;
        self.rejects += other.rejects;
    }
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct Fleet {
    /// Since the start. In a cluster, a device counts at each gateway that has heard it.
    heard: u32,
    online: u32,
}

impl Fleet {
    pub fn add(&mut self, other: &Self) {
        self.heard += other.heard;
        self.online += other.online;
    }
}

pub fn answer(api: &Arc<Api>) {
    let answer = |api: Arc<Api>, (span, search): (Span, String)| async move {
        own_part(&api, &span, &search).fitted(&api)
    };
    peers::answer(&api.context, api, SUBJECT, answer);
}

pub fn routes() -> Routes {
    Routes::default().routes(routes!(list_devices))
}

pub fn count(context: &Context) -> Fleet {
    let states = context.log().node_states();
    Fleet {
        heard: states.len() as u32,
        online: states.iter().filter(|(_, state)| state.online).count() as u32,
    }
}

/// List the devices
#[utoipa::path(get, path = "/v1/devices", tag = "administration", params(Wanted),
    responses((status = 200, description = "By network and node", body = Page<Device>)))]
async fn list_devices(
    State(api): State<Arc<Api>>,
    _: Admin,
    Query(wanted): Query<Wanted>,
) -> Result<Json<Page<Device>>> {
    let (cursor, limit) = (wanted.cursor, wanted.limit);
    let span = Span::of(&Paging { cursor, limit })?;
    let search = wanted.search.unwrap_or_default().trim().to_lowercase();
    let own = own_part(&api, &span, &search);
    let combine = |one: &mut Device, other: Device| one.activity.add(other.activity);
    let question = (SUBJECT, &(&span, &search));
    Ok(Json(span.page(&api, question, own, combine).await))
}

fn own_part(api: &Api, span: &Span, search: &str) -> Part<Device> {
    let mut devices = BTreeMap::<NodeId, Device>::new();
    for (node, state) in api.context.log().node_states() {
        let mut time = Vec::new();
        state.write_last_seen(&mut time);
        devices.entry(node).or_default().activity = Activity {
            online: state.online,
            last_seen: serde_json::from_slice(&time).ok(),
            frames: state.frames,
            gaps: state.gaps,
            duplicates: state.duplicates,
            rejects: state.rejects,
        };
    }
    for listed in api.context.policy().list_devices() {
        let device = devices.entry(listed.node).or_default();
        device.name = listed.name.map(String::from);
        device.id = listed.id.map(ToString::to_string);
        device.set = listed.set.map(String::from);
        device.registration = Some(match (listed.is_revoked, listed.has_key) {
            (true, _) => Standing::Revoked,
            (false, true) => Standing::Keyed,
            (false, false) => Standing::Named,
        });
    }
    let found = devices.into_iter().filter(|(node, device)| {
        let mut texts = device.name.iter().chain(&device.id);
        node.to_string().contains(search) || texts.any(|it| it.to_lowercase().contains(search))
    });
    let keyed = found.map(|(id, mut device)| {
        (device.network, device.node) = (id.other_network(), id.node);
        (format!("{:05}{:05}", id.network, id.node), device)
    });
    span.part(keyed)
}
