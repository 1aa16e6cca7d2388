//! Finds keys and passwords in a text, so that the rest of it can be kept.
//!
//! A secret is known in two ways only: by a form that nothing else has, or by standing after one
//! of the words in [`LABELS`]. Any other is missed.

use std::borrow::Cow;
use std::ops::Range;

use regex::Captures;

use super::pattern;

/// Stands where a secret stood.
pub const MARK: &str = "[secret]";

/// How sure a word is to announce a secret.
#[derive(Clone, Copy, Eq, PartialEq)]
enum Label {
    /// The word means nothing else, so an odd word near it is the secret too.
    Password,
    /// The word means nothing else, and its secret has several words.
    Passphrase,
    /// The secret is a number.
    Pin,
    /// The word has other meanings, so only what is assigned to it counts.
    Key,
}

/// The words for a secret, as regular expressions.
const LABELS: [(Label, &str); 4] = [
    (
        Label::Password,
        "pass(?:word|wd|code)s?|pwd|passwor[dt]|kennwort|wachtwoord|lösenord|adgangskode|salasana\
         |contraseña|senha|palavra-passe|mot de passe|parola|hasło|heslo|jelszó|şifre(?:si|m)?\
         |kata sandi|mật khẩu|пароль|κωδικός|סיסמה|كلمة (?:المرور|السر)|पासवर्ड|รหัสผ่าน\
         |密[码碼]|パスワード|비밀번호",
    ),
    (Label::Passphrase, "pass ?phrase"),
    (Label::Pin, "pin"),
    (
        Label::Key,
        "secret|token|pass|pw\
         |(?:api|access|auth|private|license|secret|encryption|signing|master)[ _-]?key",
    ),
];

/// Words for "is", in the languages of [`LABELS`].
const COPULAS: &str =
    "is|are|was|ist|lautet|är|er|on|es|é|est|è|e|to|je|adalah|là|это|είναι|היא|هي";
/// Words that tie a label to what it is for, as in "the password for the router".
const PREPOSITIONS: &str =
    "for|of|to|on|at|in|that|i|we|you|für|vom|voor|de|del|do|da|du|di|pour|para|per|от|для";
/// How far after a label its secret may stand, in bytes. Further reach withholds more ordinary
/// words; this spans "for the guest network in the office".
const REACH: usize = 80;

/// The text with [`MARK`] in the place of each secret.
pub fn withhold(text: &str) -> Cow<'_, str> {
    let mut secrets = find(text);
    if secrets.is_empty() {
        return text.into();
    }
    secrets.sort_by_key(|secret| secret.start);
    let mut kept = String::new();
    let mut copied = 0;
    for secret in secrets {
        if secret.start >= copied {
            kept.push_str(&text[copied..secret.start]);
            kept.push_str(MARK);
        }
        copied = copied.max(secret.end);
    }
    kept.push_str(&text[copied..]);
    kept.into()
}

pub fn holds_secret(text: &str) -> bool {
    !find(text).is_empty()
}

fn find(text: &str) -> Vec<Range<usize>> {
    let mut secrets = of_known_form(text);
    secrets.extend(card_numbers(text));
    secrets.extend(after_labels(text));
    secrets.retain(|secret| !is_placeholder(&text[secret.clone()]));
    secrets
}

