//! Times as people name them, such as "last week".
//!
//! Only English phrases are understood. For other languages the writer of a fact is told the date,
//! and the reader sees it beside the fact.

use std::ops::Range;

use jiff::civil::{Date, Weekday};
use jiff::tz::Offset;
use jiff::{Span, Timestamp, ToSpan};
use regex::{Captures, Regex};

use crate::text::{pattern, words};

/// In milliseconds.
const DAY: i64 = 86_400_000;
const WEEKDAYS: [&str; 7] = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];
const MONTHS: [&str; 12] = [
    "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec",
];

/// Turns "next month" into the month that it means today, since a fact is read long after it is
/// learned.
pub fn resolve(text: &str, today: Date) -> String {
    let resolved = grammar().replace_all(text, |found: &Captures<'_>| {
        Mention(found)
            .written_out(today)
            .unwrap_or_else(|| found[0].to_owned())
    });
    resolved.into_owned()
}

/// The first past time that a question names, in Unix milliseconds, and the bytes that name it.
pub fn period(text: &str, now: i64, zone: Offset) -> Option<(Range<i64>, Range<usize>)> {
    grammar().captures_iter(text).find_map(|found| {
        let period = Mention(&found).past_period(now, zone)?;
        Some((period, found.get_match().range()))
    })
}

fn grammar() -> &'static Regex {
    pattern!(
        r"(?ix)\b(?<before>(?:by|until|till|since|from|for|of|before|after|every|the)\ )?
        (?: (?<day>today|tonight|tomorrow|yesterday)
          | (?<which>this|next|last|past)
            \ (?<unit>week|month|year|(?:mon|tues|wednes|thurs|fri|satur|sun)day)
          | in\ (?<ahead>[0-9]{1,3}|[a-z]{3,6})\ (?<ahead_unit>day|week|month|year)s
          | (?<back>[0-9]{1,3}|[a-z]{1,6})\ (?<back_unit>day|week|month|year)s?\ ago
          | (?:in|last|during)
            \ (?<month>january|february|march|april|may|june
                |july|august|september|october|november|december)
            (?:,?\ (?<of>20[0-9]{2}))?
          | in\ (?<year>20[0-9]{2})
        )\b(?<possessive>['’]s)?"
    )
}

/// One match of the [`grammar`].
struct Mention<'a>(&'a Captures<'a>);

impl Mention<'_> {
    /// The mention with a date in place of its relative words. `None` if it has none.
    fn written_out(&self, today: Date) -> Option<String> {
        if !self.is_relative() {
            return None;
        }
        let time = self.time(today)?;
        let date = time.first.strftime(time.unit.format());
        Some(match (self.group("before"), self.group("possessive")) {
            ("", "") => format!("{} {date}", time.unit.preposition()),
            (before, possessive) => format!("{before}{date}{possessive}"),
        })
    }

    /// "The last week of May" is no time relative to today, and "in May" may lie either way.
    fn is_relative(&self) -> bool {
        !matches!(&*self.group("before").to_lowercase(), "the " | "every ")
            && !self.reaches_until_now()
            && self.group("month").is_empty()
            && self.group("year").is_empty()
    }

    /// "The past week" ends now, while "last week" is a week of the calendar.
    fn reaches_until_now(&self) -> bool {
        self.group("which").eq_ignore_ascii_case("past")
    }

    /// The period is wider than the words say, since people are vague and few apps give their time
    /// zone. `None` for a time in the future.
    fn past_period(&self, now: i64, zone: Offset) -> Option<Range<i64>> {
        let today = zone
            .to_datetime(Timestamp::from_millisecond(now).ok()?)
            .date();
        let time = self.time(today).filter(|time| time.first <= today)?;
        let start = midnight(time.first, zone)?;
        let end = midnight(time.first.checked_add(time.unit.length()).ok()?, zone)?;
        let length = end - start;
        if self.reaches_until_now() {
            return Some(now - length - DAY / 2..i64::MAX);
        }
        let is_vague = !self.group("back").is_empty() || time.unit == Unit::Week;
        let margin = DAY / 2 + if is_vague { length / 2 } else { 0 };
        if end > now {
            return Some(start - margin..i64::MAX);
        }
        // A time that is over does not take in what was said just now.
        Some(start - margin..(end + margin).min(now - DAY / 4))
    }

    fn time(&self, today: Date) -> Option<Time> {
        if let Some(day) = self.word("day") {
            Unit::Day.counted_from(today, direction(&day))
        } else if let Some(which) = self.word("which") {
            self.unit("unit")?.counted_from(today, direction(&which))
        } else if let Some(month) = self.word("month") {
            Unit::Month.counted_from(self.first_of_month(&month, today)?, 0)
        } else if let Some(year) = self.word("year") {
            Unit::Year.counted_from(Date::new(year.parse().ok()?, 1, 1).ok()?, 0)
        } else if let Some(ahead) = self.word("ahead") {
            self.unit("ahead_unit")?
                .counted_from(today, words::number(&ahead)?)
        } else {
            let back = words::number(&self.word("back")?)?;
            self.unit("back_unit")?.counted_from(today, -back)
        }
    }

    /// Without a year, a month is the latest one of its name that has begun.
    fn first_of_month(&self, name: &str, today: Date) -> Option<Date> {
        let month = position(&MONTHS, name)? + 1;
        let year = match self.group("of").parse() {
            Ok(year) => year,
            Err(_) if month > today.month() => today.year() - 1,
            Err(_) => today.year(),
        };
        Date::new(year, month, 1).ok()
    }

    fn unit(&self, group: &str) -> Option<Unit> {
        Unit::named(&self.word(group)?)
    }

    /// The text of a group in lower case, if the group matched.
    fn word(&self, group: &str) -> Option<String> {
        Some(self.0.name(group)?.as_str().to_lowercase())
    }

    /// The text of a group as it was written, or an empty one.
    fn group(&self, name: &str) -> &str {
        self.0.name(name).map_or("", |group| group.as_str())
    }
}

