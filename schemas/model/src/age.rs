//! A reading's own time, and the fields that give a time as an age.
//!
//! A reading keeps an age as the wire has it, beside the time of its receipt. So a stored payload
//! shows the same time whenever it is read, as long as it is read with its stored receipt.

use std::time::SystemTime;

use crate::misfit::Fault;
use crate::reading::Cell;
use crate::{Field, Item, Kind, MessageType, Misfit, Reading, Record, Resolution, Value};

impl MessageType {
    /// The receipt of a payload that is read as it arrives. Only ages need the clock.
    #[inline]
    pub(crate) fn receipt_now(&self) -> u64 {
        match self.has_ages {
            true => (SystemTime::UNIX_EPOCH.elapsed()).map_or(0, |it| it.as_millis() as u64),
            false => 0,
        }
    }

    /// Whether readings can have a time of their own.
    pub fn has_time(&self) -> bool {
        self.first_time(Reading::default().root()).is_some()
    }

    /// The reading's own time in milliseconds since 1970: that of the first `time` field outside
    /// any array. `None` if there is no such field, or it is null.
    pub fn time_ms(&self, reading: &Reading) -> Option<u64> {
        let (field, resolution, item) = self.first_time(reading.root())?;
        let Value::Unsigned(ticks) = item.shown(field) else {
            return None;
        };
        Some((u128::from(ticks) * 1000 / u128::from(resolution.per_second())) as u64)
    }
}

impl Record {
    fn first_time<'a>(&self, object: Item<'a>) -> Option<(&Field, Resolution, Item<'a>)> {
        let mut singles = (self.fields.iter().enumerate()).filter(|(_, field)| !field.is_array());
        singles.find_map(|(index, field)| match &field.kind {
            Kind::Time(resolution) => Some((field, *resolution, object.member(index))),
            Kind::Object(record) => record.first_time(object.member(index)),
            _ => None,
        })
    }

    /// Refuses an age that reaches back past 1970, since no time can show it.
    #[inline]
    pub(crate) fn check_ages(&self, object: Item<'_>) -> Result<(), Misfit> {
        if !self.has_ages {
            return Ok(());
        }
        for (index, field) in self.fields.iter().enumerate() {
            let item = object.member(index);
            check_age(field, item).map_err(|fault| self.misfit(index, None, fault))?;
            for (at, element) in item.elements().enumerate() {
                check_age(field, element).map_err(|fault| self.misfit(index, Some(at), fault))?;
            }
        }
        Ok(())
    }
}

fn check_age(field: &Field, item: Item<'_>) -> Result<(), Fault> {
    match (&field.kind, item.value()) {
        (Kind::Object(record), Value::Object) => record.check_ages(item).map_err(Misfit::nested),
        (Kind::Time(resolution), Value::Unsigned(age))
            if field.age
                && field.invalid != Some(age.into())
                && age > resolution.ticks_at(item.received_ms()) =>
        {
            let unit = resolution.name();
            Err(format!("is {age} {unit} ago, which is before 1970"))
        }
        _ => Ok(()),
    }
}

impl Resolution {
    /// The last tick at or before a time in milliseconds since 1970.
    pub(crate) fn ticks_at(self, millis: u64) -> u64 {
        let ticks = u128::from(millis) * u128::from(self.per_second()) / 1000;
        ticks.min(self.max_ticks().into()) as u64
    }

    /// The age of a time at its receipt. Clocks differ a little and times are rounded, so a time
    /// up to a second after the receipt has the age 0.
    pub(crate) fn age_of(self, ticks: u64, received_ms: u64) -> Result<Cell, &'static str> {
        let receipt = self.ticks_at(received_ms);
        match ticks <= receipt + self.per_second() {
            true => Ok(Cell::Unsigned(receipt.saturating_sub(ticks))),
            false => Err("which is in the future, but a field with `age` holds only the past"),
        }
    }
}
