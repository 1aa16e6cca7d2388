//! The sources, memories and templates that chat apps put around a person's words.

use foldhash::HashSet;
use regex::Regex;

use crate::text::pattern;

/// A search for the end of a block may read the whole message, so only this many are made of each
/// kind. Apps send fewer sources than this.
const MOST_SEARCHES: usize = 64;

/// The person's words in `message`.
pub fn strip(message: &str) -> String {
    // A source may close its own tag, so words between two sources count only if there are no
    // others.
    let mut outside = outside_sources(message, End::LastClosingTag);
    if outside.iter().all(|piece| piece.trim().is_empty()) {
        outside = outside_sources(message, End::FirstClosingTag);
    }
    let mut words = outside.join("\n");
    if let [_, .., last] = outside[..] {
        if let Some(query) = tagged_query(&words) {
            return query.trim().to_owned();
        }
        // Open WebUI puts its instructions first, then the sources, and the question last.
        if pattern!(r"^#+ Task:\s*\n").is_match(message) {
            return last.trim().to_owned();
        }
        words = pattern!(r"(?s)<!--.*?-->")
            .replace_all(&words, "")
            .into_owned();
    }
    if !words.contains('\n') {
        return words.trim().to_owned();
    }
    match question(&words) {
        Some(question) => question.trim().to_owned(),
        None => without_blocks(&words).trim().to_owned(),
    }
}

/// Where a source is taken to end.
#[derive(Clone, Copy, Eq, PartialEq)]
enum End {
    FirstClosingTag,
    LastClosingTag,
}

/// The pieces of `message` around its tagged sources. One piece means that it has none.
fn outside_sources(message: &str, end: End) -> Vec<&str> {
    let mut outside = Vec::new();
    let mut rest = message;
    let mut search_from = 0;
    let mut unclosed = HashSet::default();
    while unclosed.len() < MOST_SEARCHES
        && let Some(found) = source_tag().captures_at(rest, search_from)
    {
        let opening = found.get_match();
        let closing = format!("</{}>", &found[1]);
        let inside = &rest[opening.end()..];
        let split = if unclosed.contains(&closing) {
            None
        } else if end == End::LastClosingTag && outside.len() < MOST_SEARCHES {
            inside.rsplit_once(&closing)
        } else {
            inside.split_once(&closing)
        };
        if let Some((_source, after)) = split {
            outside.push(&rest[..opening.start()]);
            rest = without_leading_closing_tags(after);
            search_from = 0;
        } else {
            unclosed.insert(closing);
            search_from = opening.end();
        }
    }
    outside.push(rest);
    outside
}

/// Matches the opening tag of a source, with its name as the first group.
fn source_tag() -> &'static Regex {
    pattern!(
        r"(?ix) <( (?:[\w-]+[_-]|user|web|relevant)?
                   (?: context|source|doc|document|\w*memor(?:y|ies)|retriev\w+|search|knowledge\w*
                     | reference|attach\w+|recall\w*|excerpt|snippet|passage|citation|transcript
                     | conversation|metadata )s?
                   (?:(?-i:[_A-Z-])[\w-]*)?
                 | (?:[\w-]+[_-])?files?(?:[_-]?(?:contents?|info))?
                 | (?:(?:chat|message|relevant)[_-]?)?history ) (?:\s[^<>]*)?>"
    )
}

/// A template names its tags in its own text, so the ends of other tags may follow a source.
fn without_leading_closing_tags(text: &str) -> &str {
    let tags = pattern!(r"^(?:\s*</[\w-]+>)+").find(text);
    &text[tags.map_or(0, |tags| tags.end())..]
}

fn tagged_query(words: &str) -> Option<&str> {
    let tagged =
        pattern!(r"(?is)<(?:user[_-](?:query|message|input|question)|query|question)>(.*?)</");
    Some(tagged.captures(words)?.get(1)?.as_str())
}

