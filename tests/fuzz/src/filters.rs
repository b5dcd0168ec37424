//! Subscriptions and expressions. Canonical text means the same, and the index agrees with a scan.

use std::sync::Arc;

use pith_filter::{Content, Filter, Index, Matcher, Scan, Selector, Subject, Views, topic};
use pith_model::Reading;

use crate::{inputs::CATALOG, inputs::parts};

/// A subscription, an expression for its `where` property, a topic and a payload.
pub fn check(input: &[u8]) {
    let [subscription, property, name, payload] = parts(input);
    let [Ok(subscription), Ok(property), Ok(name)] =
        [subscription, property, name].map(str::from_utf8)
    else {
        return;
    };
    let views = Views::new();
    let property = Some(property).filter(|text| !text.is_empty());
    let Ok(selector) = Selector::parse(subscription, property, &views) else {
        return;
    };
    let (topics, expression) = (&*selector.topic_filter, selector.expression.as_deref());
    let again = Selector::parse(topics, expression, &views).unwrap();
    assert_eq!(again.expression, selector.expression);
    drop(Filter::check(topics, expression, &CATALOG));
    if topic::check_name(name).is_err() {
        return;
    }

    let mut reading = Reading::default();
    let content = match CATALOG.owner_of(name) {
        Some((message, _)) if message.parse_json(payload, &mut reading).is_ok() => {
            Content::Reading(message, &reading)
        }
        _ => Content::Bytes(payload),
    };
    let mut subject = Subject::new(name, Some(7.into()), content);
    let compile = |expression| Filter::compile(topics, expression).unwrap();
    if !selector.prefix.contains("$where") {
        let [canonical, as_typed] = [expression, property].map(|it| compile(it).matches(&subject));
        assert_eq!(canonical, as_typed);
    }

    subject.arrived_at(0);
    let matchers: [&mut dyn Matcher; 2] = [&mut Index::default(), &mut Scan::default()];
    let [indexed, scanned] = matchers.map(|matcher| {
        let mut found = Vec::new();
        matcher.insert(0, Arc::new(compile(expression)));
        matcher.matches(&subject, &mut found);
        matcher.matches(&subject, &mut found);
        matcher.remove(0);
        matcher.matches(&subject, &mut found);
        found
    });
    assert_eq!(indexed, scanned);
}
