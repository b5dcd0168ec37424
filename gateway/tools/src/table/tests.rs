use std::io::{Cursor, Write};

use super::*;

fn open_with(bytes: impl Into<Vec<u8>>, spelling: Spelling) -> Table {
    let source = Cursor::new(bytes.into());
    Table::open(source, Supply::Stored, spelling, |_| false).unwrap()
}

/// Each row's cell in the column `x`, or its error.
fn column<T: ToString>(
    mut table: Table,
    read: fn(&mut Table, usize) -> Result<Option<T>, Error>,
) -> Vec<String> {
    let x = table
        .columns()
        .iter()
        .position(|it| it.text == "x")
        .unwrap();
    let mut cells = Vec::new();
    loop {
        let cell = match table.advance() {
            Ok(false) => return cells,
            Ok(true) => read(&mut table, x),
            Err(error) => Err(error),
        };
        cells.push(match cell {
            Ok(cell) => cell.map_or("-".into(), |cell| cell.to_string()),
            Err(error) => error.to_string(),
        });
    }
}

fn numbers(bytes: impl Into<Vec<u8>>) -> Vec<String> {
    column(open_with(bytes, Spelling::default()), Table::number)
}

fn times(cells: &[&str], dates: Option<Dates>) -> Vec<String> {
    let rows: String = cells.iter().map(|cell| format!("1;{cell}\n")).collect();
    let spelling = Spelling {
        dates,
        ..Spelling::default()
    };
    column(open_with(format!("n;x\n{rows}"), spelling), Table::time)
}

#[test]
fn every_layout_gives_the_same_cells() {
    for text in [
        "a,x\n1,2.5\n3,1400",
        "\u{feff}x,a\r\n2.5,1\r\n1400,3\r\n",
        "a,x\r1,2.5\r3,1400\r",
        "a;x\n1;2,5\n3;1.400\n",
        "a;x\n1;2,5\n3;1\u{a0}400,0\n",
        "a\tx\n1\t2.5\n3\t1400\n",
        "a|x\n1|2.5\n3|1400\n",
        "a,x\n1,\"2,5\"\n3,1400\n",
        "a,x\n1,2.5\n3,\"1,400\"\n",
        "\"a\", \"x\" \n1, \"2.5\"\n3, 1400\n",
        "Hall 3, north side, second floor, March\n\na,x\n1,2.5\n\n  \n,\n3,1400\n,\n",
        "sep=;\nExported;2024-03-01;\na;x;b\n1;2,5;0\n3;1400;0\n",
        "\"a\",\"x\"\n\"1\",1,2.5\n\"2\",3,1400\n",
        "\"a\";\"x\"\n\"1\";1,5;2,5\n\"2\";3,5;1400\n",
        ",a,x\n0,1,2.5\n1,3,1400\n",
        "a,x,\n1,2.5,\n3,1400,\n",
        "a,x\n1,2.5,\n3,1400,\n",
        "x\n2,5\n1400\n",
    ] {
        assert_eq!(numbers(text), ["2.5", "1400"], "{text:?}");
    }
    let utf16 = "\u{feff}a\tx\r\n1\t2.5\r\n".encode_utf16();
    let bytes: Vec<u8> = utf16.flat_map(u16::to_le_bytes).collect();
    assert_eq!(numbers(bytes), ["2.5"]);
}

#[test]
fn errors_name_the_line_as_an_editor_counts_it() {
    for end in ["\n", "\r\n", "\r"] {
        let text = "Title\n\na,x\n\n\n1,oops\n\"two\nlines\",no\n1\n1,2,3\n4,5\n\n6,bad";
        assert_eq!(
            numbers(text.replace('\n', end)),
            [
                "line 6, column x: \"oops\" is not a number",
                "line 7, column x: \"no\" is not a number",
                "line 9: expected 2 cells and found 1; the line may have been cut short",
                "line 10: expected 2 cells and found 3; put quotes round a cell that holds the separator, or look for a line that was cut short and runs into the next",
                "5",
                "line 13, column x: \"bad\" is not a number",
            ]
        );
    }
}

#[test]
fn numbers_become_json_with_every_digit() {
    let text =
        "a;x\n1;+007.50\n1;.5\n1;−5.\n1;1.5E+03\n1;18446744073709551615\n1;1'234.5\n1;NA\n1;";
    let expected = "7.5 0.5 -5 1.5e3 18446744073709551615 1234.5 - -";
    assert_eq!(numbers(text).join(" "), expected);
    for wrong in ["1.2.3", "1,23,4", "12 5", "-", ".", "1e", "0x10", "-5-"] {
        assert!(numbers(format!("a;x\n1;{wrong}"))[0].ends_with("is not a number"));
    }
}

#[test]
fn a_doubtful_mark_is_settled_by_the_table_or_the_user() {
    assert_eq!(numbers("a;x\n1;1.234\n1;2,5"), ["1234", "2.5"]);
    assert_eq!(numbers("a;x\n1;1.234\n1;2.5"), ["1.234", "2.5"]);
    assert_eq!(numbers("a;x\n0,5;1,234"), ["1.234"]);
    assert_eq!(numbers("a,x\n1,1.234"), ["1.234"]);
    assert_eq!(
        numbers("a;x\n1;1.234"),
        [format!(
            "line 2, column x: \"1.234\" {}",
            number::EITHER_MARK
        )]
    );
    let spelling = Spelling {
        decimal: Some(Mark::Comma),
        ..Spelling::default()
    };
    let cells = column(open_with("a;x\n1;1.234\n1;1.5", spelling), Table::number);
    assert_eq!(cells[0], "1234");
    assert!(cells[1].contains("another decimal mark"));
}

