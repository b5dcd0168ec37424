//! Renders a large stored message for one session. Workers wait for the session's lock, so this
//! happens on a thread of its own, and the session's deliveries wait for it.

use std::{
    sync::{Arc, OnceLock},
    task::Wake,
};

use bytes::Bytes;
use pith_filter::Format;
use pith_model::Reading;
use pith_plugin::{Dropped, Purpose};

use super::{shared::Shared, state::Rendering};
use crate::{message::Entry, routes::on_own_thread, rules::render};

/// How many times a message's size is reserved for its rendering. A byte in JSON takes up to four.
const GROWTH: usize = 4;

impl Shared {
    /// The message in this format. `None` until it is ready; the session is woken then.
    #[cold]
    pub(super) fn render_large(
        self: &Arc<Self>,
        entry: &Arc<Entry>,
        (index, format): (u32, Format),
        last: &mut Option<Arc<Rendering>>,
    ) -> Option<Result<Bytes, Dropped>> {
        if let Some(last) = last
            && last.entry.as_ptr() == Arc::as_ptr(entry)
            && (last.index, last.format) == (index, format)
        {
            return last.outcome.get().cloned();
        }
        let wanted = Arc::downgrade(last.insert(Arc::new(Rendering {
            entry: Arc::downgrade(entry),
            index,
            format,
            outcome: OnceLock::new(),
        })));
        let (session, expected) = (self.clone(), GROWTH * entry.size_of(index));
        self.parts.runtime.spawn(async move {
            let mut memory = (session.parts.budget.reserve(Purpose::Messages, expected)).await;
            let render = || {
                let (wanted, rules) = (wanted.upgrade()?, session.parts.routes.rules());
                let (entry, mut bytes) = (wanted.entry.upgrade()?, Vec::new());
                let (message, reading) = (entry.message(index)?, &mut Reading::default());
                let outcome =
                    render::stored(format, &rules, &message, reading, &mut bytes).map(drop);
                bytes.shrink_to_fit();
                memory.resize(bytes.len());
                wanted
                    .outcome
                    .set(outcome.map(|()| memory.attach(bytes)))
                    .ok()
            };
            on_own_thread(render).await;
            session.wake();
        });
        None
    }
}
