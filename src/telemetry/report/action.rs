//! The things that weir does to a request, as its log line and `x-weir-action` name them.

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Action {
    Facts,
    Recalled,
    Previewed,
    Compacted,
    OverBudget,
    HeldOut,
    Paused,
    Observed,
    Bypassed,
    Unreadable,
}

impl Action {
    pub fn name(self) -> &'static str {
        match self {
            Self::Facts => "facts",
            Self::Recalled => "recalled",
            Self::Previewed => "previewed",
            Self::Compacted => "compacted",
            Self::OverBudget => "over-budget",
            Self::HeldOut => "held-out",
            Self::Paused => "paused",
            Self::Observed => "observed",
            Self::Bypassed => "bypassed",
            Self::Unreadable => "unreadable",
        }
    }
}
