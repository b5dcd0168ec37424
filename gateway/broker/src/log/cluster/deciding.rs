//! Runs the filters that the follower has left undecided, for a session that waits for them.

use pith_model::Reading;

use super::logged::Logged;
use crate::{
    message::{Match, messages_of},
    rejects::Reporter,
    routes::{Effort, UndecidedRecord},
    rules::Rules,
};

/// What it may take to decide these matches.
pub(crate) fn effort(record: &UndecidedRecord, matches: &[Match]) -> Effort {
    let verdicts = matches.iter().filter_map(|&found| record.verdict(found));
    let filters = verdicts.map(|it| it.filter().cost(record.bytes.len()));
    filters.sum::<Effort>() + 8 * record.bytes.len() as Effort
}

/// Keeps the matches that hold. Each filter sees its messages in order, and once however many
/// sessions ask. This gives up as soon as the outcome is no longer wanted.
pub(crate) fn decide(
    (rules, reporter): (&Rules, &Reporter),
    record: &UndecidedRecord,
    matches: &mut Vec<Match>,
    is_wanted: impl Fn() -> bool,
) {
    matches.sort_unstable_by_key(|&(route, index)| (index, route));
    let (mut reading, mut kept) = (Reading::default(), Vec::new());
    let mut messages = (0..).zip(messages_of(&record.bytes));
    for of_message in matches.chunk_by(|a, b| a.1 == b.1) {
        let Some((_, (_, message))) = messages.find(|it| it.0 == of_message[0].1) else {
            break;
        };
        let logged = Logged::new(message, rules, &mut reading);
        let mut subject = logged.subject(true);
        if let Some(subject) = &mut subject {
            subject.allow(Effort::MAX, message.payload.len());
        }
        kept.extend(of_message.iter().filter(|&&found| {
            let open = record.verdict(found).zip(subject.as_ref());
            open.is_none_or(|(verdict, subject)| is_wanted() && verdict.decide(subject))
        }));
        if subject.is_some_and(|subject| logged.is_newly_unreadable(&subject))
            && record.unreadable.lock().insert(of_message[0].1)
        {
            reporter.unreadable(&message);
        }
    }
    kept.sort_unstable();
    *matches = kept;
}
