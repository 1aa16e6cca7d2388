//! When weir shortens a history, as the operator has set it.

use crate::text::tokens::Tokens;

/// Fits most hosted models' windows, with room for a reply.
const DEFAULT_BUDGET: Tokens = 64_000;
/// The ceiling of [`Policy::ByPrice`] where none is given. Cuts by price come long before it, so it
/// only has to fit the windows of the models that coding agents use.
const DEFAULT_CEILING: Tokens = 128_000;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Policy {
    /// Stay under the limits that the operator chose. At least one of them is given.
    Limit {
        /// For all input.
        budget: Option<Tokens>,
        /// For all input beyond the fixed part.
        history: Option<Tokens>,
    },
    /// Nobody chose a limit, so the default one gives way wherever it would do harm.
    DefaultLimit,
    /// `--history auto`: compact whenever that is cheaper than not to.
    ByPrice { ceiling: Option<Tokens> },
    /// Compact only to stay within the model's window. For a pause, and for a held-out
    /// conversation.
    WindowOnly,
}

impl Policy {
    /// The limit on all input.
    pub fn budget(self) -> Option<Tokens> {
        match self {
            Self::Limit { budget, .. } => budget,
            Self::DefaultLimit => Some(DEFAULT_BUDGET),
            Self::ByPrice { ceiling } => ceiling.or(Some(DEFAULT_CEILING)),
            Self::WindowOnly => None,
        }
    }

    /// The limit on all input beyond the fixed part.
    pub fn history(self) -> Option<Tokens> {
        match self {
            Self::Limit { history, .. } => history,
            _ => None,
        }
    }

    /// Whether its budget is weir's own choice, and not the operator's.
    pub fn has_default_budget(self) -> bool {
        matches!(self, Self::DefaultLimit | Self::ByPrice { ceiling: None })
    }

    pub fn cuts_by_price(self) -> bool {
        matches!(self, Self::ByPrice { .. })
    }

    pub fn is_window_only(self) -> bool {
        self == Self::WindowOnly
    }
}
