//! Pointing a program at weir without touching its files.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use figment::Figment;
use figment::providers::Format;
use tempfile::NamedTempFile;

pub const OPENAI_VARIABLE: &str = "OPENAI_BASE_URL";
pub const ANTHROPIC_VARIABLE: &str = "ANTHROPIC_BASE_URL";

/// For a program that weir does not know.
pub const BY_VARIABLES: Launcher = Launcher {
    base_urls: |_| Ok(BaseUrls::of_variables()),
    redirect: |launch, weir| {
        launch.set(OPENAI_VARIABLE, &weir.openai);
        launch.set(ANTHROPIC_VARIABLE, weir.anthropic_origin());
        Ok(())
    },
};

pub struct Launcher {
    /// Where the program would send its keys with these arguments; `None` for the provider itself. It fails where
    /// that cannot be told.
    pub base_urls: fn(&[OsString]) -> Result<BaseUrls<Option<String>>>,
    pub redirect: fn(&mut Launch, &BaseUrls<String>) -> Result<()>,
}

#[derive(Default)]
pub struct BaseUrls<T> {
    pub openai: T,
    pub anthropic: T,
    /// For ChatGPT subscriptions. Of weir's own, it is empty where no route serves them.
    pub chatgpt: T,
    /// Without a version. Only a program that calls Google has one.
    pub google: T,
}

#[derive(Default)]
pub struct Launch {
    pub arguments: Vec<OsString>,
    /// The program's own children inherit these.
    pub variables: Vec<(&'static str, String)>,
    /// weir's own program, for a status line.
    pub weir: Option<PathBuf>,
    /// Requests in Anthropic's format go to Anthropic itself, and not to a gateway.
    pub is_to_anthropic: bool,
    /// It has to outlive the program.
    pub file: Option<NamedTempFile>,
}

impl Launch {
    pub fn set(&mut self, variable: &'static str, value: &str) {
        self.variables.push((variable, value.to_owned()));
    }
}

impl BaseUrls<Option<String>> {
    pub fn of_variables() -> Self {
        let given = |variable: &str| {
            std::env::var(variable)
                .ok()
                .filter(|url| !url.trim().is_empty())
        };
        Self {
            openai: given(OPENAI_VARIABLE),
            anthropic: given(ANTHROPIC_VARIABLE),
            chatgpt: None,
            google: None,
        }
    }
}

impl BaseUrls<String> {
    /// Anthropic's libraries add the `/v1` themselves.
    pub fn anthropic_origin(&self) -> &str {
        self.anthropic.trim_end_matches("/v1")
    }
}

/// The folder that `variable` names, or else the `usual` one at home.
pub(super) fn folder(variable: &str, usual: &str) -> PathBuf {
    let named = std::env::var_os(variable)
        .filter(|folder| !folder.is_empty())
        .map(PathBuf::from);
    let (named, home) = (
        named.unwrap_or(Path::new("~").join(usual)),
        dirs::home_dir().unwrap_or_default(),
    );
    named
        .strip_prefix("~")
        .map_or(named.clone(), |rest| home.join(rest))
}

/// An agent's settings. A file that weir cannot parse matters only if it mentions `key`.
pub(super) fn settings<F: Format>(file: &Path, key: &str) -> Result<Figment> {
    let text = if file.exists() {
        crate::files::read_text(file).map_err(anyhow::Error::msg)?
    } else {
        String::new()
    };
    let settings = Figment::from(F::string(&text));
    // A parser's message may quote a key.
    ensure!(
        settings.extract::<figment::value::Dict>().is_ok() || !text.contains(key),
        "weir cannot read {}",
        file.display()
    );
    Ok(settings)
}
