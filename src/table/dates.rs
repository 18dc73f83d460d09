//! Reads dates, timestamps and durations as numbers of days. Dates are counted from 1970-01-01, as in R.

use jiff::{
    SignedDuration, Span, SpanRelativeTo,
    civil::{Date, DateTime, Time},
    fmt::temporal::Pieces,
};

pub(super) const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
pub(super) const SECONDS_PER_DAY: i64 = 86_400;

/// Dates with a month's name, as spreadsheets, SAS and Stata write them.
const NAMED_MONTHS: [&str; 6] = ["%d %b %Y", "%d-%b-%Y", "%d%b%Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"];

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Date,
    /// A timestamp with no offset from UTC.
    Local,
    Zoned,
    Duration,
}

/// The days that a label stands for, if it is a date, a timestamp or a duration.
pub(super) fn days(label: &str) -> Option<f64> {
    parse(label).map(|(days, _)| days)
}

/// The days of every label, if they all count from the same origin.
pub(super) fn all_days(labels: &[impl AsRef<str> + Sync]) -> Option<Vec<f64>> {
    parse(labels.first()?.as_ref())?;
    let parsed = crate::util::parallel::map(labels, |label| parse(label.as_ref()));
    let (days, kinds): (Vec<_>, Vec<_>) = parsed.into_iter().collect::<Option<_>>()?;
    let has = |kind| kinds.contains(&kind);
    let is_mixed = (has(Kind::Local) && has(Kind::Zoned))
        || (has(Kind::Duration) && kinds.iter().any(|&kind| kind != Kind::Duration));
    (!is_mixed).then_some(days)
}

/// Why a label that is written like a date or a duration has no one value, and how to write it.
pub(super) fn ambiguity(label: &str) -> Option<&'static str> {
    if label.starts_with('P') {
        let span: Span = label.parse().ok()?;
        return (span.get_years() != 0 || span.get_months() != 0)
            .then_some("months and years differ in length, so write durations in days");
    }
    let date = label.split(' ').next()?;
    let separator = date.chars().find(|letter| "/-.".contains(*letter))?;
    let [first, second, year] = date.split(separator).collect::<Vec<_>>()[..] else { return None };
    let is_day = |part: &str| part.len() <= 2 && unsigned(part).is_some_and(|day| (1..=31).contains(&day));
    if !is_day(first) || unsigned(year).is_none() {
        return None;
    }
    // `1.2.10` is more likely a version, or a plot's name.
    let has_year = year.len() == 4 || (year.len() == 2 && (separator == '/' || date.len() == 8));
    if has_year && is_day(second) {
        Some("the day or the month could come first, so write dates as YYYY-MM-DD")
    } else if year.len() == 2 && Date::strptime("%d %b %Y", format!("{first} {second} 2000")).is_ok() {
        Some("it has no century, so write dates as YYYY-MM-DD")
    } else {
        None
    }
}

/// Whether a label is a date or a duration, even an ambiguous one.
pub(super) fn is_temporal(label: &str) -> bool {
    parse(label).is_some() || ambiguity(label).is_some()
}

fn parse(label: &str) -> Option<(f64, Kind)> {
    let bytes = label.as_bytes();
    let is_year = |digits: &[u8]| digits.iter().all(u8::is_ascii_digit);
    if bytes.len() >= 8 && is_year(&bytes[..4]) && b"-/".contains(&bytes[4]) {
        timestamp(label).or_else(|| timestamp(&standard_spelling(label)?))
    } else if let Some(duration) = duration(label) {
        Some((in_days(duration), Kind::Duration))
    } else if bytes.len() >= 8 && is_year(&bytes[bytes.len() - 4..]) {
        let date = NAMED_MONTHS.iter().find_map(|format| Date::strptime(format, label).ok())?;
        Some((in_days(DateTime::from(date).duration_since(EPOCH)), Kind::Date))
    } else {
        None
    }
}

fn timestamp(label: &str) -> Option<(f64, Kind)> {
    let pieces = Pieces::parse(label).ok()?;
    let since = pieces.date().to_datetime(pieces.time().unwrap_or(Time::MIN)).duration_since(EPOCH);
    Some(match (pieces.time(), pieces.to_numeric_offset()) {
        (_, Some(offset)) => {
            (in_days(since - SignedDuration::from_secs(offset.seconds().into())), Kind::Zoned)
        }
        (Some(_), None) => (in_days(since), Kind::Local),
        (None, None) => (in_days(since), Kind::Date),
    })
}

/// The ISO 8601 spelling of the likes of `2024/1/31 9:05 UTC`.
fn standard_spelling(label: &str) -> Option<String> {
    let (date, time) = label.split_once([' ', 'T']).unwrap_or((label, ""));
    let [year, month, day] = date.split(['-', '/']).map(unsigned).collect::<Option<Vec<_>>>()?[..] else {
        return None;
    };
    // `1001-1-2` is more likely an ID.
    if date.len() != 10 && !(1800..2200).contains(&year) {
        return None;
    }
    let start = match time.find(':') {
        Some(1) => "T0",
        Some(_) => "T",
        None if time.is_empty() => "",
        None => return None,
    };
    Some(format!("{year:04}-{month:02}-{day:02}{start}{}", time.replace("UTC", "Z").replace(' ', "")))
}

/// ISO 8601's `P3DT4H`, a clock's `76:00:00`, pandas' `3 days 04:00:00` or Python's `3 days, 4:00:00`.
pub(super) fn duration(label: &str) -> Option<SignedDuration> {
    if label.trim_start_matches('-').starts_with('P') {
        return label.parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok();
    }
    let Some((days, rest)) = label.split_once(" day") else { return clock(label) };
    let days = SignedDuration::from_secs(i64::from(days.parse::<i32>().ok()?) * SECONDS_PER_DAY);
    match rest.strip_prefix('s').unwrap_or(rest) {
        "" => Some(days),
        time => Some(days + clock(time.trim_start_matches([',', ' ', '+']))?),
    }
}

/// Hours, minutes and seconds. With only two of them, there would be no telling which.
fn clock(text: &str) -> Option<SignedDuration> {
    let (hours, rest) = text.strip_prefix('-').unwrap_or(text).split_once(':')?;
    if rest.as_bytes().get(2) != Some(&b':') || !rest.bytes().all(|byte| b"0123456789:.".contains(&byte)) {
        return None;
    }
    let within_hour = format!("00:{rest}").parse::<Time>().ok()?.duration_since(Time::MIN);
    let length = SignedDuration::from_hours(unsigned(hours)?.into()) + within_hour;
    Some(if text.starts_with('-') { -length } else { length })
}

fn unsigned(digits: &str) -> Option<u32> {
    digits.parse().ok().filter(|_| !digits.starts_with('+'))
}

/// Whole days are exact, and equal durations give equal bits whatever unit they were written in.
pub(super) fn in_days(duration: SignedDuration) -> f64 {
    let seconds = duration.as_secs();
    let rest = (seconds % SECONDS_PER_DAY) as f64 + f64::from(duration.subsec_nanos()) / 1e9;
    (seconds / SECONDS_PER_DAY) as f64 + rest / SECONDS_PER_DAY as f64
}
