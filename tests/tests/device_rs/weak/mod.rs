//! A device with flash and the real gateway, over a link that loses frames and through reboots.

mod deadlines;
mod long;
mod notices;
mod sleep;
mod stored;
