//! The kinds of data that a person can name for erasure.

use crate::state::chains::StoredReply;
use crate::state::{Origin, Owner};

/// The data that a person has asked to erase.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    User(&'a Owner),
    /// With what it left in memory. Facts that were learned in it stay.
    Conversation(&'a str),
    /// A user's whole log.
    Memory(&'a Owner),
    Passages(&'a Owner, &'a [i64]),
    /// weir's copy of a reply that the app has deleted at the provider.
    Reply(&'a StoredReply),
}

impl Target<'_> {
    /// Whether work of this origin has to stop.
    pub fn covers(self, origin: &Origin) -> bool {
        match self {
            Self::User(owner) => {
                let is_in_tenant = owner.tenant.is_empty() || owner.tenant == origin.owner.tenant;
                is_in_tenant && origin.owner.user == owner.user
            }
            Self::Conversation(id) => origin.conversation == id,
            Self::Memory(_) | Self::Passages(..) | Self::Reply(_) => false,
        }
    }
}
