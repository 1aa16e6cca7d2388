//! The ids of conversations that their app names with `x-weir-conversation`.
//!
//! Two owners may choose the same name, so an id is a hash of the name and then one of its owner.
//! The first half finds a name's conversations without knowing whose they are.

use anyhow::Result;

use super::{Owner, Store};
use crate::db::sql;
use crate::model::Digest;

/// The hexadecimal digits in each half.
const HALF: usize = 16;

/// The id of this owner's conversation of that name. Such an id also names itself.
pub fn id(store: &Store, owner: &Owner, name: &str) -> String {
    let is_own_id = name
        .get(..=HALF)
        .is_some_and(|opening| with_owner(store, owner, opening) == name);
    if is_own_id {
        name.to_owned()
    } else {
        with_owner(store, owner, &opening(store, name))
    }
}

/// The ids of up to two conversations of that name. An empty tenant or user stands for any.
pub async fn find(store: &Store, among: &Owner, name: &str) -> Result<Vec<String>> {
    let opening = opening(store, name);
    let text = "SELECT id FROM conversations WHERE id > $1 AND id < $2 \
        AND $3 IN ('', tenant) AND $4 IN ('', person) LIMIT 2";
    let query = sql!(
        text,
        &*opening,
        &*format!("{opening}g"),
        &*among.tenant,
        &*among.user
    );
    let rows: Vec<(String,)> = store.access.read(query).await?;
    let mut ids: Vec<String> = rows.into_iter().map(|(id,)| id).collect();
    // A conversation's passages may outlive its row.
    let own = id(store, among, name);
    if ids.is_empty() && store.conversations.owner_of(&own).await?.is_some() {
        ids.push(own);
    }
    Ok(ids)
}

/// No id that weir makes up opens on a letter beyond `f`.
fn opening(store: &Store, name: &str) -> String {
    format!("n{}", half(store, [name]))
}

fn with_owner(store: &Store, owner: &Owner, opening: &str) -> String {
    format!(
        "{opening}{}",
        half(store, [&*owner.tenant, &owner.user, opening])
    )
}

fn half<const N: usize>(store: &Store, parts: [&str; N]) -> String {
    let mut digits = store
        .access
        .key()
        .with("name")
        .then(Digest::of(parts))
        .to_string();
    digits.truncate(HALF);
    digits
}
