//! Times as people name them, such as "last week". English phrases alone: for other languages the writer of a fact
//! is told the date, and the reader sees it beside the fact.

use std::ops::Range;

use jiff::civil::{Date, Weekday};
use jiff::tz::Offset;
use jiff::{Span, Timestamp, ToSpan};
use regex::Captures;

use crate::text::{pattern, words};

const DAY: i64 = 86_400_000;
const WEEKDAYS: [&str; 7] = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];
const MONTHS: [&str; 12] = [
    "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec",
];

/// A day, a week, a month or a year of the calendar.
struct Time {
    first: Date,
    length: Span,
    /// Its preposition, and how it is written.
    form: (&'static str, &'static str),
}

fn grammar() -> &'static regex::Regex {
    pattern!(
        r"(?ix)\b(?<before>(?:by|until|till|since|from|for|of|before|after|every|the)\ )?
        (?: (?<day>today|tonight|tomorrow|yesterday)
          | (?<which>this|next|last|past)\ (?<unit>week|month|year|(?:mon|tues|wednes|thurs|fri|satur|sun)day)
          | in\ (?<ahead>[0-9]{1,3}|[a-z]{3,6})\ (?<ahead_unit>day|week|month|year)s
          | (?<back>[0-9]{1,3}|[a-z]{1,6})\ (?<back_unit>day|week|month|year)s?\ ago
          | (?:in|last|during)\ (?<month>january|february|march|april|may|june|july|august|september|october|november|december)(?:,?\ (?<of>20[0-9]{2}))?
          | in\ (?<year>20[0-9]{2})
        )\b(?<owns>['’]s)?"
    )
}

/// Turns "next month" into the month that it means today, since a fact is read long after it is learned.
pub fn resolve(text: &str, today: Date) -> String {
    let replace = |found: &Captures<'_>| {
        let text = |name: &str| found.name(name).map_or("", |part| part.as_str());
        // "The last week of May" is no time relative to today, and "in May" may lie either way.
        let is_relative = !["the ", "every "].contains(&&*text("before").to_lowercase())
            && !text("which").eq_ignore_ascii_case("past")
            && [text("month"), text("year")] == [""; 2];
        let Some(Time {
            first,
            form: (preposition, form),
            ..
        }) = meant(found, today).filter(|_| is_relative)
        else {
            return found[0].to_owned();
        };
        match (text("before"), text("owns")) {
            ("", "") => format!("{preposition} {}", first.strftime(form)),
            (before, owns) => format!("{before}{}{owns}", first.strftime(form)),
        }
    };
    grammar().replace_all(text, replace).into_owned()
}

/// The first past time that a question names, in Unix milliseconds, and the words that name it. People are vague,
/// and few apps give their time zone, so it is widened.
pub fn period(text: &str, now: i64, zone: Offset) -> Option<(Range<i64>, Range<usize>)> {
    let today = zone
        .to_datetime(Timestamp::from_millisecond(now).ok()?)
        .date();
    let at = |date: Date| Some(zone.to_timestamp(date.into()).ok()?.as_millisecond());
    grammar().captures_iter(text).find_map(|found| {
        let time = meant(&found, today).filter(|time| time.first <= today)?;
        let (start, end) = (
            at(time.first)?,
            at(time.first.checked_add(time.length).ok()?)?,
        );
        let is_vague = found.name("back").is_some() || time.length.get_weeks() > 0;
        let margin = DAY / 2 + if is_vague { (end - start) / 2 } else { 0 };
        let period = match found
            .name("which")
            .is_some_and(|which| which.as_str().eq_ignore_ascii_case("past"))
        {
            true => now - (end - start) - DAY / 2..i64::MAX,
            // A time that is over does not take in what was said just now.
            false => {
                start - margin..if end <= now {
                    (end + margin).min(now - DAY / 4)
                } else {
                    i64::MAX
                }
            }
        };
        Some((period, found.get_match().range()))
    })
}

