//! Lengths of time on the command line.

use jiff::{SignedDuration, Span, SpanRelativeTo};

pub fn duration(text: &str) -> Result<SignedDuration, &'static str> {
    let time = text
        .parse()
        .and_then(|span: Span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    time.ok()
        .filter(|time| !time.is_negative())
        .ok_or("give a time with its unit, such as 30d, 12h or 5m")
}

/// Of a certificate or a token.
pub fn life(text: &str) -> Result<SignedDuration, &'static str> {
    let time = duration(text)?;
    let is_sane =
        (SignedDuration::from_mins(1)..=SignedDuration::from_hours(100 * 366 * 24)).contains(&time);
    is_sane
        .then_some(time)
        .ok_or("give a time from a minute to 100 years")
}