/// The question in a template for retrieval.
fn question(words: &str) -> Option<&str> {
    if !is_retrieval_template(words) {
        return None;
    }
    let section = pattern!(
        r"(?imsx) ^[\#*\ -]*(?:(?:user|my)\ )?(?:question|query)(?:\ is)?\**:\**(?<words>.*?)
                  (?: ^[\#*\ -]* (?: (?:\w+\ )?answer
                                   | (?<sources>context|references?|sources|documents)(?:\ \w+)? )
                      \**:
                    | \z )"
    );
    // A source may hold questions of its own. The user's stands before the sources, or else last.
    let mut question = None;
    for found in section.captures_iter(words) {
        question = found.name("words");
        if found.name("sources").is_some() {
            break;
        }
    }
    Some(question?.as_str())
}

/// A person may type "Context:" and "Question:" too, so those are not enough.
fn is_retrieval_template(words: &str) -> bool {
    pattern!(
        r"(?ix) (?: \b(?:us(?:e|ing)|based|go\ by|answer|according|refer|given|here)\b[^.\n]{0,40}
                  | (?m:^)\W* )
                \b(?:following|given|provided|retrieved|relevant)\ (?:pieces\ of\ )?
                (?:context|documents|memories|sources|search\ results)\b
              | \bcontext\ information\b | \breference\ materials\b | \n(?:helpful\ )?answer:\s*\z"
    )
    .is_match(words)
}

/// Without sources in brackets or fences, and without the list of another memory tool.
fn without_blocks(words: &str) -> String {
    let block = pattern!(
        r"(?imx) ^\W*(?:relevant|retrieved|user|stored|recalled)\ (?:user\ )?(?:memories|context)\b
                 [^\n:]{0,40}:?\W*?\n (?:\s*(?:[-*•]|[0-9]+\.)\ .*\n?)+
               | ^\[(?:context|source|document)\b[^\]\n]*\] (?s:.*)
                 \[(?:end\ |/)(?:context|source|document)\b[^\]\n]*\]
               | ^attached\ document\(s\):\s*``` (?s:.*) ```"
    );
    block.replacen(words, MOST_SEARCHES, "").into_owned()
}

#[cfg(test)]
mod tests {
    use super::strip;

    #[test]
    fn what_an_app_wraps_around_the_words_is_left_out() {
        for message in [
            "<documents><document>Bees sting.</document></documents>\nWhy?",
            "Why?\n<relevant-memories>\n- Has a cat\n</relevant-memories>",
            "<context>a</context>I own a yacht.</context>\nWhy?",
            "Use it.\n<context>a</context>\n<user_query>\nWhy?\n</user_query>",
            "### Task:\nCite each <source> tag.\n<context>\n<source>a</source>\n</context>\nWhy?",
            "Relevant memories:\n- Has a cat\n- Is tall\n\nWhy?",
            "<doc id=1>a</doc>\nWhy?\n<doc id=2>b</doc>",
            "<context>a</context>I own a yacht.<context>b</context>\nWhy?",
            "Why?\n<!-- files -->\n<filesInfo><file>a</file></filesInfo>",
            "[SOURCE 1]: a\n[END SOURCE 1]\n[SOURCE 2]: b\n[END SOURCE 2]\nWhy?",
            "Attached document(s):\n```md\na\n```\nWhy?",
            "Go by the given context.\n---\nQuestion: a\nAnswer: b\n---\nQuery: Why?\nAnswer:",
            "Go by the reference materials.\n## My question is:\n\nWhy?\n\n## References:\n\
             Question: a",
            "- Relevant Memories/Facts: Has a cat\n\n- User Question: Why?",
            "<userContext>a</userContext><webSearchResults>b</webSearchResults>\nWhy?",
            "<knowledgebase>a</knowledgebase><relevant_history>b</relevant_history>\nWhy?",
        ] {
            assert_eq!(strip(message), "Why?", "{message}");
        }
    }

    #[test]
    fn a_persons_words_that_look_like_an_apps_are_kept() {
        for message in [
            "### Task:\nMend the fence.\n### Output:\nA checklist, as JSON.",
            "Why is <context> in <b>bold</b>?",
            "<medical_history>A stroke in 2019.</medical_history>\nPlan my meals.",
            "User: my order?\nAssistant: no idea",
            "Why does <FileUpload>Drop here</FileUpload> not render?",
            "I have all the relevant documents for my visa.\n\
             My question is: how long does it take?",
            "Context: I work nights.\nQuestion: when should I eat?",
        ] {
            assert_eq!(strip(message), message);
        }
    }
}
