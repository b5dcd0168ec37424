//! The reason codes in answers. They are those of MQTT 5, so the gateway passes them on unchanged.

use core::fmt;

/// An MQTT 5 reason code. In a SUBACK, 0 to 2 are the granted QoS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code(pub u8);

macro_rules! codes {
    ($($name:ident = $value:literal, $meaning:literal;)*) => {
        impl Code {
            $(#[doc = $meaning] pub const $name: Self = Self($value);)*

            fn meaning(self) -> Option<&'static str> {
                match self.0 {
                    $($value => Some($meaning),)*
                    _ => None,
                }
            }
        }
    };
}

codes! {
    SUCCESS = 0x00, "success";
    NO_SUBSCRIPTION = 0x11, "there was no such subscription";
    UNSPECIFIED = 0x80, "unspecified error";
    UNSUPPORTED_VERSION = 0x84, "unsupported protocol version";
    CLIENT_ID_INVALID = 0x85, "the client id is not valid";
    BAD_LOGIN = 0x86, "wrong user or password";
    NOT_AUTHORIZED = 0x87, "not authorized";
    UNAVAILABLE = 0x88, "the gateway is unavailable";
    BUSY = 0x89, "the gateway is busy";
    SHUTTING_DOWN = 0x8B, "the gateway is shutting down";
    KEEP_ALIVE_LAPSED = 0x8D, "the keep-alive lapsed";
    TAKEN_OVER = 0x8E, "another client took over the session";
    FILTER_INVALID = 0x8F, "the filter is not valid";
    TOPIC_INVALID = 0x90, "the topic is not valid for this message";
    COUNTER_SPENT = 0x91, "the sealed frame's counter is spent or too old";
    TOO_LARGE = 0x95, "the message is too large for its receiver";
    QUOTA = 0x97, "a quota is exceeded";
    PAYLOAD_INVALID = 0x99, "the message is unknown or breaks its schema";
}

impl Code {
    /// Whether this refuses what was asked.
    pub const fn is_failure(self) -> bool {
        self.0 >= 0x80
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.meaning() {
            Some(meaning) => write!(f, "{meaning} ({:#04x})", self.0),
            None => write!(f, "code {:#04x}", self.0),
        }
    }
}
