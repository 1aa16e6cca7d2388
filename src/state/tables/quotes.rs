//! Links from a conversation to what it was shown from outside itself, and so may repeat. An
//! erasure follows them to the records that could hold a copy.

use crate::db::{Statement, sql};
use crate::state::access::{Order, now};
use crate::state::gate::{Content, Origin};

pub enum Quoted<'a> {
    Passage(i64),
    Fact(&'a str),
    /// One that it branches off, or whose archive it has searched.
    Conversation(&'a str),
    /// For an imported conversation, whose links are not known.
    Anything,
}

pub fn add(origin: &Origin, quoted: Quoted<'_>) -> (Order, Statement) {
    let (passage, source) = match quoted {
        Quoted::Passage(id) => (id, ""),
        Quoted::Fact(id) | Quoted::Conversation(id) => (0, id),
        Quoted::Anything => (0, ""),
    };
    let insert = sql!(
        "INSERT INTO quotes SELECT $1, $2, $3, $4, $5, $6",
        &*origin.owner.user,
        &*origin.owner.tenant,
        &*origin.conversation,
        passage,
        source,
        now()
    );
    (
        Order::Quote,
        origin.gated(insert, "ON CONFLICT DO NOTHING", Content::Plain),
    )
}

/// For a conversation that takes up the state of `parent`.
pub fn inherit(origin: &Origin, parent: &str) -> (Order, Statement) {
    let insert = sql!(
        "INSERT INTO quotes SELECT person, tenant, $3, passage, source, $5 FROM quotes",
        &*origin.owner.user,
        &*origin.owner.tenant,
        &*origin.conversation,
        parent,
        now()
    );
    let rest = "AND person = $1 AND tenant = $2 AND conversation = $4 ON CONFLICT DO NOTHING";
    (Order::Quote, origin.gated(insert, rest, Content::Plain))
}
