//! The type and scale that hold a column of numbers.

use pith_model::{Decimal, Float, Integer, Kind, Rounding, Scale};

/// The finest scale that is proposed; finer numbers become floats.
const MAX_DECIMALS: u32 = 7;
/// A number with this many digits came out of a division, and its last digits mean nothing.
const COMPUTED_DIGITS: usize = 14;
/// How many digits such a number keeps.
const KEPT_DIGITS: i32 = 5;
/// Later readings may lie this many times further out than the sample's.
const HEADROOM: i128 = 4;
const FINEST: Scale = Scale {
    units: 1,
    decimals: MAX_DECIMALS,
};

#[derive(Default)]
pub(super) struct Numbers {
    count: u64,
    computed: u64,
    /// The decimals that the numbers need, where some scale gives them all.
    decimals: u32,
    too_fine: bool,
    /// In steps of `FINEST`, with zero between them.
    least: i128,
    most: i128,
    needs_f64: bool,
    /// Some number is beyond an `f64`, or a whole number beyond 64 bits, such as a SIM's id.
    unfit: bool,
    any_zero: bool,
    any_one: bool,
    any_other: bool,
}

impl Numbers {
    pub fn add(&mut self, text: &str) {
        let parsed =
            Decimal::parse(text).zip(text.parse::<f64>().ok().filter(|value| value.is_finite()));
        let Some((decimal, value)) = parsed else {
            self.unfit = true;
            return;
        };
        self.count += 1;
        self.any_zero |= value == 0.0;
        self.any_one |= value == 1.0;
        self.any_other |= value != 0.0 && value != 1.0;
        let single = Float {
            bits: 32,
            min: None,
            max: None,
        };
        self.needs_f64 |= single.text(value).parse() != Ok(value);
        self.unfit |= text
            .parse::<i128>()
            .is_ok_and(|whole| whole > u64::MAX.into() || whole < i64::MIN.into());
        self.least = self.least.min(decimal.steps(FINEST, Rounding::Floor));
        self.most = self.most.max(decimal.steps(FINEST, Rounding::Ceiling));

        let exact = (0..=MAX_DECIMALS).find(|&decimals| {
            let scale = Scale { units: 1, decimals };
            decimal.steps(scale, Rounding::Floor) == decimal.steps(scale, Rounding::Ceiling)
        });
        let needed = exact.or_else(|| {
            let digits = text
                .trim_start_matches(['-', '0', '.'])
                .bytes()
                .filter(u8::is_ascii_digit)
                .count();
            (digits >= COMPUTED_DIGITS && value != 0.0).then(|| {
                self.computed += 1;
                (KEPT_DIGITS - 1 - value.abs().log10().floor() as i32).max(1) as u32
            })
        });
        match needed {
            Some(decimals) if decimals <= MAX_DECIMALS => {
                self.decimals = self.decimals.max(decimals)
            }
            _ => self.too_fine = true,
        }
    }

    /// Notes a null in an array, which only a float can stand for.
    pub fn add_null(&mut self) {
        self.too_fine = true;
    }

    pub fn are_zeros_and_ones(&self) -> bool {
        self.any_zero && self.any_one && !self.any_other
    }

    /// The type, and how many of the numbers it rounds. `None` when no type holds them.
    pub fn kind(&self) -> Option<(Kind, u64)> {
        if self.unfit {
            return None;
        }
        let float = Float {
            bits: if self.needs_f64 { 64 } else { 32 },
            min: None,
            max: None,
        };
        Some(match self.integer() {
            Some(integer) => (Kind::Integer(integer), self.computed),
            None => (Kind::Float(float), 0),
        })
    }

    fn integer(&self) -> Option<Integer> {
        if self.too_fine || self.computed * 2 > self.count {
            return None;
        }
        let step = 10i128.pow(MAX_DECIMALS - self.decimals);
        let (least, most) = (
            self.least.div_euclid(step),
            self.most.saturating_add(step - 1) / step,
        );
        // What is measured in fractions may well fall below zero one day.
        let signed = least < 0 || self.decimals > 0;
        let (mut integer, _) = [(16, HEADROOM), (32, HEADROOM), (64, 1)]
            .map(|(bits, room)| (Integer::new(signed, bits), room))
            .into_iter()
            .find(|(integer, room)| least >= integer.min / room && most <= integer.max / room)?;
        integer.scale = (self.decimals > 0).then_some(Scale {
            units: 1,
            decimals: self.decimals,
        });
        Some(integer)
    }
}
