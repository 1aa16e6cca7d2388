//! Whether a text looks as if it held a key or a password. Where in doubt, it says yes.

use crate::text::pattern;

pub fn holds_secret(text: &str) -> bool {
    let known_form = pattern!(
        r#"(?x) \b(?:sk|ghp|gho|ghs|github_pat|glpat|xox[a-z]|gsk)[-_][\w-]{8,} | \b(?:[pr]k[-_]|hf_|npm_)[a-z_]*[A-Z0-9]\w{7}
        | \b(?:AKIA|ASIA)[A-Z0-9]{12} | \bAIza[\w-]{16} | \beyJ[\w-]{8,}\. | BEGIN[A-Z\ ]*PRIVATE\ KEY | ://[^\s/:]*:[^\s/@]+@
        | \b(?:[0-9]{4}[\ -]?){3}[0-9]{3,4}\b | \bmysql\w*\ (?:.*\ )?-p[^\s$-] | \bcurl\ .*(?:-u|--user)\ [^\s:]+:[^\s$]
        | (?i: authorization\W{1,4}(?:bearer|basic)\ [\w+/=.-]{6} | --(?:password|token|secret|api-key)\ [^\s$<-]
             | \b(?:password|passcode)\s+(?:\S*[0-9]|['"]\S+['"]) | \b(?:(?:create|alter)\ user|grant)\b.*identified\ by\ ['"] | ^\s*identified\ by\ ['"]
             | \bpin\b(?:\ code|\ number|(?:\ [^\ ]+){0,5}?(?:\ is|\ was|\ to|:))?[\ :=]+[0-9]{4,12}\b
             | \b(?:my|our|the|his|her)\ (?:\w+\ )?pin\ (?:for|of|on)\b.{0,40}\b[0-9]{4,12}\b
             | 密[码碼](?:[^学學]|$)|パスワード|비밀번호|пароль )"#
    );
    known_form.is_match(text) || is_set(text) || is_told(text) || holds_random_word(text)
}

/// Whether a secret follows this sentence or line.
pub fn announces_secret(text: &str) -> bool {
    let is_variable = pattern!(r#"\bname: *["']?\w*(?:PASSWORD|SECRET|TOKEN|API_KEY)\W*$"#);
    is_variable.is_match(text)
        || (text.trim_end().trim_end_matches('*').ends_with([':', '=']) && holds_secret(text))
}

/// As in `DB_PASSWORD=…` or `"clientSecret": "…"`, with any markup between the name and the value.
fn is_set(text: &str) -> bool {
    let setting = pattern!(
        r#"(?xm) (?<name> \w*? (?: (?i: pass(?:word|wd|phrase) | secret | (?:api|access|private|license|auth|encryption|signing|master)[\ _-]?key )
                                 | (?i: (?:\b|_)token | [_.-](?:pass|pwd|pw) ) | [a-z](?:Token|Pass|Pwd) | [A-Z]_KEY | \bPASS\b )
                          (?:[_.-][A-Za-z0-9]+)* | ^\W*(?i:pass|pw) )
                 ["'`*\]]*\ *(?::\ *\w+\ *=|=>|[:=])[\ *]*["'`]? (?<value>[^\s"'`,;]*)"#
    );
    let in_code = pattern!(
        r#"(?x) (?: <\w*(?i:password|secret|token|api_?key)> | (?:PASSWORD|SECRET|TOKEN|API_KEY)["'],\ *["']
                  | \b(?:ENV|setx?)\ \w*(?:PASSWORD|SECRET|TOKEN|API_KEY)\ + ) (?<value>[^\s"'<]+)"#
    );
    let is_other = pattern!(
        r"(?ix) [_.-](?:file|path|url|name|env|type|limit|length|len|count|size|ttl|expiry|policy|required|enabled|min|max)\b
              | (?:^|_)(?:max|min|num|eos|bos|pad|sort|foreign|partition|cache)_(?:token|key)$ | ^primary_key$"
    );
    setting
        .captures_iter(text)
        .any(|found| !is_other.is_match(&found["name"]) && is_value(&found["value"]))
        || in_code
            .captures_iter(text)
            .any(|found| is_value(&found["value"]))
}

/// As in "the password for the router is …". In "the token limit is 4096" the subject is a limit.
fn is_told(text: &str) -> bool {
    let telling = pattern!(
        r"(?ix) \b(?: pass(?:word|phrase|code|wort)|passwd|pwd|contraseña|mot\ de\ passe
                    | (?<common>secret|(?:api|access|auth|private|license|secret)[\ _-]?key|token) )s?\b
                (?: \ (?:code|number|now|here|itself) | \ (?:for|of|to|on|at|in|that|i|we|you|für|de|del|du|pour|para)(?:\ [^\ ]+){1,4}? )?
                \s*(?:[:=]|(?<short>['’]s\b)|\b(?:is|are|was|ist|es|est)\b:?)[\s*]*(?<value>\S*)"
    );
    let otherwise = pattern!(
        r"(?ix) \b(?:changed?|set|reset)\ (?:\w+\ ){1,2}password\ to\ \S | \b(?:is|as)\ (?:my|our|the)\ (?:\w+\ )?password\W*$"
    );
    // As in "the token is refreshed every hour" and "the secret's out". A passphrase may read like that too.
    let goes_on = |found: &regex::Captures<'_>| {
        let prose = match found.name("short") {
            Some(_) => pattern!(r"^[a-z]+\W? "),
            None => pattern!(r"^(?:an?|the|[a-z]+(?:ed|ing|ly)) [a-z]"),
        };
        found.name("common").is_some()
            && found
                .name("value")
                .is_some_and(|value| prose.is_match(&text[value.start()..]))
    };
    telling
        .captures_iter(text)
        .any(|found| is_value(&found["value"]) && !goes_on(&found))
        || otherwise.is_match(text)
}

/// Whether what follows a secret's name may be the secret, and not a placeholder or something said about it.
fn is_value(word: &str) -> bool {
    !pattern!(
        r"(?x)^(?: (?:[<{]|\$[{(]).* | \$[A-Z_]+[.,;`)\x22]* | (?:os|process)\.env.*
                 | (?i:true|false|null|none|str|string|not|too|in|to|that|expired|invalid|valid|wrong|missing|stored|required|revoked
                      |rotated|used|sent|long|short|weak|strong)\W* )$"
    )
    .is_match(word)
}

