//! Keeps users' text as text when a spreadsheet opens it. Everything that writes CSV calls this.
//!
//! Quoting is not enough. A spreadsheet that splits rows at `;` or at tabs does not see a quote
//! that follows a comma, so a cell can start after any such character, or after a line break.

use std::borrow::Cow;

const GUARD: char = '\'';
const SEPARATORS: [char; 4] = [';', '\t', '\r', '\n'];
/// Spreadsheets for East Asian languages also take the full-width forms.
const FORMULA: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

/// The text with a `'` at each place where a spreadsheet could start a cell with a formula.
pub fn guard(text: &str) -> String {
    let mut guarded = String::with_capacity(text.len());
    for (place, cell) in text.split_inclusive(SEPARATORS).enumerate() {
        guarded.extend(needs_guard(place, cell).then_some(GUARD));
        guarded.push_str(cell);
    }
    guarded
}

/// The text that [`guard`] was given.
pub fn unguard(text: &str) -> String {
    let cells = text.split_inclusive(SEPARATORS).enumerate();
    let bare = cells.map(|(place, cell)| {
        cell.strip_prefix(GUARD)
            .filter(|it| needs_guard(place, it))
            .unwrap_or(cell)
    });
    bare.collect()
}

/// JSON of the same value, in which no cell starts with a formula. A `'` would change the value,
/// but a `;` occurs only in a string, and the other separators only as white space.
pub fn guard_json(json: &str) -> Cow<'_, str> {
    // The first cell starts as JSON does, so at worst with a negative number.
    if json.split_inclusive(SEPARATORS).skip(1).any(is_formula) {
        (json.replace(';', "\\u003b").replace(SEPARATORS, " ")).into()
    } else {
        json.into()
    }
}

/// Some spreadsheets also take a tab or a line break at the very start for a formula.
fn needs_guard(place: usize, cell: &str) -> bool {
    let rest = cell.trim_start_matches([' ', GUARD]);
    is_formula(cell) || place == 0 && rest.starts_with(['\t', '\r', '\n'])
}

/// Spreadsheets may drop the white space and quotes before a formula, so those are skipped. A `'`
/// is skipped too: text that already starts with one then gets a second, and [`unguard`] restores
/// it.
fn is_formula(cell: &str) -> bool {
    let is_passed =
        |it: char| it.is_whitespace() || it.is_control() || matches!(it, '"' | GUARD | '\u{feff}');
    cell.trim_start_matches(is_passed).starts_with(FORMULA)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_could_run_is_guarded() {
        for (text, guarded) in [
            ("=1+1", "'=1+1"),
            ("a;=1+1", "a;'=1+1"),
            ("a; \"@x\"\n－1\t＝2", "a;' \"@x\"\n'－1\t'＝2"),
            ("'=1", "''=1"),
            ("\ta", "'\ta"),
            ("a=1; b-2, -3 'c'", "a=1; b-2, -3 'c'"),
        ] {
            assert_eq!(guard(text), guarded);
        }
    }

    #[test]
    fn every_short_text_comes_back_and_has_no_cell_that_runs() {
        let alphabet = ['a', ';', '\n', ' ', '"', '\'', '=', '＠'];
        for mut number in 0..alphabet.len().pow(5) {
            let mut text = String::new();
            for _ in 0..5 {
                text.push(alphabet[number % alphabet.len()]);
                number /= alphabet.len();
            }
            let guarded = guard(&text);
            assert_eq!(unguard(&guarded), text);
            let runs = |cell: &str| cell.trim_start_matches([' ', '"']).starts_with(FORMULA);
            assert!(!guarded.split(SEPARATORS).any(runs), "{guarded:?}");
        }
    }
}
