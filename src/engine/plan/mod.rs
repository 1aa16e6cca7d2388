//! Bringing a history into its room.
//!
//! Most requests [`extend`] the plan of the request before: the same checkpoint, with previews for
//! new outputs that are too large. When `decide` finds a cause to [`compact`], there are four
//! stages:
//!
//! 1. `cut` lists the places where the history may be cut, and `choose` picks one.
//! 2. `carried` picks the older messages that stay in place all the same.
//! 3. `fit` shortens whatever is still too large.
//! 4. `overview` writes the text that stands for the messages that are gone.
//!
//! `compaction` runs these stages. Unless its comment says otherwise, a share in this module was
//! chosen by judgement, and only the effect of all together is measured (`docs/measurements.md`).

mod carried;
mod choose;
mod compaction;
mod costs;
mod cut;
mod extension;
mod fit;
mod input;
mod previews;
mod rereads;
#[cfg(test)]
mod tests;

pub use compaction::{compact, expected_size, opening_tokens, smallest};
pub use costs::attachments;
pub use extension::{Plan, extend, untouched};
pub use input::PlanInput;
