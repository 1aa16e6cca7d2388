//! Assertions that show their values when they fail. Each takes a message last, as `assert!` does.

/// Checks that a text or a list holds something.
macro_rules! assert_contains {
    ($($all:tt)+) => {
        assert_that!(|whole, part| whole.contains(part), "does not hold", $($all)+)
    };
}

/// Checks that a text or a list does not hold something.
macro_rules! assert_lacks {
    ($($all:tt)+) => { assert_that!(|whole, part| !whole.contains(part), "holds", $($all)+) };
}

macro_rules! assert_starts_with {
    ($($all:tt)+) => {
        assert_that!(|whole, part| whole.starts_with(part), "does not start with", $($all)+)
    };
}

macro_rules! assert_ends_with {
    ($($all:tt)+) => {
        assert_that!(|whole, part| whole.ends_with(part), "does not end with", $($all)+)
    };
}

/// Checks that a value is in a range.
macro_rules! assert_within {
    ($($all:tt)+) => { assert_that!(|value, range| range.contains(value), "is not in", $($all)+) };
}

macro_rules! assert_lt {
    ($($all:tt)+) => { assert_that!(|left, right| *left < right, "is not below", $($all)+) };
}

macro_rules! assert_le {
    ($($all:tt)+) => { assert_that!(|left, right| *left <= right, "is above", $($all)+) };
}

macro_rules! assert_gt {
    ($($all:tt)+) => { assert_that!(|left, right| *left > right, "is not above", $($all)+) };
}

macro_rules! assert_ge {
    ($($all:tt)+) => { assert_that!(|left, right| *left >= right, "is below", $($all)+) };
}

/// The body of the macros above: evaluates two values once, and prints both unless `holds`.
macro_rules! assert_that {
    (
        |$a:ident, $b:ident| $holds:expr, $complaint:literal,
        $left:expr, $right:expr $(, $($message:expr),+)? $(,)?
    ) => {
        // Unlike `let`, `match` keeps the temporaries that the values borrow from.
        match (&$left, $right) {
            ($a, $b) => assert!(
                $holds,
                "`{}` {} {:?}\n  value: {:?}\n{}",
                stringify!($left),
                $complaint,
                $b,
                $a,
                String::new() $(+ &format!($($message),+))?,
            ),
        }
    };
}

pub(crate) use {
    assert_contains, assert_ends_with, assert_ge, assert_gt, assert_lacks, assert_le, assert_lt,
    assert_starts_with, assert_that, assert_within,
};
