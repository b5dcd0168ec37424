//! The import of MAVLink XML. `pith-mavlink` tests the real dialects against pymavlink.

use std::fs;

use pith_compiler::import::import_mavlink;

fn import(main: &str, first_id: u16) -> Result<String, String> {
    let folder = tempfile::tempdir().unwrap();
    let base = r#"<mavlink><include>main.xml</include><enums>
        <enum name="MODE"><entry name="OFF" value="0"/><entry name="FAR" value="0x100"/></enum>
        <enum name="BITS" bitmask="true"><entry name="HIGH" value="2**7"/></enum></enums></mavlink>"#;
    fs::write(folder.path().join("base.xml"), base).unwrap();
    fs::write(folder.path().join("main.xml"), main).unwrap();
    import_mavlink(&folder.path().join("main.xml"), first_id).map_err(|errors| {
        errors
            .to_string()
            .replace(&format!("{}/", folder.path().display()), "")
    })
}

const MAIN: &str = r#"<?xml version="1.0"?><mavlink><include>base.xml</include>
    <enums><enum name="MODE"><entry name="ON"/></enum></enums>
    <messages><message id="70000" name="LAST"/><message id="0" name="HEARTBEAT">
      <description>Says "here"
        &amp; more</description>
      <field type="uint8_t" name="type" enum="MODE"/><field type="uint8_t" name="autopilot"/>
      <field type="uint8_t" name="base_mode" enum="BITS"/><field type="uint32_t" name="custom_mode"/>
      <field type="uint8_t" name="system_status"/><field type="uint8_t_mavlink_version" name="mavlink_version"/>
      <extensions/><field type="char[8]" name="label">A name</field><field type="float[2]" name="xy" units="m"/>
    </message></messages></mavlink>"#;

#[test]
fn includes_enums_masks_arrays_and_extensions() {
    let text = import(&format!("\u{feff}{}", MAIN.replace('\n', "\r\n")), 40).unwrap();
    for line in [
        "id = 40\nname = \"HEARTBEAT\"",
        "id = 41\nname = \"LAST\"",
        r#"description = "Says \"here\" & more""#,
        // Every MAVLink library has 50 for HEARTBEAT.
        "mavlink = { id = 0, crc_extra = 50 }",
        r#"{ name = "type", type = "enum", open = true, mavlink_bits = 8, values = { OFF = 0, ON = 1 } }"#,
        r#"{ name = "base_mode", type = "u8", flags = { HIGH = 128 } }"#,
        r#"{ name = "label", type = "string", max_len = 8, since = 2, description = "A name" }"#,
        r#"{ name = "xy", type = "f32", count = 2, unit = "m", since = 3 }"#,
    ] {
        assert!(text.contains(line), "{line}\n{text}");
    }
}

#[test]
fn an_invalid_value_is_null_in_json_both_ways() {
    for (attributes, invalid) in [
        (r#"type="uint16_t" invalid="UINT16_MAX""#, Some(65535)),
        (r#"type="uint16_t" invalid="0xFFFF""#, Some(65535)),
        (r#"type="uint8_t" invalid="-1""#, Some(255)),
        (r#"type="int8_t" invalid="UINT8_MAX""#, Some(-1)),
        (r#"type="int32_t" invalid="INT32_MIN""#, Some(-1 << 31)),
        (r#"type="uint16_t" enum="MODE" invalid="FAR""#, Some(256)),
        (r#"type="float" invalid="-1.0""#, Some(-1)),
        (r#"type="int16_t[2]" invalid="[INT16_MAX]""#, Some(32767)),
        (r#"type="int16_t[2]" invalid="[INT16_MAX:]""#, None),
        (r#"type="uint8_t" invalid="UINT16_MAX""#, None),
        (r#"type="float" invalid="NaN""#, None),
        (r#"type="float[2]" invalid="[0]""#, None),
    ] {
        let xml = format!(
            r#"<mavlink><include>base.xml</include><messages><message id="1" name="M">
            <field name="v" {attributes}/></message></messages></mavlink>"#
        );
        let catalog = pith_compiler::load_str("set", &import(&xml, 1).unwrap()).unwrap();
        let message = catalog.by_id(1).unwrap();
        assert_eq!(message.fields[0].invalid, invalid, "{attributes}");
        if invalid.is_some() {
            let json = match message.fields[0].is_array() {
                true => r#"{"v":[7,null]}"#,
                false => r#"{"v":null}"#,
            };
            let (mut reading, mut payload, mut shown) = Default::default();
            message.parse_json(json.as_bytes(), &mut reading).unwrap();
            message.encode(&reading, &mut payload);
            message.decode(&payload, &mut reading).unwrap();
            message.write_json(&reading, &mut shown);
            assert_eq!(str::from_utf8(&shown), Ok(json));
        }
    }
}

#[test]
fn faults_are_named_at_their_lines() {
    for (from, to, start) in [
        (
            "base.xml",
            "gone.xml",
            "main.xml:1: the included file gone.xml is not there",
        ),
        (
            "name=\"ON\"",
            "name=\"ON\" value=\"x\"",
            "main.xml:2: the value \"x\"",
        ),
        (
            "70000",
            "0",
            "main.xml:3: HEARTBEAT (0) has the id or name of LAST",
        ),
        ("70000", "16777216", "main.xml:3: the id"),
        (
            "float[2]",
            "float[64]",
            "main.xml:3: the fields take 273 bytes",
        ),
        (
            "uint32_t",
            "long",
            "main.xml:7: \"long\" is not a MAVLink type",
        ),
        (
            "\"xy\"",
            "\"label\"",
            "main.xml:9: there are two fields label",
        ),
        (
            "\"xy\"",
            "\"x y\"",
            "main.xml:9: \"x y\" is not a valid name",
        ),
        ("</messages>", "", "main.xml:10: this is not valid XML"),
    ] {
        let error = import(&MAIN.replace(from, to), 1).unwrap_err();
        assert!(error.starts_with(start), "{error}");
    }
    assert!(import(MAIN, 16_382).is_ok());
    assert!(import(MAIN, 16_383).unwrap_err().contains("--first-id"));
}
