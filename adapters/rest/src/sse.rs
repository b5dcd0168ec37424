//! Server-Sent Events with JSON as their data, for subscriptions and for the console's live view.

use axum::response::sse::Event;
use serde::Serialize;

pub fn event(name: &str, data: &impl Serialize) -> Event {
    with_data(Event::default().event(name), data)
}

pub(crate) fn with_data(event: Event, data: &impl Serialize) -> Event {
    event.data(serde_json::to_string(data).unwrap_or_default())
}
