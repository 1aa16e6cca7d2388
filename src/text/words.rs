//! Words and their stems, in any script.

use std::collections::BTreeSet;

use icu_segmenter::{SentenceSegmenter, WordSegmenter};
use rust_stemmers::{Algorithm, Stemmer};

const COMMON: &str = "a about after again all also am an and any are as at be been but by can could did do does for \
    from had has have he her his how i if in into is it its me my of on or our s she so t than that the their them \
    then there these they this to up us was we were what when where which who why will with would you your";

/// Words of greeting, thanks and asking, which say nothing of a subject.
const SMALL_TALK: &str = "hi hello hey hiya morning afternoon evening night bye goodbye thanks thank cheers please ok \
    okay yes yeah yep no nope not sure fine good great nice cool perfect awesome lol haha sorry welcome know got go ahead \
    continue sounds see later doing going well very much really just lot ll m re ve d don right alright help need want \
    tell remind remember recall said say mention mentioned told talk talked ever recommend suggest some any might find";

/// Lower-case words. Chinese, Japanese and Thai are split by dictionary.
pub fn split(text: &str) -> Vec<String> {
    let segmenter = WordSegmenter::new_dictionary(Default::default());
    let mut words = Vec::new();
    let mut start = 0;
    for end in segmenter.segment_str(text) {
        let pieces = text[start..end].split(|c: char| c.is_ascii_punctuation() || c == '’');
        words.extend(
            pieces
                .filter(|piece| piece.chars().any(char::is_alphanumeric))
                .map(str::to_lowercase),
        );
        start = end;
    }
    words
}

/// Each with the white space after it. A line ends one too.
pub fn sentences(text: &str) -> impl Iterator<Item = &str> {
    let mut start = 0;
    SentenceSegmenter::new(Default::default())
        .segment_str(text)
        .filter_map(move |end| {
            // A list's number is no sentence, and a mark within a word, such as a password, ends none.
            let is_number =
                end - start <= 6 && super::pattern!(r"^ *[0-9]+\. +$").is_match(&text[start..end]);
            let is_within = text[..end].ends_with(|c: char| c.is_ascii_graphic());
            (start < end && (end == text.len() || !(is_number || is_within)))
                .then(|| &text[std::mem::replace(&mut start, end)..end])
        })
}

pub fn stem(word: &str) -> String {
    Stemmer::create(Algorithm::English).stem(word).into_owned()
}

/// The opening that a stem shares with its relatives, whatever their endings: "allergy" and "allergic", "кухня" and
/// "кухни", or a Korean noun under each of its particles. It is the stem itself where that is short, or no word.
pub fn root(stem: &str) -> &str {
    let letters = match stem.chars().next().unwrap_or_default() {
        _ if !stem.chars().all(char::is_alphabetic) => return stem,
        // A noun of one syllable leaves room for a particle.
        '가'..='힣'
            if super::pattern!(
                "^.(?:[은는이가을를에의도와과랑로만]|에서|에는|으로|에게|이랑|까지|부터|한테|처럼|보다)$"
            )
            .is_match(stem) =>
        {
            1
        }
        '가'..='힣' => 2,
        ..'\u{370}' => 5,
        _ => 4,
    };
    let opening = &stem[..stem
        .char_indices()
        .nth(letters)
        .map_or(stem.len(), |(end, _)| end)];
    // After three Cyrillic letters, a vowel is likely an ending.
    opening
        .strip_suffix(|last| "аеиоуыюя".contains(last))
        .filter(|rest| rest.chars().count() == 3)
        .unwrap_or(opening)
}

/// Whether a word is too common to tell two texts apart.
pub fn is_common(word: &str) -> bool {
    let particle = word.chars().count() == 1
        && word
            .chars()
            .all(|c| matches!(c, '\u{3040}'..='\u{309f}' | '的' | '了' | '是'));
    particle || COMMON.split(' ').any(|common| common == word)
}

/// The stems of the words that carry meaning, with repeats.
pub fn stems(text: &str) -> impl Iterator<Item = String> + use<> {
    split(text)
        .into_iter()
        .filter(|word| !is_common(word))
        .map(|word| stem(&word))
}

pub fn meaningful(text: &str) -> BTreeSet<String> {
    stems(text).collect()
}

/// The share of `part` that is also in `whole`.
pub fn overlap<T: Ord>(part: &BTreeSet<T>, whole: &BTreeSet<T>) -> f64 {
    part.intersection(whole).count() as f64 / part.len().max(1) as f64
}

/// Letters and digits alone, in lower case: the form in which two phrases count as the same.
pub fn bare(text: &str) -> String {
    text.chars()
        .filter(|c| c.is_alphanumeric())
        .flat_map(char::to_lowercase)
        .collect()
}

/// A small number, in digits or as an English word in lower case.
pub fn number(word: &str) -> Option<i64> {
    const WORDS: [&str; 12] = [
        "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven",
        "twelve",
    ];
    let word = if matches!(word, "a" | "an") {
        "one"
    } else {
        word
    };
    word.parse()
        .ok()
        .or_else(|| Some(WORDS.iter().position(|number| *number == word)? as i64 + 1))
}

/// The stems that tell what a text's opening is about.
pub fn telling_stems(text: &str) -> Vec<String> {
    const OPENING_BYTES: usize = 1800;
    let tells =
        |word: &&String| !is_common(word) && !SMALL_TALK.split(' ').any(|small| small == *word);
    split(&text[..text.floor_char_boundary(OPENING_BYTES)])
        .iter()
        .filter(tells)
        .map(|word| stem(word))
        .collect()
}
