//! Between an integer's wire values and its real ones: wire value × `scale` + `offset`, exactly.

use std::fmt;

use crate::decimal::write_decimal;
use crate::{Decimal, Integer, Rounding, Scale};

/// An integer's `offset`, with its scale brought to the same number of decimal places. A real
/// value is `(wire × step + units) / 10^decimals`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offset {
    pub units: i64,
    pub step: u64,
    pub decimals: u32,
}

impl Offset {
    /// `None` unless the offset and the scale both have at most 18 digits at those places.
    pub fn parse(text: &str, scale: Scale) -> Option<Self> {
        let decimal = Decimal::parse(text)?;
        let most = i128::from(Scale::MAX_UNITS);
        (scale.decimals..=Scale::MAX_DECIMALS).find_map(|decimals| {
            let [units, above] = [Rounding::Floor, Rounding::Ceiling]
                .map(|rounding| decimal.steps(Scale { units: 1, decimals }, rounding));
            let step =
                i128::from(scale.units).checked_mul(10i128.pow(decimals - scale.decimals))?;
            (units == above && units.abs() <= most && step <= most).then_some(Self {
                units: units as i64,
                step: step as u64,
                decimals,
            })
        })
    }

    fn wire_of(self, real: &Decimal<'_>, rounding: Rounding) -> i128 {
        // In halves of the last decimal place, each point midway between two steps is whole.
        let half = Scale {
            units: 5,
            decimals: self.decimals + 1,
        };
        let far = i128::MAX / 2;
        let [below, above] = [Rounding::Floor, Rounding::Ceiling]
            .map(|to| real.steps(half, to).clamp(-far, far) - 2 * i128::from(self.units));
        let step = i128::from(self.step);
        let floor = |halves: i128| halves.div_euclid(2 * step);
        match rounding {
            Rounding::Floor => floor(below),
            Rounding::Ceiling => -floor(-above),
            Rounding::Nearest if real.is_negative() => -floor(step - above),
            Rounding::Nearest => floor(below + step),
        }
    }
}

impl fmt::Display for Offset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&decimal_text(self.units.into(), self.decimals))
    }
}

fn decimal_text(units: i128, decimals: u32) -> String {
    let mut out = Vec::new();
    write_decimal(units < 0, units.unsigned_abs(), decimals, &mut out);
    out.into_iter().map(char::from).collect()
}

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
