//! The time that a question names, such as "last week". People are vague and their time zone is unknown, so
//! each period is wide.

use std::ops::Range;

use jiff::civil::Date;
use jiff::tz::Offset;
use jiff::{Timestamp, ToSpan};

use crate::text::{pattern, words};

const DAY: i64 = 86_400_000;
const MONTHS: [&str; 12] = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];

/// The period in Unix milliseconds, and the words that name it.
pub fn find(text: &str, now: i64) -> Option<(Range<i64>, Range<usize>)> {
    let found = pattern!(
        r"(?ix)\b(?: (?<day>today|yesterday)
        | (?<which>this|last|past)\ (?<span>week|month|year)
        | (?<count>[0-9]{1,3}|an?|one|two|three|four|five|six|seven|eight|nine|ten)\ (?<unit>day|week|month|year)s?\ ago
        | (?:in|last|during)\ (?<month>january|february|march|april|may|june|july|august|september|october|november|december)(?:,?\ (?<of>20[0-9]{2}))?
        | in\ (?<year>20[0-9]{2}) )\b"
    )
    .captures(text)?;
    let word = |name: &str| found.name(name).map(|word| word.as_str().to_lowercase());
    let today = Offset::UTC.to_datetime(Timestamp::from_millisecond(now).ok()?).date();
    let dates = |from: Date, until: Date| {
        let at = |date: Date| Some(Offset::UTC.to_timestamp(date.into()).ok()?.as_millisecond());
        Some(at(from)? - DAY / 2..at(until)? + DAY / 2)
    };
    let month = |first: Date| dates(first, first.checked_add(1.month()).ok()?);
    let year = |year: i16| dates(Date::new(year, 1, 1).ok()?, Date::new(year + 1, 1, 1).ok()?);
    let days = |unit: &str| match unit {
        "day" => DAY,
        "week" => 7 * DAY,
        "month" => 31 * DAY,
        _ => 366 * DAY,
    };
    let period = if let Some(day) = word("day") {
        if day == "today" { now - DAY..i64::MAX } else { now - 2 * DAY..now - DAY / 4 }
    } else if let Some((which, span)) = word("which").zip(word("span")) {
        match (&*which, &*span) {
            ("last", "week") => now - 14 * DAY..now - DAY,
            ("last", "month") => month(today.first_of_month().checked_sub(1.month()).ok()?)?,
            ("last", _) => year(today.year() - 1)?,
            _ => now - days(&span)..i64::MAX,
        }
    } else if let Some((count, unit)) = word("count").zip(word("unit")) {
        let count = words::number(&count)?;
        let (then, margin) = (now - count * days(&unit), (days(&unit) * 3 / 4).max(DAY));
        then - margin..then + margin
    } else if let Some(name) = word("month") {
        let number = MONTHS.iter().position(|month| name.starts_with(month))? as i8 + 1;
        let latest = today.year() - i16::from(number > today.month());
        month(Date::new(word("of").and_then(|year| year.parse().ok()).unwrap_or(latest), number, 1).ok()?)?
    } else {
        year(word("year")?.parse().ok()?)?
    };
    Some((period, found.get(0)?.range()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_period_holds_the_days_that_its_words_mean() {
        let at = |day: &str| format!("{day}T12:30:00Z").parse::<jiff::Timestamp>().unwrap().as_millisecond();
        for (text, inside, outside) in [
            ("What did we say last week?", "2026-02-03", "2026-01-20"),
            ("In March we spoke of it", "2025-03-31", "2025-04-02"),
            ("in january", "2026-01-01", "2025-01-15"),
            ("in May 2024", "2024-05-09", "2025-05-09"),
            ("last month", "2026-01-02", "2026-02-05"),
            ("three weeks ago", "2026-01-21", "2026-02-05"),
            ("yesterday", "2026-02-09", "2026-02-10"),
            ("last year", "2025-06-01", "2026-01-05"),
        ] {
            let (period, _) = super::find(text, at("2026-02-10")).unwrap();
            assert!(period.contains(&at(inside)) && !period.contains(&at(outside)), "{text}");
        }
        assert!(super::find("You may march in.", 0).is_none());
    }
}
