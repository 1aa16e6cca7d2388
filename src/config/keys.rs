//! Reads an API key from the variable or the file that the settings name for it.

use std::path::Path;

use hyper::header::HeaderValue;

use super::fault::Fault;
use crate::files::read_text;
use crate::secret::Secret;

/// Reads the key `name`, where the settings give `{name}_env` or `{name}_file`.
///
/// A relative `file` is taken from `folder`.
pub fn read_key(
    name: &str,
    variable: Option<&str>,
    file: Option<&Path>,
    folder: &Path,
) -> Result<Option<Secret>, Fault> {
    match (variable, file) {
        (None, None) => Ok(None),
        (Some(_), Some(_)) => Err(Fault::new(
            format!("{name}_env"),
            format!("`{name}_file` is set too; keep one of them"),
        )),
        (Some(variable), None) => read_variable(variable)
            .and_then(parse_key)
            .map(Some)
            .map_err(|problem| Fault::new(format!("{name}_env"), problem)),
        (None, Some(file)) => read_text(&folder.join(file))
            .and_then(parse_key)
            .map(Some)
            .map_err(|problem| Fault::new(format!("{name}_file"), problem)),
    }
}

fn read_variable(variable: &str) -> Result<String, String> {
    // Someone who pasted the key itself in place of a name must not find it in a log.
    let looks_like_a_name = variable
        .chars()
        .all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_');
    let shown = if looks_like_a_name {
        variable
    } else {
        "that it names"
    };
    std::env::var(variable)
        .map_err(|_| format!("the variable {shown} is not set; export it before starting weir"))
}

fn parse_key(text: String) -> Result<Secret, String> {
    let key = text.trim();
    if key.is_empty() || HeaderValue::try_from(key).is_err() {
        return Err("it must hold the key alone, on one line".into());
    }
    Ok(Secret::new(key.to_owned()))
}
