//! Whether a text looks as if it held a key or a password. Where in doubt, it says yes.

use crate::text::pattern;

pub fn holds_secret(text: &str) -> bool {
    let known_form = pattern!(
        r"(?x) \b(?:sk|pk|rk|ghp|gho|ghs|github_pat|glpat|xox[a-z]|hf|gsk|npm)[-_][\w-]{8,} | \b(?:AKIA|ASIA)[A-Z0-9]{12}
        | \bAIza[\w-]{16} | \beyJ[\w-]{8,}\. | BEGIN[A-Z\ ]*PRIVATE\ KEY | ://[^\s/:]*:[^\s/@]+@ | \b(?:[0-9]{4}[\ -]?){3}[0-9]{3,4}\b
        | (?i: authorization\W{1,4}(?:bearer|basic)\ [\w+/=.-]{6} | --(?:password|token|secret|api-key)\ [^\s$<-]
             | \b(?:password|passcode)\s+\S*[0-9] | \bpin\b(?:\ [^\ ]+){0,5}?[\ :=]+[0-9]{4,12}\b
             | 密码|密碼|パスワード|비밀번호|пароль )"
    );
    known_form.is_match(text) || is_set(text) || is_told(text) || holds_random_word(text)
}

/// As in `DB_PASSWORD=…` or `"clientSecret": "…"`.
fn is_set(text: &str) -> bool {
    let setting = pattern!(
        r#"(?x) (?: (?i: pass(?:word|wd|phrase) | secret | (?:api|access|private|license|auth|encryption|signing|master)[_-]?key )
                  | (?i: (?:\b|_)token | [_.-](?:pass|pwd|pw) ) | [a-z](?:Token|Pass|Pwd) | [A-Z]_KEY | \bPASS\b )
                (?<rest>(?:[_.-][A-Za-z0-9]+)*) ["'`]?\ *(?:=>|[:=])\ *["'`]? (?<value>[^\s"'`,;]*)"#
    );
    let describes_it = pattern!(
        r"(?i)[_.-](?:file|path|url|name|env|type|limit|length|len|count|size|ttl|expiry|policy|required|enabled|min|max)\b"
    );
    setting.captures_iter(text).any(|found| !describes_it.is_match(&found["rest"]) && is_value(&found["value"]))
}

/// As in "the password for the router is …". In "the token limit is 4096" the subject is a limit.
fn is_told(text: &str) -> bool {
    let telling = pattern!(
        r"(?ix) \b(?:pass(?:word|phrase|code|wort)|passwd|pwd|secret|(?:api|access|auth|private|license|secret)[\ _-]?key|token|contraseña|mot\ de\ passe)s?\b
                (?: \ (?:code|number|now|here|itself) | \ (?:for|of|to|on|at|in|that|i|we|you|für|de|del|du|pour|para)(?:\ [^\ ]+){1,4}? )?
                \s*(?:[:=]|\b(?:is|are|was|ist|es|est)\b:?)\s*(?<value>\S*)"
    );
    telling.captures_iter(text).any(|found| is_value(&found["value"]))
}

/// Whether what follows a secret's name may be the secret, and not a placeholder or something said about it.
fn is_value(word: &str) -> bool {
    !pattern!(
        r"(?ix)^(?: [$<{*].* | (?:os|process)\.env.*
                  | (?:true|false|null|none|str|string|not|too|in|to|that|expired|invalid|valid|wrong|missing|stored|required|revoked|rotated|used|sent)\W* )$"
    )
    .is_match(word)
}

/// A hash looks as random as a key, so its length or a word beside it has to say what it is.
fn holds_random_word(text: &str) -> bool {
    let looks_random = |word: &&str| {
        let switches =
            word.as_bytes().windows(2).filter(|pair| pair[0].is_ascii_digit() != pair[1].is_ascii_digit()).count();
        word.len() >= 20 && switches >= 4
    };
    let is_hash = |word: &str| {
        word.bytes().all(|byte| byte.is_ascii_hexdigit())
            && !pattern!(r"(?i)key|token|secret|pass|auth|credential").is_match(text)
            && (word.len() == 40
                || pattern!(r"(?i)commit|revision|\bsha|md5|hash|digest|checksum|trace|\bid\b").is_match(text))
    };
    text.split(|c: char| !c.is_ascii_alphanumeric()).filter(looks_random).any(|word| !is_hash(word))
}

#[cfg(test)]
mod tests {
    use super::holds_secret;

    #[test]
    fn a_secret_is_told_from_talk_about_one() {
        for text in [
            "export REDIS_PASSWORD_PROD='otter'",
            "MYSQL_PWD=otter",
            "smtp_pass: otter",
            r#"{"refreshToken": "otter"}"#,
            "STRIPE_KEY=otter",
            "mysql --password otter",
            "redis://:otter@cache",
            "The password for the old router is otter.",
            "My card's PIN is 90210.",
            "Here is my password:",
            "Use 0a1b2c3d4e5f60718293a4b5c6d7e8f9 to log in.",
        ] {
            assert!(holds_secret(text), "{text}");
        }
        for text in [
            "COMPASS=north and MAX_TOKENS=512",
            "DB_PASSWORD_FILE=/run/db",
            "DB_PASSWORD=${DB_PASSWORD}",
            "primary_key=True",
            "The password policy is strict.",
            "My token is expired.",
            "The reset pin is D4.",
            "Revert 0a1b2c3d4e5f60718293a4b5c6d7e8f90a1b2c3d, please.",
            "Its checksum is 0a1b2c3d4e5f60718293a4b5c6d7e8f9.",
        ] {
            assert!(!holds_secret(text), "{text}");
        }
    }
}
