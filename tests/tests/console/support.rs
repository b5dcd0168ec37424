pub use pith_tests::prelude::*;

pub const CLIMATE_JSON: &str = r#"{"time":"2015-02-04T17:51:00Z","temperature":23.18,"humidity":27.27,"light":426,"co2":721.3,"occupied":true}"#;

/// The compact payload of `CLIMATE_JSON`.
pub fn climate() -> Vec<u8> {
    let (time, temperature) = (varint(1_423_072_260), zigzag(2318));
    [
        time,
        temperature,
        varint(2727),
        varint(4260),
        varint(7213),
        vec![1],
    ]
    .concat()
}
