use fastrand::Rng;
use pith_filter::Content;

use crate::common::{assert_truths, truth};
use crate::random::pick;

const VALUES: Content =
    Content::Bytes(br#"{"yes":true,"no":false,"nothing":null,"one":1,"word":"a"}"#);

#[test]
fn null_missing_and_differently_typed_fields_are_unknown() {
    assert_truths(
        VALUES,
        &[
            "nothing is null",
            "absent is null",
            "no is not null",
            "nothing or yes",
            "one in (1, 'a')",
        ],
        &["nothing and no", "one is null", "one in (2, 3)"],
        &[
            "nothing = 1",
            "absent != 1",
            "word > 1",
            "one = '1'",
            "yes = 1",
            "one",
            "word",
            "nothing or no",
            "nothing and yes",
            "absent in (1, 2)",
            "one in (2, 'a')",
            "absent between 1 and 2",
            "one contains 1",
            "word contains 1",
            "absent contains 'a'",
            "one.part = 1",
            "word[0] = 'a'",
        ],
    );
}

#[test]
fn not_binds_before_and_which_binds_before_or() {
    assert_truths(
        VALUES,
        &[
            "yes or yes and no",
            "not yes or yes",
            "not one = 2",
            "one between 1 and 1 and yes",
        ],
        &[
            "(yes or yes) and no",
            "not no and no",
            "one between 2 and 0",
        ],
        &[],
    );
}

/// An expression, and its value by Kleene's tables: 0 is false, 1 unknown and 2 true.
fn tree(rng: &mut Rng, depth: u32) -> (String, u8) {
    if depth == 0 {
        let leaves = [
            ("no", 0),
            ("one > 1", 0),
            ("nothing", 1),
            ("word < 1", 1),
            ("yes", 2),
            ("one <= 1", 2),
        ];
        let (text, value) = pick(rng, &leaves);
        return (text.into(), value);
    }
    let ((a, x), (b, y)) = (tree(rng, depth - 1), tree(rng, depth - 1));
    match rng.u8(..3) {
        0 => (format!("not ({a})"), 2 - x),
        1 => (format!("({a}) and ({b})"), x.min(y)),
        _ => (format!("({a}) or ({b})"), x.max(y)),
    }
}

#[test]
fn any_combination_follows_the_three_valued_tables() {
    let mut rng = Rng::with_seed(4);
    for round in 0..2000 {
        let (text, value) = tree(&mut rng, 1 + round % 4);
        assert_eq!(
            truth(&text, VALUES),
            [Some(false), None, Some(true)][usize::from(value)],
            "{text}"
        );
    }
}

#[test]
fn a_time_without_a_zone_is_utc() {
    assert_truths(
        Content::Bytes(br#"{"time":"2025-03-14T09:00:00"}"#),
        &[
            "time = '2025-03-14T10:00:00+01:00'",
            "time > '2025-03-14T08:00:00Z'",
            "time = '2025-03-14 09:00'",
        ],
        &["time > '2025-03-14T09:00:00Z'"],
        &[],
    );
}
