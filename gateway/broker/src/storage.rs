//! Writes of keyed state that no message goes with, for every part that keeps some.

use pith_plugin::{Change, Offset, Receipt, StoreError};
use pith_store::{Store, Write};

pub(crate) trait WriteState {
    /// Queues the changes at once. `undo` runs if the write fails.
    fn write_state(
        &self,
        changes: Vec<Change>,
        sync: bool,
        undo: impl FnOnce() + Send + 'static,
    ) -> Receipt;
}

impl WriteState for dyn Store {
    fn write_state(
        &self,
        changes: Vec<Change>,
        sync: bool,
        undo: impl FnOnce() + Send + 'static,
    ) -> Receipt {
        let (done, receipt) = Receipt::pending();
        let finish = move |outcome: Result<Offset, StoreError>| {
            let _ = done.send(outcome.map(drop).inspect_err(|_| undo()));
        };
        self.submit(
            Write {
                append: None,
                changes,
                sync,
            },
            Box::new(finish),
        );
        receipt
    }
}