/// A day, a week, a month or a year of the calendar.
struct Time {
    first: Date,
    unit: Unit,
}

#[derive(Clone, Copy, Eq, PartialEq)]
enum Unit {
    Day,
    Weekday(Weekday),
    Week,
    Month,
    Year,
}

impl Unit {
    fn named(name: &str) -> Option<Self> {
        Some(match name {
            "day" => Self::Day,
            "week" => Self::Week,
            "month" => Self::Month,
            "year" => Self::Year,
            _ => Self::Weekday(Weekday::from_monday_zero_offset(position(&WEEKDAYS, name)?).ok()?),
        })
    }

    /// The time that lies `count` units after the one that holds `date`.
    fn counted_from(self, date: Date, count: i64) -> Option<Time> {
        let current = match self {
            Self::Weekday(weekday) => {
                let first = nearest(weekday, date, count)?;
                return Some(Time { first, unit: self });
            }
            Self::Day => date,
            Self::Week => date
                .tomorrow()
                .ok()?
                .nth_weekday(-1, Weekday::Monday)
                .ok()?,
            Self::Month => date.first_of_month(),
            Self::Year => date.first_of_year(),
        };
        let distance = self.length().checked_mul(count).ok()?;
        let first = current.checked_add(distance).ok()?;
        Some(Time { first, unit: self })
    }

    fn length(self) -> Span {
        match self {
            Self::Day | Self::Weekday(_) => 1.day(),
            Self::Week => 1.week(),
            Self::Month => 1.month(),
            Self::Year => 1.year(),
        }
    }

    fn preposition(self) -> &'static str {
        match self {
            Self::Day | Self::Weekday(_) => "on",
            Self::Week | Self::Month | Self::Year => "in",
        }
    }

    fn format(self) -> &'static str {
        match self {
            Self::Day => "%-d %B %Y",
            Self::Weekday(_) => "%A %-d %B %Y",
            Self::Week => "the week of %-d %B %Y",
            Self::Month => "%B %Y",
            Self::Year => "%Y",
        }
    }
}

/// "Last Friday" and "next Friday" are never today, but "this Friday" may be.
fn nearest(weekday: Weekday, today: Date, direction: i64) -> Option<Date> {
    let date = match direction {
        ..0 => today.nth_weekday(-1, weekday),
        0 => today.yesterday().ok()?.nth_weekday(1, weekday),
        1.. => today.nth_weekday(1, weekday),
    };
    date.ok()
}

fn direction(word: &str) -> i64 {
    match word {
        "tomorrow" | "next" => 1,
        "yesterday" | "last" | "past" => -1,
        _ => 0,
    }
}

/// Which of the abbreviated `names` a word is.
fn position(names: &[&str], word: &str) -> Option<i8> {
    Some(names.iter().position(|name| word.starts_with(name))? as i8)
}

fn midnight(date: Date, zone: Offset) -> Option<i64> {
    Some(zone.to_timestamp(date.into()).ok()?.as_millisecond())
}

#[cfg(test)]
mod tests {
    fn at(day: &str) -> i64 {
        let noon: jiff::Timestamp = format!("{day}T12:30:00Z").parse().unwrap();
        noon.as_millisecond()
    }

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
            assert!(period.contains(&at(inside)), "{text}");
            assert!(!period.contains(&at(outside)), "{text}");
        }
        assert!(super::period("You may march in tomorrow.", 0, super::Offset::UTC).is_none());
    }
}
