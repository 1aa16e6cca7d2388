//! Turns "next month" into the month that it means today, since a fact is read long after it is learned.

use jiff::civil::{Date, Weekday};
use jiff::{Span, ToSpan};
use regex::Captures;

use crate::text::{pattern, words};

const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// English phrases alone. For other languages the writer is told the date, and the reader sees it beside the fact.
pub fn resolve(text: &str, today: Date) -> String {
    let phrase = pattern!(
        r"(?ix)\b(?<before>(?:by|until|till|since|from|for|of|before|after|every|the)\ )?
        (?: (?<day>today|tonight|tomorrow|yesterday)
        | (?<which>this|next|last)\ (?<unit>week|month|year|(?:mon|tues|wednes|thurs|fri|satur|sun)day)
        | in\ (?<ahead>[0-9]{1,3}|[a-z]{3,6})\ (?<ahead_unit>day|week|month|year)s
        | (?<back>[0-9]{1,3}|[a-z]{1,6})\ (?<back_unit>day|week|month|year)s?\ ago )\b(?<owns>['’]s)?"
    );
    let replace = |found: &Captures<'_>| {
        let text = |name: &str| found.name(name).map_or("", |part| part.as_str());
        // "The last week of May" is no time relative to today.
        let is_relative = !["the ", "every "].contains(&&*text("before").to_lowercase());
        match meant(found, today).filter(|_| is_relative) {
            Some((preposition, time)) if text("before").is_empty() && text("owns").is_empty() => {
                format!("{preposition} {time}")
            }
            Some((_, time)) => format!("{}{time}{}", text("before"), text("owns")),
            None => found[0].to_owned(),
        }
    };
    phrase.replace_all(text, replace).into_owned()
}

/// The time, and the preposition that goes with it.
fn meant(found: &Captures<'_>, today: Date) -> Option<(&'static str, String)> {
    let word = |name: &str| found.name(name).map(|word| word.as_str().to_lowercase());
    let (count, unit) = match (word("day"), word("which"), word("ahead")) {
        (Some(day), ..) => (i64::from(day == "tomorrow") - i64::from(day == "yesterday"), "day".to_owned()),
        (_, Some(which), _) => (i64::from(which == "next") - i64::from(which == "last"), word("unit")?),
        (.., Some(ahead)) => (words::number(&ahead)?, word("ahead_unit")?),
        _ => (-words::number(&word("back")?)?, word("back_unit")?),
    };
    let moved = |span: Span| today.checked_add(span).ok();
    let (preposition, date, form) = match &*unit {
        "day" => ("on", moved(count.days())?, "%-d %B %Y"),
        "week" => {
            let since_monday = i64::from(today.weekday().to_monday_zero_offset());
            ("in", moved((7 * count - since_monday).days())?, "the week of %-d %B %Y")
        }
        "month" => ("in", moved(count.months())?, "%B %Y"),
        "year" => ("in", moved(count.years())?, "%Y"),
        name => {
            let weekday = Weekday::from_monday_zero_offset(WEEKDAYS.iter().position(|day| *day == name)? as i8).ok()?;
            let from = if count == 0 { today.yesterday().ok()? } else { today };
            ("on", from.nth_weekday(if count < 0 { -1 } else { 1 }, weekday).ok()?, "%A %-d %B %Y")
        }
    };
    Some((preposition, date.strftime(form).to_string()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_relative_date_becomes_the_one_that_it_means() {
        for (said, meant) in [
            ("Moves to Bath next month.", "Moves to Bath in January 2027."),
            ("Is away until tomorrow.", "Is away until 26 December 2026."),
            ("Married two years ago.", "Married in 2024."),
            ("Flies in 3 days.", "Flies on 28 December 2026."),
            ("Has an exam next Monday.", "Has an exam on Monday 28 December 2026."),
            ("Starts next week.", "Starts in the week of 28 December 2026."),
            ("Runs next year's fair.", "Runs 2027's fair."),
            (
                "Rests in the last week of May, and many years ago too.",
                "Rests in the last week of May, and many years ago too.",
            ),
        ] {
            assert_eq!(super::resolve(said, jiff::civil::date(2026, 12, 25)), meant);
        }
    }
}
