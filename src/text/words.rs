//! Splits text into words and sentences in any script, and reduces words to a form that compares.

use std::collections::BTreeSet;

use icu_segmenter::{SentenceSegmenter, WordSegmenter};
use rust_stemmers::{Algorithm, Stemmer};

use super::pattern;

/// English words that nearly every text has.
const COMMON: &str = "\
    a about after again all also am an and any are as at be been but by can could did do does \
    for from had has have he her his how i if in into is it its me my of on or our s she so t \
    than that the their them then there these they this to up us was we were what when where \
    which who why will with would you your";

/// Words of greeting, thanks and asking, which say nothing of a subject.
const SMALL_TALK: &str = "\
    hi hello hey hiya morning afternoon evening night bye goodbye thanks thank cheers please ok \
    okay yes yeah yep no nope not sure fine good great nice cool perfect awesome lol haha sorry \
    welcome know got go ahead continue sounds see later doing going well very much really just \
    lot ll m re ve d don right alright help need want tell remind remember recall said say \
    mention mentioned told talk talked ever recommend suggest some any might find";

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

/// The sentences of a text, each with the white space after it. A line break ends one too.
pub fn sentences(text: &str) -> impl Iterator<Item = &str> {
    let mut breaks = SentenceSegmenter::new(Default::default()).segment_str(text);
    let mut start = 0;
    std::iter::from_fn(move || {
        let end = breaks
            .find(|end| start < *end && (*end == text.len() || is_sentence(&text[start..*end])))?;
        let sentence = &text[start..end];
        start = end;
        Some(sentence)
    })
}

/// Whether the segmenter was right to break after `candidate`. A list's number is no sentence, and
/// a mark within a word, such as a password, ends none.
fn is_sentence(candidate: &str) -> bool {
    const LONGEST_LIST_NUMBER: usize = 6;
    let is_list_number =
        candidate.len() <= LONGEST_LIST_NUMBER && pattern!(r"^ *[0-9]+\. +$").is_match(candidate);
    let ends_within_word = candidate.ends_with(|c: char| c.is_ascii_graphic());
    !is_list_number && !ends_within_word
}

pub fn stem(word: &str) -> String {
    Stemmer::create(Algorithm::English).stem(word).into_owned()
}

/// The opening that a stem shares with its relatives, whatever their endings: "allergy" and
/// "allergic", "кухня" and "кухни", or a Korean noun under each of its particles. It is the stem
/// itself where that is short, or no word.
pub fn root(stem: &str) -> &str {
    if !stem.chars().all(char::is_alphabetic) {
        return stem;
    }
    let opening = match stem.char_indices().nth(letters_in_root(stem)) {
        Some((end, _)) => &stem[..end],
        None => stem,
    };
    // After three Cyrillic letters, a vowel is likely an ending.
    match opening.strip_suffix(|last| "аеиоуыюя".contains(last)) {
        Some(rest) if rest.chars().count() == 3 => rest,
        _ => opening,
    }
}

/// Fewer letters join more relatives, and more strangers too. Chosen by judgement for each script.
fn letters_in_root(stem: &str) -> usize {
    /// The Latin letters all come before Greek.
    const FIRST_GREEK: char = '\u{370}';
    match stem.chars().next().unwrap_or_default() {
        '가'..='힣' if is_syllable_with_particle(stem) => 1,
        '가'..='힣' => 2,
        ..FIRST_GREEK => 5,
        _ => 4,
    }
}

fn is_syllable_with_particle(korean: &str) -> bool {
    pattern!(
        "(?x) ^.(?: [은는이가을를에의도와과랑로만]
            |에서|에는|으로|에게|이랑|까지|부터|한테|처럼|보다 )$"
    )
    .is_match(korean)
}

/// Whether a word is too common to tell two texts apart.
pub fn is_common(word: &str) -> bool {
    // One hiragana, or one of these Chinese characters, is a particle.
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

/// The [`stems`] of a text, without repeats.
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
    if let Ok(number) = word.parse() {
        return Some(number);
    }
    let position = WORDS.iter().position(|number| *number == word)?;
    Some(position as i64 + 1)
}

/// The stems that tell what a text's opening is about.
pub fn telling_stems(text: &str) -> Vec<String> {
    /// Bounds the work on a long text, whose subject is mostly named early. Chosen by judgement.
    const OPENING_BYTES: usize = 1800;
    split(&text[..text.floor_char_boundary(OPENING_BYTES)])
        .iter()
        .filter(|word| !is_common(word) && !is_small_talk(word))
        .map(|word| stem(word))
        .collect()
}

fn is_small_talk(word: &str) -> bool {
    SMALL_TALK.split(' ').any(|small| small == word)
}