/// Each form has one group, around the secret.
fn of_known_form(text: &str) -> Vec<Range<usize>> {
    let forms = pattern!(
        r#"(?x-u) \b( (?:sk|ghp|gho|ghs|github_pat|glpat|xox[a-z]|gsk)[-_][\w-]{8,}
                    | (?:[pr]k[-_]|hf_|npm_)[a-z_]*[A-Z0-9]\w{7,}
                    | (?:AKIA|ASIA)[A-Z0-9]{12,} | AIza[\w-]{16,} | eyJ[\w-]{8,}\.[\w.-]+ )
        | ( -*BEGIN[A-Z\ ]*PRIVATE\ KEY-* (?:\s+[A-Za-z0-9+/=]{16,})*
            (?:\s+[A-Za-z0-9+/=]*\s*-+END[A-Z\ ]*-+)? )
        | ://[\w.%+-]*: ((?u:[^\s/@])+) @
        | \bmysql\w*\ (?:[[:graph:]]+\ ){0,8}?-p ([[:graph:]]+)
        | \bcurl\ (?:[[:graph:]]+\ ){0,8}?(?:-u|--user)\ [\w.@"'-]+: ([[:graph:]]+)
        | (?i: authorization[\ "':=]{1,4}(?:bearer|basic)\ ([\w+/=.-]{6,})
             | --(?:password|token|secret|api-key)\ ([[:graph:]--[-]][[:graph:]]*)
             | \b(?:token|secret|key)\ ([a-z]*[0-9]+[a-z]+[0-9][a-z0-9]{12,})
             | \b(?:user|grant)\b[[:print:]]{0,80}identified\ by\ ['"] ((?u:[^'"])+) )
        | \b(?:[A-Z0-9]+_)+KEY=["']? ((?u:[^\s"'])+)"#
    );
    let is_no_key = pattern!(r"^(?:SORT|FOREIGN|PARTITION|CACHE|PRIMARY)_KEY");
    forms
        .captures_iter(text)
        .filter(|found| !is_no_key.is_match(&found[0]))
        .filter_map(first_group)
        .collect()
}

/// A card's number stands alone, opens with an issuer's digit, and passes its checksum.
fn card_numbers(text: &str) -> impl Iterator<Item = Range<usize>> {
    let number = pattern!(r"(?-u)[\w.,-]*[0-9]{4}(?:[ -]?[0-9]){11,15}(?:[.,-]?\w)*");
    let card = pattern!(r"^[2-6][0-9]{3}(?:[ -]?[0-9]){11,12}$");
    number
        .find_iter(text)
        .filter(|found| card.is_match(found.as_str()) && passes_luhn(found.as_str()))
        .map(|found| found.range())
}

fn passes_luhn(number: &str) -> bool {
    let digits = number.chars().rev().filter_map(|digit| digit.to_digit(10));
    let weighted = digits.enumerate().map(|(place, digit)| match place % 2 {
        0 => digit,
        _ => digit * 2 / 10 + digit * 2 % 10,
    });
    weighted.sum::<u32>() % 10 == 0
}

fn after_labels(text: &str) -> Vec<Range<usize>> {
    let labels = pattern!(&{
        let groups = LABELS.map(|(_, words)| format!("({words})"));
        format!("(?i){}", groups.join("|"))
    });
    let mut secrets: Vec<Range<usize>> = Vec::new();
    for found in labels.captures_iter(text) {
        let word = found.get_match();
        let group = found.iter().skip(1).position(|group| group.is_some());
        let (label, _) = LABELS[group.unwrap_or_default()];
        // Skipping what is withheld already keeps the work linear.
        let is_withheld = secrets
            .last()
            .is_some_and(|last| last.contains(&word.start()));
        if !is_withheld && is_a_label(text, word.range(), label) {
            let rest = &text[word.end()..];
            let values = values_after(label, rest).into_iter();
            secrets.extend(values.map(|value| word.end() + value.start..word.end() + value.end));
        }
    }
    secrets
}

/// "DB_PASS" and "refreshToken" have a label. "COMPASS", "tokenizer" and "MAX_TOKEN" have none.
fn is_a_label(text: &str, word: Range<usize>, label: Label) -> bool {
    let before = &text[..word.start];
    let after = &text[word.end..];
    let opens_a_word = !before.ends_with(|letter: char| letter.is_ascii_alphabetic())
        || (before.ends_with(|letter: char| letter.is_ascii_lowercase())
            && text[word].starts_with(|letter: char| letter.is_ascii_uppercase()));
    let qualifier = &before[before.floor_char_boundary(before.len().saturating_sub(5))..];
    let counts_tokens = pattern!(r"(?i)(?:max|min|num|eos|bos|pad)_$").is_match(qualifier);
    let goes_on =
        after.starts_with(|letter: char| letter.is_ascii_alphabetic() || "学學".contains(letter));
    (opens_a_word || label == Label::Password) && !goes_on && !counts_tokens
}

/// Where the secrets stand in `rest`, which follows a label.
fn values_after(label: Label, rest: &str) -> Vec<Range<usize>> {
    let near = &rest[..rest.floor_char_boundary(REACH)];
    if label == Label::Pin {
        return Vec::from_iter(pin_in(near));
    }
    let mut values = Vec::new();
    if let Some(start) = assigned_at(near) {
        values.push(value_at(rest, start, label));
    } else if let Some(start) = told_at(near).filter(|start| !is_remark(&rest[*start..], label)) {
        values.push(value_at(rest, start, label));
    }
    if label == Label::Password {
        values.extend(odd_word_in(near).map(|start| value_at(rest, start, label)));
    }
    values
}

/// Where the digits of a PIN stand, within the label's sentence.
fn pin_in(near: &str) -> Option<Range<usize>> {
    let digits = pattern!(
        r"(?x) ^[^.!?\n0-9]*?
          (?: \b(?:for|of|on)\b[^.!?\n0-9]* | (?:^|code|number|is|was|to|:|=)\ * )
          ([0-9]{4,12})\b"
    );
    Some(digits.captures(near)?.get(1)?.range())
}

/// Where the value begins in a setting, such as `DB_PASSWORD="…"`, `--token …` or `<password>…`.
fn assigned_at(near: &str) -> Option<usize> {
    let assignment = pattern!(
        r#"(?x)^ (?<suffix>(?:[_.-][A-Za-z0-9]+)*)
                 (?: ["'`*\]]*\ *(?::\ *\w+\ *=|=>|[:=：]) [\s*]* | >
                   | ["'],\ * (?<quote>["']) | \ +(?<quoted>') )"#
    );
    let describes_a_secret = pattern!(
        r"(?ix)[_.-](?:file|path|url|name|env|type|limit|length|len|count|size|ttl
            |expiry|policy|required|enabled|min|max)$"
    );
    let found = assignment.captures(near)?;
    if describes_a_secret.is_match(&found["suffix"]) {
        return None;
    }
    let quote = found.name("quote").or(found.name("quoted"));
    Some(quote.map_or(found.get_match().end(), |quote| quote.start()))
}

/// Where the value begins in a sentence, such as "the password for the router is …".
fn told_at(near: &str) -> Option<usize> {
    let telling = pattern!(&format!(
        r"(?ix)^ (?: \ (?:code|number|now|here|itself)
                   | \ (?:{PREPOSITIONS})(?:\ [^\s.!?]+){{1,4}}? )?
                 (?: \ (?:{COPULAS}):?\s | ['’]s\  | \ ?: | [是为為はが은는] ) [\s*]*"
    ));
    Some(telling.find(near)?.end())
}

/// Whether a sentence only says something about a secret, as in "the token is refreshed daily".
fn is_remark(told: &str, label: Label) -> bool {
    let state = pattern!(
        r"(?ix)^(?:not|too|in|to|that|out|expired|invalid|valid|wrong|missing|stored|required
            |revoked|rotated|used|sent|long|short|weak|strong)(?:[\s.,:;!?]|$)"
    );
    let prose = pattern!(r"^(?:an?|the|[a-z]+(?:ed|ing|ly)) [a-z]");
    state.is_match(told) || (label == Label::Key && prose.is_match(told))
}

/// Where a word of letters and digits begins, within the label's sentence or list.
fn odd_word_in(near: &str) -> Option<usize> {
    let end = pattern!(r"[.!?]\s")
        .find(near)
        .map_or(near.len(), |end| end.start());

    let mut words = pattern!(r"\s([[:graph:]]+)").captures_iter(&near[..end]);
    let found = words.find(|found| is_odd(&found[1]))?;
    Some(found.get(1)?.start())
}

/// Whether a word mixes letters with digits, and is too long to be one such as "mp3".
fn is_odd(word: &str) -> bool {
    const SHORTEST: usize = 6;
    word.len() >= SHORTEST
        && word.contains(|letter: char| letter.is_ascii_digit())
        && word.contains(|letter: char| letter.is_ascii_alphabetic())
}

/// The value that begins at `start`: all between quotes, or else one word.
fn value_at(text: &str, start: usize, label: Label) -> Range<usize> {
    let value = match label {
        Label::Passphrase => pattern!(r#"^(?:"([^"\n]+)"|'([^'\n]+)'|`([^`\n]+)`|([^\n.,;]+))"#),
        _ => pattern!(
            r#"^(?:"([^"\n]+)"|'([^'\n]+)'|`([^`\n]+)`|(\S*?[^\s.,;])(?:[.,;]?(?:\s|$)|</|[。，]))"#
        ),
    };
    match value.captures(&text[start..]).and_then(first_group) {
        Some(within) => start + within.start..start + within.end,
        None => start..start,
    }
}

/// The place of the one group that took part in a match.
fn first_group(found: Captures<'_>) -> Option<Range<usize>> {
    Some(found.iter().skip(1).flatten().next()?.range())
}

/// Whether a value only says where the secret is, or what type it has.
fn is_placeholder(value: &str) -> bool {
    let placeholder = pattern!(
        r"(?x)^(?: (?:[<{]|\$[{(]).* | \$[A-Z_]+ | (?:os|process)\.env.* | \w+: | \[secret\]
                 | (?i:true|false|null|none|str|string)\W* | )$"
    );
    placeholder.is_match(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_secret_is_withheld() {
        for (text, secret) in [
            ("export REDIS_PASSWORD_PROD='otter'", "otter"),
            ("PGPASSWORD=otter psql -h db", "otter"),
            ("smtp_pass: otter", "otter"),
            ("mysql --password otter shop", "otter"),
            (
                "Token 9f8e7d6c5b4a39281706f5e4 fails.",
                "9f8e7d6c5b4a39281706f5e4",
            ),
            (r#"{"refreshToken": "otter", "id": 4}"#, "otter"),
            ("STRIPE_KEY=otter", "otter"),
            ("redis://:otter@cache", "otter"),
            ("The password for the old router is otter. Thanks!", "otter"),
            ("My card's PIN is 90210.", "90210"),
            ("My PIN for the card 4821", "4821"),
            ("Here is my password:\n\notter\nI keep bees.", "otter"),
            (
                "Here are my passwords:\n\nMail:\notter77\nI keep bees.",
                "otter77",
            ),
            ("- **Password:** otter", "otter"),
            ("**API key**: `otter`", "otter"),
            ("DB_PASSWORD=$otter9!", "$otter9!"),
            (r#"os.environ["DB_PASSWORD"] = "otter""#, "otter"),
            (r#"password: str = "otter""#, "otter"),
            ("define('DB_PASSWORD', 'otter');", "otter"),
            ("<password>otter</password>", "otter"),
            ("CREATE USER shop WITH PASSWORD 'otter';", "otter"),
            ("CREATE USER shop IDENTIFIED BY 'otter';", "otter"),
            ("mysql -u root -potter shop", "otter"),
            ("curl -u admin:otter localhost", "otter"),
            ("I changed my password to otter77 today.", "otter77"),
            (
                "My passphrase is otter in a hat. Keep it.",
                "otter in a hat",
            ),
            ("The token is otter and it fails.", "otter"),
            ("Use rk-otter77badger for it.", "rk-otter77badger"),
            ("A senha do wifi é Tulip-48b. Obrigado.", "Tulip-48b"),
            ("Das WLAN-Passwort lautet Tulpe, danke.", "Tulpe"),
            ("Мой пароль от почты Tulip-48c, запомни.", "Tulip-48c"),
            ("我的密码是Tulip48。谢谢", "Tulip48"),
            (
                "Pay with 4111 1111 1111 1111, please.",
                "4111 1111 1111 1111",
            ),
        ] {
            assert_eq!(withhold(text), text.replace(secret, MARK));
        }
    }

    #[test]
    fn talk_about_secrets_and_long_numbers_stay() {
        for text in [
            "COMPASS=north and MAX_TOKENS=512",
            "DB_PASSWORD_FILE=/run/db",
            "DB_PASSWORD=${DB_PASSWORD}",
            "primary_key=True",
            "The password policy is strict.",
            "My token is expired.",
            "The token limit is 4096.",
            "The reset pin is D4.",
            "Pin the launch to March 2027.",
            "The token is refreshed every hour.",
            "The secret's out: I am pregnant.",
            "The secret to my bread is a long rise.",
            "I use mysql for my side-project.",
            "Each hive is identified by 'hive_id'.",
            "I call hf_hub_download with max_token=4096 and SORT_KEY=created_at.",
            "我是密码学教授。",
            "Revert 0a1b2c3d4e5f60718293a4b5c6d7e8f90a1b2c3d, please.",
            "Scale it by 0.7071067811865476, or by 0.4111111111111111.",
            "The order is 4111111111111112.",
        ] {
            assert_eq!(withhold(text), text);
        }
    }
}
