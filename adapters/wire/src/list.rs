//! The lists in SUBSCRIBE and UNSUBSCRIBE: a sender's slice or a frame's bytes, as an iterator.

use core::fmt;

use crate::fields::Reader;
use crate::{Error, QoS};

#[derive(Clone, Copy)]
enum Source<'a, T> {
    Items(&'a [T]),
    /// Bytes that have been parsed once without an error.
    Checked(&'a [u8]),
}

macro_rules! list {
    ($(#[$doc:meta])* $name:ident, $item:ty, $read:expr) => {
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub struct $name<'a>(Source<'a, $item>);

        impl<'a> $name<'a> {
            /// A list to send. It needs at least one item.
            pub const fn new(items: &'a [$item]) -> Self {
                Self(Source::Items(items))
            }

            pub(crate) fn parse(reader: &mut Reader<'a>) -> Result<Self, Error> {
                let bytes = reader.0;
                $read(reader)?;
                while !reader.0.is_empty() {
                    $read(reader)?;
                }
                Ok(Self(Source::Checked(bytes)))
            }

            pub fn iter(&self) -> impl Iterator<Item = $item> + use<'a> {
                let mut source = self.0;
                core::iter::from_fn(move || match &mut source {
                    Source::Items(items) => items.split_off_first().copied(),
                    Source::Checked(bytes) => {
                        let mut reader = Reader(bytes);
                        let item = $read(&mut reader).ok()?;
                        *bytes = reader.0;
                        Some(item)
                    }
                })
            }
        }

        impl PartialEq for $name<'_> {
            fn eq(&self, other: &Self) -> bool {
                self.iter().eq(other.iter())
            }
        }

        impl Eq for $name<'_> {}

        impl fmt::Debug for $name<'_> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_list().entries(self.iter()).finish()
            }
        }
    };
}

list!(
    /// Filters, each with the highest QoS wanted.
    Subscriptions, (&'a str, QoS), Reader::subscription
);
list!(
    /// The filters of an UNSUBSCRIBE.
    Filters, &'a str, Reader::filter
);
