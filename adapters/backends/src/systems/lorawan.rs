//! What The Things Stack and ChirpStack share because both are LoRaWAN.

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, general_purpose::PAD},
};
use pith_plugin::Radio;

/// The largest payload at the fastest data rate of any region.
pub const MOST_BYTES: u16 = 242;

/// The cause of a reject where the network server lacks the application's session key.
pub const ENCRYPTED: &str = "the payload is still encrypted; let the back end decrypt payloads";

pub const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    PAD.with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

pub fn payload(base64: &str) -> Result<Vec<u8>, String> {
    (BASE64.decode(base64)).map_err(|error| format!("the payload is not base64: {error}"))
}

/// Takes the RSSI and SNR of each gateway that heard an uplink, and keeps the strongest.
pub fn radio(counter: u32, heard: impl Iterator<Item = (i32, f32)>) -> Radio {
    // Both systems leave a zero out, and no receiver hears a device at 0 dBm: that is "not known".
    let best = heard.filter(|&(rssi, _)| rssi != 0).max_by_key(|it| it.0);
    Radio {
        rssi: best.map(|(rssi, _)| rssi),
        snr: best.map(|(_, snr)| snr).filter(|snr| snr.is_finite()),
        counter: Some(counter),
        position: None,
    }
}

/// The largest downlink in the first receive window after an uplink, by the Regional Parameters.
/// Several regions share the bands above 870 MHz, and there the most generous one counts.
pub fn room(frequency_hz: u64, bandwidth_hz: u32, spreading_factor: u32) -> Option<u16> {
    let is_european = (863_000_000..=870_000_000).contains(&frequency_hz);
    Some(match (bandwidth_hz, spreading_factor, is_european) {
        (_, 0, _) => return None,
        (125_000, 10.., true) => 51,
        (125_000, 9, true) => 115,
        (125_000, 12, false) => 53,
        (125_000, 11, false) => 129,
        _ => MOST_BYTES,
    })
}
