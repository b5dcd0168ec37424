//! The rules on single values. Every way into a reading passes through here.

use crate::misfit::{Fault, some_of};
use crate::reading::Cell;
use crate::{Enumeration, Field, Float, Integer, MAX_LEN, Resolution, Shape};

impl Integer {
    #[inline]
    pub(crate) fn check(&self, wire: i128) -> Option<Cell> {
        (self.min..=self.max)
            .contains(&wire)
            .then_some(match self.signed {
                true => Cell::Signed(wire as i64),
                false => Cell::Unsigned(wire as u64),
            })
    }

    #[inline]
    pub(crate) fn admit(&self, wire: i128) -> Result<Cell, Fault> {
        self.check(wire)
            .ok_or_else(|| self.out_of_range(wire, &self.text(wire)))
    }

    #[cold]
    pub(crate) fn out_of_range(&self, wire: i128, shown: &str) -> Fault {
        let (least, most) = self.held_range();
        let (side, key, end, bound, of_type) = match wire < self.min {
            true => ("below", "min", "least", self.min, self.min == least),
            false => ("above", "max", "most", self.max, self.max == most),
        };
        let bound = self.text(bound);
        if of_type && self.held_bits < self.bits {
            let bits = self.held_bits;
            format!("is {shown}, {side} {bound}, the {end} that its {bits} bits hold")
        } else if of_type {
            format!(
                "is {shown}, {side} {bound}, the {end} that its type {} holds",
                self.name()
            )
        } else {
            format!("is {shown}, {side} its {key} of {bound}")
        }
    }
}

impl Float {
    /// NaN stands for no value, so bounds do not apply to it.
    #[inline]
    pub(crate) fn admit(&self, value: f64) -> Result<Cell, Fault> {
        match (self.min, self.max) {
            (Some(min), _) if value < min => Err(self.out_of_range(value, "below its min", min)),
            (_, Some(max)) if value > max => Err(self.out_of_range(value, "above its max", max)),
            _ if self.bits == 32 => Ok(Cell::F32(value as f32)),
            _ => Ok(Cell::F64(value)),
        }
    }

    /// Widening would quieten a signalling NaN, so the cell keeps the bits that came.
    #[inline]
    pub(crate) fn admit_f32(&self, value: f32) -> Result<Cell, Fault> {
        self.admit(value.into()).map(|_| Cell::F32(value))
    }

    #[cold]
    fn out_of_range(&self, value: f64, rule: &str, bound: f64) -> Fault {
        format!("is {}, {rule} of {}", self.text(value), self.text(bound))
    }

    /// The fewest digits that read back as `value` in this width.
    pub fn text(&self, value: f64) -> String {
        let mut buffer = zmij::Buffer::new();
        let text = if self.bits == 32 {
            buffer.format(value as f32)
        } else {
            buffer.format(value)
        };
        text.strip_suffix(".0").unwrap_or(text).into()
    }

    /// The value of this width that is nearest to a decimal, rounded once.
    pub fn parse(&self, text: &str) -> Option<f64> {
        match self.bits {
            32 => text.parse::<f32>().ok().map(f64::from),
            _ => text.parse().ok(),
        }
    }
}

impl Enumeration {
    #[inline]
    pub(crate) fn admit(&self, number: u64) -> Result<Cell, Fault> {
        if self.open || self.name_of(number).is_some() {
            Ok(Cell::Unsigned(number))
        } else {
            Err(self.unlisted(&number.to_string()))
        }
    }

    #[cold]
    pub(crate) fn unlisted(&self, shown: &str) -> Fault {
        let names = some_of(self.values().iter().map(|(name, _)| name.as_str()));
        format!("is {shown}, which is not among its values: {names}")
    }
}

impl Resolution {
    #[inline]
    pub(crate) fn admit(self, ticks: u64) -> Result<Cell, Fault> {
        if ticks <= self.max_ticks() {
            Ok(Cell::Unsigned(ticks))
        } else {
            Err(format!(
                "is {ticks} {} since 1970, which is past the year 9999",
                self.name()
            ))
        }
    }
}

#[inline]
pub(crate) fn admit_len(len: u64, max_len: Option<usize>) -> Result<usize, Fault> {
    match max_len {
        Some(max) if len > max as u64 => {
            Err(format!("is {len} bytes long, above its max_len of {max}"))
        }
        _ if len > MAX_LEN as u64 => {
            Err(format!("is {len} bytes long, above the limit of {MAX_LEN}"))
        }
        _ => Ok(len as usize),
    }
}

impl Field {
    #[inline]
    pub(crate) fn admit_count(&self, count: u64) -> Result<usize, Fault> {
        match self.shape {
            Shape::Single => Err(format!(
                "is an array, but must be a single {}",
                self.kind.name()
            )),
            Shape::Fixed(fixed) if count != fixed as u64 => {
                let plural = if count == 1 { "" } else { "s" };
                Err(format!(
                    "has {count} element{plural}, but its count is {fixed}"
                ))
            }
            Shape::Bounded(max) if count > max as u64 => Err(format!(
                "has {count} elements, above its max_count of {max}"
            )),
            _ => Ok(count as usize),
        }
    }
}
