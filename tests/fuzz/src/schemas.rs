//! A set is refused with errors that can be shown, or else prints, generates and reads payloads.

use miette::{GraphicalReportHandler, GraphicalTheme};
use pith_compiler::compare::compare;
use pith_compiler::{Errors, generate, load_str, print_set};
use pith_mavlink::Dialect;

use crate::{inputs::CATALOG, inputs::parts, payloads};

/// A set, and a payload for its messages.
pub fn check(input: &[u8]) {
    let [text, payload] = parts(input);
    let Ok(text) = str::from_utf8(text) else {
        return;
    };
    let catalog = match load_str("fuzz", text) {
        Ok(catalog) => catalog,
        Err(errors) => return show(&errors),
    };
    // The store keeps a definition as its printed text.
    let printed = print_set("fuzz", "", catalog.messages().map(|message| &**message));
    let again = load_str("printed", &printed).unwrap_or_else(|errors| panic!("{errors}"));
    let reprinted = print_set("fuzz", "", again.messages().map(|message| &**message));
    assert_eq!(printed, reprinted);
    assert!(compare(&catalog, &again).is_empty());
    compare(&CATALOG, &catalog);

    generate::c::generate(&catalog);
    generate::proto::generate(&catalog);
    generate::python::generate(&catalog);
    generate::rust::generate(&catalog);
    Dialect::new(&catalog);
    for message in catalog.messages() {
        message.batch_layout();
        payloads::exercise(message, payload);
    }
}

pub fn show(errors: &Errors) {
    let handler = GraphicalReportHandler::new_themed(GraphicalTheme::none());
    if let Some(first) = errors.0.first() {
        handler.render_report(&mut String::new(), first).unwrap();
    }
}
