//! The sources, memories and templates that chat apps put around a person's words.

use crate::text::pattern;

/// A search for the end of a block may read the whole message, so only this many are made of each kind.
const MOST_SEARCHES: usize = 64;

/// The person's words in `message`.
pub fn strip(message: &str) -> String {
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
            return marked[1].trim().to_owned();
        }
        words = pattern!(r"(?s)<!--.*?-->")
            .replace_all(&words, "")
            .into_owned();
    }
    // Open WebUI puts its instructions first, then the sources, and the question last.
    if is_wrapped && pattern!(r"^#+ Task:\s*\n").is_match(message) {
        return last.trim().to_owned();
    }
    if !words.contains('\n') {
        return words.trim().to_owned();
    }
    let own = question(&words).map_or_else(|| without_blocks(&words), str::to_owned);
    own.trim().to_owned()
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
            "Go by the reference materials.\n## My question is:\n\nWhy?\n\n## References:\nQuestion: a",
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
            "I have all the relevant documents for my visa.\nMy question is: how long does it take?",
            "Context: I work nights.\nQuestion: when should I eat?",
        ] {
            assert_eq!(strip(message), message);
        }
    }
}
