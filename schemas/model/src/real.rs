//! Between an integer's wire values and its real ones: wire value × `scale` + `offset`, exactly.

use crate::decimal::decimal_text;
use crate::{Decimal, Integer, Rounding};

impl Integer {
    /// Whether real values differ from wire values.
    #[inline]
    pub fn is_scaled(&self) -> bool {
        self.scale.is_some() || self.offset.is_some()
    }

    /// The real value of `wire`, as its digits and how many of them are decimal places.
    #[inline]
    pub fn real(&self, wire: i128) -> (i128, u32) {
        match self.offset {
            Some(it) => (
                wire * i128::from(it.step) + i128::from(it.units),
                it.decimals,
            ),
            None => (wire * i128::from(self.step().units), self.step().decimals),
        }
    }

    /// The real value of `wire`, as JSON shows it.
    pub fn text(&self, wire: i128) -> String {
        let (units, decimals) = self.real(wire);
        decimal_text(units, decimals)
    }

    /// The `f64` nearest to the real value of `wire`.
    pub fn to_f64(&self, wire: i128) -> f64 {
        match self.offset {
            Some(_) => self.text(wire).parse().expect("a decimal is a float"),
            None => self.step().to_f64(wire),
        }
    }

    /// The wire value of a real one. It saturates far outside any 64-bit range.
    #[inline]
    pub fn wire_of(&self, real: &Decimal<'_>, rounding: Rounding) -> i128 {
        match self.offset {
            Some(offset) => offset.wire_of(real, rounding),
            None => real.steps(self.step(), rounding),
        }
    }
}