fn meant(found: &Captures<'_>, today: Date) -> Option<Time> {
    let word = |name: &str| found.name(name).map(|word| word.as_str().to_lowercase());
    let place = |names: &[&str], word: &str| {
        Some(names.iter().position(|name| word.starts_with(name))? as i8)
    };
    let (from, count, unit) = if let Some(day) = word("day") {
        (
            today,
            i64::from(day == "tomorrow") - i64::from(day == "yesterday"),
            "day".to_owned(),
        )
    } else if let Some(which) = word("which") {
        (
            today,
            i64::from(which == "next") - i64::from(which == "last" || which == "past"),
            word("unit")?,
        )
    } else if let Some(month) = word("month").and_then(|name| Some(place(&MONTHS, &name)? + 1)) {
        let year = word("of")
            .and_then(|year| year.parse().ok())
            .unwrap_or(today.year() - i16::from(month > today.month()));
        (Date::new(year, month, 1).ok()?, 0, "month".into())
    } else if let Some(year) = word("year") {
        (Date::new(year.parse().ok()?, 1, 1).ok()?, 0, "year".into())
    } else if let Some(ahead) = word("ahead") {
        (today, words::number(&ahead)?, word("ahead_unit")?)
    } else {
        (today, -words::number(&word("back")?)?, word("back_unit")?)
    };
    let (start, length, form) = match &*unit {
        "day" => (from, 1.day(), ("on", "%-d %B %Y")),
        "week" => (
            from.tomorrow()
                .ok()?
                .nth_weekday(-1, Weekday::Monday)
                .ok()?,
            1.week(),
            ("in", "the week of %-d %B %Y"),
        ),
        "month" => (from.first_of_month(), 1.month(), ("in", "%B %Y")),
        "year" => (from.first_of_year(), 1.year(), ("in", "%Y")),
        name => {
            let weekday = Weekday::from_monday_zero_offset(place(&WEEKDAYS, name)?).ok()?;
            let first = if count == 0 {
                from.yesterday().ok()?
            } else {
                from
            }
            .nth_weekday(if count < 0 { -1 } else { 1 }, weekday)
            .ok()?;
            return Some(Time {
                first,
                length: 1.day(),
                form: ("on", "%A %-d %B %Y"),
            });
        }
    };
    Some(Time {
        first: start.checked_add(length.checked_mul(count).ok()?).ok()?,
        length,
        form,
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_relative_date_becomes_the_one_that_it_means() {
        for (said, meant) in [
            (
                "Moves to Bath next month.",
                "Moves to Bath in January 2027.",
            ),
            ("Is away until tomorrow.", "Is away until 26 December 2026."),
            ("Married two years ago.", "Married in 2024."),
            ("Flies in 3 days.", "Flies on 28 December 2026."),
            (
                "Has an exam next Monday.",
                "Has an exam on Monday 28 December 2026.",
            ),
            (
                "Starts next week.",
                "Starts in the week of 28 December 2026.",
            ),
            ("Runs next year's fair.", "Runs 2027's fair."),
            (
                "Rests in the last week of May, as many years ago in June.",
                "Rests in the last week of May, as many years ago in June.",
            ),
        ] {
            assert_eq!(super::resolve(said, jiff::civil::date(2026, 12, 25)), meant);
        }
    }

    #[test]
    fn a_period_holds_the_days_that_its_words_mean() {
        let at = |day: &str| {
            format!("{day}T12:30:00Z")
                .parse::<jiff::Timestamp>()
                .unwrap()
                .as_millisecond()
        };
        for (text, inside, outside) in [
            ("What did we say last week?", "2026-02-03", "2026-01-20"),
            ("In March we spoke of it", "2025-03-31", "2025-04-02"),
            ("in january", "2026-01-01", "2025-01-15"),
            ("in May 2024", "2024-05-09", "2025-05-09"),
            ("last month", "2026-01-02", "2026-02-05"),
            ("three weeks ago", "2026-01-21", "2026-02-05"),
            ("yesterday", "2026-02-09", "2026-02-10"),
            ("last Friday", "2026-02-06", "2026-02-09"),
            ("last year", "2025-06-01", "2026-01-05"),
        ] {
            let (period, _) = super::period(text, at("2026-02-10"), super::Offset::UTC).unwrap();
            assert!(
                period.contains(&at(inside)) && !period.contains(&at(outside)),
                "{text}"
            );
        }
        assert!(super::period("You may march in tomorrow.", 0, super::Offset::UTC).is_none());
    }
}
