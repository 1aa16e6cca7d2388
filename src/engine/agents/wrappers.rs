//! The sources, memories and templates that chat apps put around a person's words.

use crate::text::pattern;

/// A search for the end of a block may read the whole message, so only this many are made of each kind.
const MOST_SEARCHES: usize = 64;

/// The person's words in `message`. `None` for a template that holds none.
pub fn strip(message: &str) -> Option<String> {
    // A source may close its own tag, so words between two sources count only where there are no others.
    let mut outside = outside_tags(message, true);
    if outside.iter().all(|piece| piece.trim().is_empty()) {
        outside = outside_tags(message, false);
    }
    let (is_wrapped, last) = (
        outside.len() > 1,
        outside.last().copied().unwrap_or_default(),
    );
    let mut words = outside.join("\n");
    if is_wrapped {
        let marked =
            pattern!(r"(?is)<(?:user[_-](?:query|message|input|question)|query|question)>(.*?)</");
        if let Some(marked) = marked.captures(&words) {
            return Some(marked[1].trim().to_owned());
        }
        words = pattern!(r"(?s)<!--.*?-->")
            .replace_all(&words, "")
            .into_owned();
    }
    if pattern!(r"^#+ Task:\s*\n").is_match(message)
        && (is_wrapped || pattern!(r"(?ms)^#+ \**Output.*JSON").is_match(message))
    {
        return Some(last.trim().to_owned()).filter(|last| is_wrapped && !last.is_empty());
    }
    if !words.contains('\n') {
        return Some(words.trim().to_owned());
    }
    let own = question(&words).map_or_else(|| without_blocks(&words), str::to_owned);
    Some(own.trim().to_owned())
}

/// The pieces around the tags of sources. One that is `greedy` ends on the last closing tag of its name.
fn outside_tags(message: &str, greedy: bool) -> Vec<&str> {
    let opening = pattern!(
        r"(?ix) <( (?:[\w-]+[_-]|user|web|relevant)?
                   (?: context|source|doc|document|\w*memor(?:y|ies)|retriev\w+|search|knowledge\w*|reference|attach\w+
                     | recall\w*|excerpt|snippet|passage|citation|transcript|conversation|metadata )s?
                   (?:(?-i:[_A-Z-])[\w-]*)?
                 | (?:[\w-]+[_-])?files?(?:[_-]?(?:contents?|info))? | (?:(?:chat|message|relevant)[_-]?)?history ) (?:\s[^<>]*)?>"
    );
    let (mut outside, mut rest, mut from) = (Vec::new(), message, 0);
    let mut unclosed = foldhash::HashSet::default();
    while let Some(found) = opening
        .captures_at(rest, from)
        .filter(|_| unclosed.len() < MOST_SEARCHES)
    {
        let (tag, closing) = (found.get_match(), format!("</{}>", &found[1]));
        let greedy = greedy && outside.len() < MOST_SEARCHES;
        let end = |inner: &str| {
            if greedy {
                inner.rfind(&closing)
            } else {
                inner.find(&closing)
            }
        };
        match (!unclosed.contains(&closing))
            .then(|| end(&rest[tag.end()..]))
            .flatten()
        {
            Some(length) => {
                outside.push(&rest[..tag.start()]);
                rest = &rest[tag.end() + length + closing.len()..];
                // A template names its tags in its own text, so what follows them may open with the ends of others.
                (rest, from) = (
                    &rest[pattern!(r"^(?:\s*</[\w-]+>)+")
                        .find(rest)
                        .map_or(0, |ends| ends.end())..],
                    0,
                );
            }
            None => {
                unclosed.insert(closing);
                from = tag.end();
            }
        }
    }
    outside.push(rest);
    outside
}

/// The question of a template for retrieval. A person may type "Context:" and "Question:" too, so those are not enough.
fn question(words: &str) -> Option<&str> {
    let is_template = pattern!(
        r"(?ix) (?: \b(?:us(?:e|ing)|based|go\ by|answer|according|refer|given|here)\b[^.\n]{0,40} | (?m:^)\W* )
                \b(?:following|given|provided|retrieved|relevant)\ (?:pieces\ of\ )?(?:context|documents|memories|sources|search\ results)\b
              | \bcontext\ information\b | \breference\ materials\b | \n(?:helpful\ )?answer:\s*\z"
    );
    let section = pattern!(
        r"(?imsx) ^[\#*\ -]*(?:(?:user|my)\ )?(?:question|query)(?:\ is)?\**:\**(?<words>.*?)
                  (?: ^[\#*\ -]*(?:(?:\w+\ )?answer | (?<sources>context|references?|sources|documents)(?:\ \w+)?)\**: | \z )"
    );
    // A source may hold questions of its own, before the user's or after it.
    let sections = || section.captures_iter(words);
    let before_sources = || sections().find(|found| found.name("sources").is_some());
    let found = is_template
        .is_match(words)
        .then(|| before_sources().or_else(|| sections().last()))??;
    Some(found.name("words")?.as_str())
}

/// Without sources in brackets or fences, and without the list of another memory tool.
fn without_blocks(words: &str) -> String {
    let block = pattern!(
        r"(?imx) ^\W*(?:relevant|retrieved|user|stored|recalled)\ (?:user\ )?(?:memories|context)\b[^\n:]{0,40}:?\W*?\n(?:\s*(?:[-*•]|[0-9]+\.)\ .*\n?)+
               | ^\[(?:context|source|document)\b[^\]\n]*\] (?s:.*) \[(?:end\ |/)(?:context|source|document)\b[^\]\n]*\]
               | ^attached\ document\(s\):\s*``` (?s:.*) ```"
    );
    block.replacen(words, MOST_SEARCHES, "").into_owned()
}
