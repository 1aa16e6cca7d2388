//! Exact comparison of what people and models copy from one another.
//!
//! A copy may differ in letter case, in spacing, and in the punctuation around its words. Anything
//! else makes another text: "1.5 mg" is not "15 mg", and "< 0" is not "> 0".

/// Marks that open or close a word, and are no part of it.
const OPENING_MARKS: &str = "\"'([*_`«„¿¡…";
const CLOSING_MARKS: &str = "\"')]*_`»…,.;:!?";
/// Scripts without spaces put these between their words.
const WIDE_MARKS: &str = "。、，！？；：「」『』（）";

/// A text in the form in which two copies of it are equal.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Phrase(String);

impl Phrase {
    pub fn of(text: &str) -> Self {
        let plain = text
            .to_lowercase()
            .replace(['‘', '’'], "'")
            .replace(['“', '”'], "\"")
            .replace(|mark| WIDE_MARKS.contains(mark), "");
        let words: Vec<&str> = plain
            .split_whitespace()
            .map(without_marks)
            .filter(|word| !word.is_empty())
            .collect();
        Self(words.join(" "))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether `part` stands in this phrase, without beginning or ending within a word.
    pub fn holds(&self, part: &Self) -> bool {
        if part.is_empty() {
            return false;
        }
        self.0.match_indices(&part.0).any(|(start, found)| {
            let before = self.0[..start].chars().next_back();
            let after = self.0[start + found.len()..].chars().next();
            !before.is_some_and(continues_a_word) && !after.is_some_and(continues_a_word)
        })
    }
}

fn without_marks(word: &str) -> &str {
    word.trim_start_matches(|mark| OPENING_MARKS.contains(mark))
        .trim_end_matches(|mark| CLOSING_MARKS.contains(mark))
}

/// Only ASCII counts, since a script without spaces has a letter on both sides of every word.
fn continues_a_word(neighbour: char) -> bool {
    neighbour.is_ascii_alphanumeric() || neighbour == '.'
}

#[cfg(test)]
mod tests {
    use super::Phrase;

    #[test]
    fn a_copy_may_differ_in_case_spacing_and_outer_punctuation() {
        assert_eq!(Phrase::of("“I don’t  swim.”"), Phrase::of("i don't swim"));
    }

    #[test]
    fn a_sign_makes_another_text() {
        for (one, other) in [
            ("1.5 mg", "15 mg"),
            ("balance < 0", "balance > 0"),
            ("-5 degrees", "5 degrees"),
            ("uses C++", "uses C"),
        ] {
            assert_ne!(Phrase::of(one), Phrase::of(other));
        }
    }

    #[test]
    fn a_part_is_made_of_whole_words() {
        for (whole, part, is_held) in [
            ("I take 15 mg, daily.", "take 15 mg daily", true),
            ("I take 15 mg.", "5 mg", false),
            ("I take 1.5 mg.", "5 mg", false),
            ("我住在北京。很好", "住在北京", true),
            ("Anything.", "…", false),
        ] {
            assert_eq!(
                Phrase::of(whole).holds(&Phrase::of(part)),
                is_held,
                "{part}"
            );
        }
    }
}
