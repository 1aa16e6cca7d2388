//! What a conversation was shown of its user's memory and facts, and so may repeat.

use crate::db::{Statement, sql};
use crate::state::access::Order;
use crate::state::{Origin, now};

/// One of the two is 0 or empty. With neither, the conversation may quote anything.
pub fn add(origin: &Origin, passage: i64, fact: &str) -> (Order, Statement) {
    let Origin {
        owner,
        conversation,
        ..
    } = origin;
    let insert = sql!(
        "INSERT INTO quotes SELECT $1, $2, $3, $4, $5, $6",
        &*owner.user,
        &*owner.tenant,
        &**conversation,
        passage,
        fact,
        now()
    );
    (
        Order::Quote,
        origin.gated(insert, "ON CONFLICT DO NOTHING", false),
    )
}

/// For a conversation that takes up the state of `parent`.
pub fn inherit(origin: &Origin, parent: &str) -> (Order, Statement) {
    let text = "INSERT INTO quotes SELECT person, tenant, $3, passage, fact, $5 FROM quotes";
    let insert = sql!(
        text,
        &*origin.owner.user,
        &*origin.owner.tenant,
        &*origin.conversation,
        parent,
        now()
    );
    (
        Order::Quote,
        origin.gated(
            insert,
            "AND person = $1 AND tenant = $2 AND conversation = $4 ON CONFLICT DO NOTHING",
            false,
        ),
    )
}
