//! Taking turns, and printing figures with their spread and their targets.

use std::num::NonZeroUsize;
use std::{env, fmt, fs, thread};

const DEFAULT_RUNS: usize = 5;
/// Set in the environment of a run that measures one of two builds. See `baseline.rs`.
pub const ONE_OF_TWO: &str = "BENCH_ONE_OF_TWO";

/// One figure from each run.
pub struct Series(Vec<f64>);

impl Series {
    pub fn of<T>(runs: &[T], figure: impl Fn(&T) -> f64) -> Self {
        Self(runs.iter().map(figure).collect())
    }

    /// Run by run, since neighbours in time met the same machine.
    pub fn over(&self, other: &Self) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(a, b)| a / b).collect())
    }

    pub fn median(&self) -> f64 {
        let sorted = self.sorted();
        sorted[sorted.len() / 2].midpoint(sorted[(sorted.len() - 1) / 2])
    }

    fn sorted(&self) -> Vec<f64> {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted
    }
}

impl fmt::Display for Series {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (sorted, median) = (self.sorted(), self.median());
        let (least, most) = (sorted[0], sorted[sorted.len() - 1]);
        let places = if median < 100.0 { 2 } else { 0 };
        write!(
            f,
            "{median:>9.places$} ({least:.places$} to {most:.places$})"
        )
    }
}

#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
    Under(f64),
}

pub struct Report {
    runs: usize,
    /// Whether the figures go to a parent that compares builds, and has no use for the peers'.
    pub is_one_of_two: bool,
    met: usize,
    missed: usize,
}

impl Report {
    pub fn begin() -> Self {
        let runs = env::var("BENCH_RUNS").map_or(DEFAULT_RUNS, |runs| {
            let runs = runs.parse::<NonZeroUsize>();
            runs.expect("BENCH_RUNS is a number above 0").get()
        });
        let cores = thread::available_parallelism().unwrap();
        let load = fs::read_to_string("/proc/loadavg").unwrap();
        let load = load.split(' ').next().unwrap();
        println!("{cores} cores, load {load}. Medians of {runs} runs (least to most).");
        Self {
            runs,
            is_one_of_two: env::var_os(ONE_OF_TWO).is_some(),
            met: 0,
            missed: 0,
        }
    }

    /// Measures each side once in every run, and lets another go first each time.
    pub fn turn_about<S, T, const N: usize>(
        &self,
        sides: &[S; N],
        measure: impl Fn(&S) -> T,
    ) -> [Vec<T>; N] {
        let mut results = [(); N].map(|()| Vec::new());
        for run in 0..self.runs {
            for side in (run..run + N).map(|turn| turn % N) {
                results[side].push(measure(&sides[side]));
            }
        }
        results
    }

    pub fn show(&self, label: &str, series: &Series) {
        match self.is_one_of_two {
            true => println!("{label}\t{}", series.median()),
            false => println!("  {label:<44} {series}"),
        }
    }

    /// The median decides.
    pub fn judge(&mut self, label: &str, series: &Series, target: Target) {
        if self.is_one_of_two {
            return self.show(label, series);
        }
        let median = series.median();
        let (is_met, words, bound) = match target {
            Target::AtLeast(bound) => (median >= bound, "at least", bound),
            Target::AtMost(bound) => (median <= bound, "at most", bound),
            Target::Under(bound) => (median < bound, "under", bound),
        };
        let (count, verdict) = if is_met {
            (&mut self.met, "met")
        } else {
            (&mut self.missed, "MISSED")
        };
        *count += 1;
        println!("  {label:<44} {series}  target {words} {bound}: {verdict}");
    }

    pub fn end(self) {
        println!("\nTargets: {} met, {} missed.", self.met, self.missed);
    }
}