#[test]
fn a_missing_number_fits_in_any_spelling() {
    let spelling = Spelling {
        missing: vec!["-200".into(), "?".into()],
        ..Spelling::default()
    };
    let table = open_with("a;x\n1;-200\n1;-200,0\n1;?\n1;-200,5", spelling);
    assert_eq!(column(table, Table::number), ["-", "-", "-", "-200.5"]);
}

#[test]
fn booleans_take_words_and_digits() {
    let table = open_with("a,x\n1,TRUE\n1,no\n1,1.0\n1,0\n1,2", Spelling::default());
    let cells = column(table, Table::boolean);
    assert_eq!(cells[..4], ["true", "false", "true", "false"]);
    assert!(cells[4].starts_with("line 6, column x: \"2\" is none of"));
}

#[test]
fn every_spelling_gives_the_same_instant() {
    for text in [
        "2024-01-31 20:05:00",
        "2024-01-31T20:05:00.000Z",
        "2024-01-31T21:05:00+01:00",
        "2024-01-31 15:05:00 -0500",
        "2024-01-31 22:05:00+02",
        "2024-01-31 20:05 UTC",
        "2024/1/31 20:05",
        "31/01/2024 20:05",
        "1/31/2024 8:05:00 PM",
        "1/31/2024, 8:05 pm",
        "31.01.2024 20:05:00",
        "31 Jan 2024 20:05",
        "January 31, 2024 20:05",
        "Wed, 31 Jan 2024 20:05:00 GMT",
        "1706731500",
        "1706731500000",
    ] {
        assert_eq!(times(&[text], None), ["2024-01-31T20:05:00Z"], "{text}");
    }
    assert_eq!(times(&["1706731500.25"], None), ["2024-01-31T20:05:00.25Z"]);
    for wrong in ["2024-02-30", "2024-01-31 20:05 CET", "20:05", "Total"] {
        assert!(times(&[wrong], None)[0].ends_with(time::NOT_A_TIME));
    }
}

#[test]
fn a_doubtful_date_is_settled_by_the_column_or_the_user() {
    let (february, january) = ("2024-02-01T00:00:00Z", "2024-01-02T00:00:00Z");
    assert_eq!(times(&["01/02/2024", "13/02/2024"], None)[0], february);
    assert_eq!(times(&["01/02/2024", "01/13/2024"], None)[0], january);
    assert_eq!(times(&["01.02.2024"], None), [february]);
    assert_eq!(times(&["1/2/24"], Some(Dates::MonthFirst)), [january]);
    assert_eq!(times(&["45323"], Some(Dates::Spreadsheet)), [february]);
    assert!(times(&["13/02/2024", "02/13/2024"], None)[1].ends_with(time::NOT_A_TIME));
    for (text, doubt) in [
        ("01/02/2024", time::EITHER_ORDER),
        ("24/03/01", time::SHORT_YEAR),
        ("45323.5", time::BARE_NUMBER),
    ] {
        let expected = format!("line 2, column x: {text:?} {doubt}");
        assert_eq!(times(&[text], None), [expected]);
    }
}

#[test]
fn text_that_is_not_utf8_spoils_only_its_cell_on_a_pipe() {
    let source = Cursor::new(b"name,x\nCaf\xe9,2\n");
    let mut table = Table::open(source, Supply::Live, Spelling::default(), |_| false).unwrap();
    assert!(table.advance().unwrap());
    let error = table.text(0).unwrap_err();
    assert!(matches!(error, Error::Cell { .. }) && error.to_string().contains("--encoding"));
    assert_eq!(table.number(1).unwrap().unwrap(), "2");
}

#[test]
fn a_quote_that_is_never_closed_is_named() {
    let short = numbers("a,x\n1,2\n\"3,4\n5,6\n");
    assert!(short[1].starts_with("line 3: ") && short[1].contains("never closed"));

    let long = format!("a,x\n\"3,4\n{}", "5,6\n".repeat(300_000));
    let opened = Table::open(Cursor::new(long), Supply::Live, Spelling::default(), |_| {
        true
    });
    assert!(matches!(opened, Err(Error::TooLong { line: 2 })));
}

#[test]
fn a_live_row_is_handed_over_while_the_pipe_stays_open() {
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(b"a,x\r\n1,2.5\r\n").unwrap();
    let is_header = |names: &[Heading]| heading::is_among("x", names);
    let mut table = Table::open(reader, Supply::Live, Spelling::default(), is_header).unwrap();
    assert!(table.advance().unwrap());
    assert_eq!(table.number(1).unwrap().unwrap(), "2.5");
}

#[test]
fn no_bytes_cause_a_panic() {
    let pieces: Vec<&str> = "x 1 0 13 2024 , ; . / - : \" \n \r \t e − 年 PM"
        .split(' ')
        .collect();
    let mut random = fastrand::Rng::with_seed(7);
    let mut rows = 0;
    for _ in 0..500 {
        let text: String = (0..60).map(|_| *random.choice(&pieces).unwrap()).collect();
        let source = Cursor::new(format!("x\n{text}"));
        let mut table = Table::open(source, Supply::Stored, Spelling::default(), |_| true).unwrap();
        while table.advance().unwrap_or(true) {
            let _ = (table.number(0), table.time(0), table.boolean(0));
            rows += 1;
        }
    }
    assert!(rows > 500);
}
