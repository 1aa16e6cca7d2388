//! The input and the output of the tool loop: a turn of the model, the next move, and the stage.

use crate::model::Part;
use crate::text::tokens::Tokens;

/// Each stage presses harder for an answer. The first three leave the prompt as it is, so that the
/// cache holds.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Stage {
    /// weir answers the model's calls.
    #[default]
    Open,
    /// The last result has said that no more will be answered.
    Warned,
    /// The model called again, and was turned down.
    Declined,
    /// The tool choice forbids calls. That is possible only where the client has no tools.
    Forbidden,
    /// weir's tools are taken away.
    Withheld,
}

/// One turn of the model, as sent back to it and as understood.
#[derive(Default)]
pub struct ModelTurn {
    /// In the wire format.
    pub messages: Vec<String>,
    pub parts: Vec<Part>,
    /// The ids by which a client may refer to the turn, in place of sending it back.
    pub item_ids: Vec<String>,
    pub tokens: Tokens,
    pub is_cut_off: bool,
    pub is_garbled: bool,
}

/// The next move after a turn of the model.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Move {
    /// The reply is complete, and there is nothing to replay.
    Deliver,
    /// The reply is complete. Keep the round, with this turn and the answers to its calls where it
    /// `replaces_reply`.
    Close { replaces_reply: bool },
    /// Answer the calls, record them, and ask again.
    Answer,
    /// Record the calls as turned down, and ask again.
    Decline,
    /// Ask again at the next stage, without this turn.
    Press,
    /// The model will not answer, and has said nothing yet.
    GiveUp,
}
