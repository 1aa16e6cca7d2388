//! Keys in the settings, and where they are read from.

use std::path::{Path, PathBuf};

use hyper::header::HeaderValue;
use serde::Deserialize;

use super::route::Fault;
use crate::files::read_text;
use crate::secret::Secret;

/// A key that the route admits, and the tenant that it stands for.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Client {
    pub tenant: String,
    pub(super) key: Option<Secret>,
    pub(super) key_env: Option<String>,
    pub(super) key_file: Option<PathBuf>,
}

pub fn secret(
    name: &str,
    variable: &Option<String>,
    file: &Option<PathBuf>,
    folder: &Path,
) -> Result<Option<Secret>, Fault> {
    let (key, value) = match (variable, file) {
        (None, None) => return Ok(None),
        (Some(_), Some(_)) => (
            format!("{name}_env"),
            Err(format!("`{name}_file` is set too; keep one of them")),
        ),
        (Some(variable), None) => {
            // Someone who pasted the key itself here must not find it in a log.
            let shown = if variable
                .chars()
                .all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
            {
                variable
            } else {
                "that it names"
            };
            (
                format!("{name}_env"),
                std::env::var(variable).map_err(|_| {
                    format!("the variable {shown} is not set; export it before starting weir")
                }),
            )
        }
        (None, Some(file)) => (format!("{name}_file"), read_text(&folder.join(file))),
    };
    match value.map(|value| value.trim().to_owned()) {
        Ok(value) if !value.is_empty() && HeaderValue::try_from(&value).is_ok() => {
            Ok(Some(Secret::new(value)))
        }
        Ok(_) => Err((key, "it must hold the key alone, on one line".into())),
        Err(problem) => Err((key, problem)),
    }
}
