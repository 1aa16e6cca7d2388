//! Why a request is compacted.

/// The reason for a compaction. `triggers.rs` has the rule for each.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Cause {
    /// The upstream refused the body's size, and old attachments can go.
    TooManyAttachments,
    /// The overview points to tools that this request lacks, or the other way round.
    ToolsChanged,
    /// The history does not fit its room.
    OverBudget,
    /// The provider's cache is gone, so the whole request is paid for anew in any case.
    CacheExpired,
    /// The history fits, but has passed `compaction.trigger`, and the cut repays itself.
    PastTrigger,
    /// Under `--history auto`, keeping the history has cost as much as cutting it does.
    Price,
    /// The overview was squeezed for a large message that the client has since taken back.
    RoomRegained,
}

impl Cause {
    /// As in the log, the metrics and the store.
    pub fn name(self) -> &'static str {
        match self {
            Self::TooManyAttachments => "too-many-attachments",
            Self::ToolsChanged => "tools-changed",
            Self::OverBudget => "over-budget",
            Self::CacheExpired => "cache-expired",
            Self::PastTrigger => "past-trigger",
            Self::Price => "price",
            Self::RoomRegained => "room-regained",
        }
    }

    /// Whether a request may wait for a running job's notes, where the route sets `writer.wait`.
    /// A cut that is still far from the limit is not worth the client's time.
    pub fn is_pressing(self) -> bool {
        match self {
            Self::CacheExpired | Self::Price => false,
            Self::TooManyAttachments
            | Self::ToolsChanged
            | Self::OverBudget
            | Self::PastTrigger
            | Self::RoomRegained => true,
        }
    }
}
