//! Lengths of time on the command line.

use jiff::{SignedDuration, Span, SpanRelativeTo};

/// A longer one could overflow a date.
const LONGEST: SignedDuration = SignedDuration::from_hours(100 * 366 * 24);

pub fn duration(text: &str) -> Result<SignedDuration, &'static str> {
    let time = text
        .parse()
        .and_then(|span: Span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    time.ok()
        .filter(|time| (SignedDuration::ZERO..=LONGEST).contains(time))
        .ok_or("give a time with its unit, such as 30d, 12h or 5m, of at most 100 years")
}

/// Of a certificate or a token.
pub fn life(text: &str) -> Result<SignedDuration, &'static str> {
    duration(text)
        .ok()
        .filter(|time| *time >= SignedDuration::from_mins(1))
        .ok_or("give a time from a minute to 100 years, such as 365d or 12h")
}
