//! A filter's verdict on one message, which the index has left open for want of time.

use std::sync::{Arc, OnceLock};

use crate::{Filter, Subject};

/// While a verdict of a filter with `changed` or `every` is open, the index leaves that filter's
/// later ones open too. So the caller can have the filter see its messages in order.
#[derive(Debug)]
pub struct Postponed {
    filter: Arc<Filter>,
    /// How often the filter had started again when the message came.
    restarts: u64,
    verdict: OnceLock<bool>,
}

impl Postponed {
    pub fn new(filter: Arc<Filter>) -> Self {
        Self {
            restarts: filter.paced().map_or(0, |paced| paced.postpone()),
            filter,
            verdict: OnceLock::new(),
        }
    }

    pub fn filter(&self) -> &Filter {
        &self.filter
    }

    /// Runs the filter, however long that takes. Of several callers only the first does so.
    pub fn decide(&self, subject: &Subject) -> bool {
        *self.verdict.get_or_init(|| {
            let verdict = self.filter.accepts_content(subject);
            if let Some(paced) = self.filter.paced() {
                // Whoever has subscribed since does not get this message, and needs a first value.
                if paced.restarts() != self.restarts {
                    paced.forget_topic(subject.topic());
                }
                paced.settle();
            }
            verdict
        })
    }
}

impl Drop for Postponed {
    fn drop(&mut self) {
        if let (None, Some(paced)) = (self.verdict.get(), self.filter.paced()) {
            paced.settle();
        }
    }
}
