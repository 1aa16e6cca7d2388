//! Whether a text looks as if it held a key or a password. It errs on the side of yes.

use crate::text::pattern;

pub fn holds_secret(text: &str) -> bool {
    let known_form = pattern!(
        r"(?x) \b(?:sk|pk|rk|ghp|gho|ghs|github_pat|glpat|xox[a-z]|hf|gsk|npm)[-_][\w-]{8,} | \b(?:AKIA|ASIA)[A-Z0-9]{12} | \bAIza[\w-]{16}
        | \beyJ[\w-]{8,}\. | BEGIN[A-Z\ ]*PRIVATE\ KEY | ://[^\s/:]+:[^\s/@]+@ | \b(?:[0-9]{4}[\ -]?){3}[0-9]{3,4}\b"
    );
    let named = pattern!(
        r"(?ix) (?:\b(?:pass(?:word|phrase|code|wort)|passwd|pwd|pin|secret|(?:api|access|auth|private|license)[\ _-]?(?:key|token)|token|contraseña|mot\ de\ passe)s?\b
          (?:\ [^\ ]+){0,4}?\s*(?:[:=]|\b(?:is|are|was|ist|es|est)\b)
        | \b(?:password|passcode|pin)\s+\S*[0-9] | 密码|密碼|パスワード|비밀번호|пароль)"
    );
    let looks_random = |word: &str| {
        let switches =
            word.as_bytes().windows(2).filter(|pair| pair[0].is_ascii_digit() != pair[1].is_ascii_digit()).count();
        word.len() >= 20 && switches >= 4
    };
    known_form.is_match(text)
        || named.is_match(text)
        || text.split(|c: char| !c.is_ascii_alphanumeric()).any(looks_random)
}
