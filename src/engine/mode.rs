//! What weir does with a request. It is decided once, on arrival.

use crate::model::Request;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Mode {
    /// All of weir.
    Shape,
    /// The upstream only counts the request, which is shaped as it would be and leaves nothing behind.
    Count,
    /// The history is on the upstream's side, so weir can only add to it.
    Continue,
    /// It goes as it came, and weir keeps the state and the books of what it would have done.
    Observe,
    /// The same for a continuation, which has books alone.
    ObserveContinuation,
    /// It goes as it came, as do the next two, and weir plans nothing.
    ObserveCount,
    Bypass,
    Unreadable,
}

impl Mode {
    /// For a request that weir has read.
    pub fn of(request: &Request, route_observes: bool, counts_only: bool) -> Self {
        match (
            route_observes,
            counts_only,
            request.envelope.is_continuation,
        ) {
            (false, true, _) => Self::Count,
            (false, _, true) => Self::Continue,
            (false, ..) => Self::Shape,
            (_, true, _) => Self::ObserveCount,
            (.., true) => Self::ObserveContinuation,
            _ => Self::Observe,
        }
    }

    pub fn changes_request(self) -> bool {
        matches!(self, Self::Shape | Self::Count | Self::Continue)
    }

    /// Whether a refusal can be mended.
    pub fn retries(self) -> bool {
        matches!(self, Self::Shape | Self::Count)
    }

    pub fn leaves_state(self) -> bool {
        matches!(self, Self::Shape | Self::Observe)
    }

    pub fn is_booked(self) -> bool {
        matches!(
            self,
            Self::Shape | Self::Continue | Self::Observe | Self::ObserveContinuation
        )
    }

    pub fn is_observed(self) -> bool {
        matches!(
            self,
            Self::Observe | Self::ObserveContinuation | Self::ObserveCount
        )
    }
}
