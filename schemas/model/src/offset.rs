//! The number that a packed message adds to a scaled integer.

use std::fmt;

use crate::decimal::decimal_text;
use crate::{Decimal, Rounding, Scale};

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

    pub(crate) fn wire_of(self, real: &Decimal<'_>, rounding: Rounding) -> i128 {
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