/// A hash looks as random as a key, so its length or a word beside it has to say what it is.
fn holds_random_word(text: &str) -> bool {
    let looks_random = |word: &&str| {
        let switches = word
            .as_bytes()
            .windows(2)
            .filter(|pair| pair[0].is_ascii_digit() != pair[1].is_ascii_digit())
            .count();
        word.len() >= 20 && switches >= 4
    };
    let is_hash = |word: &str| {
        let before = &text[..word.as_ptr().addr() - text.as_ptr().addr()];
        let near = &before[before.floor_char_boundary(before.len().saturating_sub(80))..];
        let is_named =
            pattern!(r"(?i)\b(?:commit|revision|sha\d*|md5|digest|checksum)(?: is)?\W{1,3}$")
                .is_match(near);
        let is_likely = word.len() == 40
            || pattern!(r"(?i)commit|revision|\bsha|hash|trace|\bid\b").is_match(near);
        word.bytes().all(|byte| byte.is_ascii_hexdigit())
            && (is_named
                || (is_likely
                    && !pattern!(r"(?i)key|token|secret|pass|auth|credential").is_match(text)))
    };
    text.split(|c: char| !c.is_ascii_alphanumeric())
        .filter(looks_random)
        .any(|word| !is_hash(word))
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
            "- **Password:** otter",
            "**API key**: `otter`",
            "DB_PASSWORD=$otter9!",
            "My password is $OTTER!",
            r#"os.environ["DB_PASSWORD"] = "otter""#,
            r#"password: str = "otter""#,
            "define('DB_PASSWORD', 'otter');",
            "<password>otter</password>",
            "ENV DB_PASSWORD otter",
            "CREATE USER shop WITH PASSWORD 'otter';",
            "pass: otter",
            "mysql -u root -potter shop",
            "curl -u admin:otter localhost",
            "I changed my password to otter.",
            "otter is my wifi password.",
            "My passphrase is otter in a hat.",
            "The token is otter and it fails.",
            "My API key is otterbadger please use it.",
            "The secret is correct horse battery staple.",
            "My PIN for the card 4821",
            "COSMOS_PRIMARY_KEY=otter",
            "Use rk-otter77badger for it.",
            "CREATE USER shop IDENTIFIED BY 'otter';",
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
            "Pin the launch to March 2027.",
            "The token is refreshed every hour.",
            "The secret's out: I am pregnant.",
            "I use mysql for my side-project.",
            "Each hive is identified by 'hive_id'.",
            "The secret to my bread is a long rise.",
            "I call hf_hub_download with max_token=4096 and SORT_KEY=created_at.",
            "The auth tests pass since commit 0a1b2c3d4e5f60718293a4b5c6d7e8f90a1b2c3d.",
            "我是密码学教授。",
            "Revert 0a1b2c3d4e5f60718293a4b5c6d7e8f90a1b2c3d, please.",
            "Its checksum is 0a1b2c3d4e5f60718293a4b5c6d7e8f9.",
        ] {
            assert!(!holds_secret(text), "{text}");
        }
    }
}
