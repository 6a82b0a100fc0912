//! Repeated timings.

use std::fmt;
use std::time::Duration;

pub struct Samples(Vec<Duration>);

impl FromIterator<Duration> for Samples {
    fn from_iter<I: IntoIterator<Item = Duration>>(times: I) -> Self {
        let mut times = Vec::from_iter(times);
        times.sort();
        Self(times)
    }
}

impl Samples {
    /// From runs that each time several things.
    pub fn columns<const N: usize>(runs: impl Iterator<Item = [Duration; N]>) -> [Self; N] {
        let runs = Vec::from_iter(runs);
        std::array::from_fn(|column| runs.iter().map(|run| run[column]).collect())
    }

    fn milliseconds(&self, percentile: usize) -> f64 {
        self.0[(self.0.len() * percentile).div_ceil(100) - 1].as_secs_f64() * 1000.0
    }

    /// Of the medians.
    pub fn times(&self, other: &Samples) -> String {
        format!(
            "{:.1} times",
            self.milliseconds(50) / other.milliseconds(50)
        )
    }
}

/// Two cells of a table.
impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let decimals = if self.milliseconds(50) < 10.0 { 2 } else { 0 };
        write!(
            f,
            "{:.decimals$} ms | {:.decimals$} ms",
            self.milliseconds(50),
            self.milliseconds(99)
        )
    }
}
