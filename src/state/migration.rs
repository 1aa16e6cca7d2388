//! Rewrites the records that formats 1 and 2 stored in another shape, so that the rest of weir
//! knows only today's. The tables themselves are migrated in SQL, by `db/schema`.
//!
//! Each rewrite leaves a record of today's shape as it is, so it can be repeated after a crash.

use anyhow::Result;
use serde_bytes::ByteBuf;
use serde_json::{Value, json};

use super::tables::records::{decode, encode};
use crate::db::{Database, Durability, Reader, Statement, sql};
use crate::model::Spans;

/// The row of `settings` that says how far the rewriting has come. It is gone once that is done.
const CURSOR: &str = "name = 'older_records_after'";
const RECORDS_AT_ONCE: usize = 500;

/// Leaves the rewriting to do, as the store's own migration does. This is for an import.
pub fn begin() -> Statement {
    sql!(
        "INSERT INTO settings VALUES ('older_records_after', '') ON CONFLICT (name) DO UPDATE SET value = ''"
    )
}

/// Rewrites the store's records, if that is left to do.
pub async fn finish(database: &Database) -> Result<()> {
    let next = format!(
        "SELECT id, kind, conversation, body FROM records \
         WHERE id > $1 AND kind IN ('trail', 'checkpoint', 'model') \
         ORDER BY id LIMIT {RECORDS_AT_ONCE}"
    );
    let cursor = sql!(format!("SELECT value FROM settings WHERE {CURSOR}"));
    while let Some(row) = database.query(cursor.clone(), Reader::Browser).await?.pop() {
        let (after,): (String,) = row.read()?;
        let mut writes = Vec::new();
        let mut move_cursor = sql!(format!("DELETE FROM settings WHERE {CURSOR}"));
        for row in database
            .query(sql!(next.clone(), &*after), Reader::Browser)
            .await?
        {
            let (id, kind, conversation, stored): (String, String, String, ByteBuf) = row.read()?;
            move_cursor = sql!(
                format!("UPDATE settings SET value = $1 WHERE {CURSOR}"),
                &*id
            );
            let Ok(mut body) = decode::<Value>(&stored) else {
                continue;
            };
            let is_listed = list_last_round(database, &conversation, &mut body).await?;
            if upgrade_record(&kind, &mut body) || is_listed {
                let body = encode(&body);
                let update = "UPDATE records SET size = $3, body = $4 WHERE id = $1 AND body = $2";
                writes.push(sql!(update, &*id, stored.into_vec(), body.len(), body));
            }
        }
        writes.push(move_cursor);
        database.transact(writes, Durability::Written).await?;
    }
    Ok(())
}

/// Format 1 only flagged the hidden round of a turn's own reply, and left it to the next turn to
/// list it. Where a conversation has had no next turn, that round is its latest. Returns whether
/// one was added.
async fn list_last_round(
    database: &Database,
    conversation: &str,
    state: &mut Value,
) -> Result<bool> {
    let is_flagged = state["has_round"] == true || state["has_unlisted_reply"] == true;
    let has_gone_on = state["is_extended"] == true || state["visits"][0]["has_gone_on"] == true;
    if !is_flagged || has_gone_on {
        return Ok(false);
    }
    let latest = "SELECT id FROM records WHERE conversation = $1 AND kind = 'round' ORDER BY at DESC LIMIT 1";
    let Some(row) = database
        .query(sql!(latest, conversation), Reader::Browser)
        .await?
        .pop()
    else {
        return Ok(false);
    };
    let (key,): (String,) = row.read()?;
    let reply = state["messages"].clone();
    match state["rounds"].as_array_mut() {
        Some(rounds) if rounds.iter().all(|round| round[1] != *key) => {
            rounds.push(json!([reply, key]));
            Ok(true)
        }
        _ => Ok(false),
    }
}

/// Gives the body of a record today's shape. Returns whether that changed it.
fn upgrade_record(kind: &str, body: &mut Value) -> bool {
    let upgraded = match kind {
        _ if !body.is_object() => return false,
        "trail" => turn_state(body.clone()),
        "checkpoint" if body["checkpoint"].is_object() => checkpoint_of_format_1(body),
        "model" if body["refuses_tools_on"].is_array() => model_with_flags(body.clone()),
        _ => return false,
    };
    std::mem::replace(body, upgraded) != *body
}

fn turn_state(mut state: Value) -> Value {
    // Formats 1 and 2 had one conversation at each turn.
    let only_visit = json!({
        "conversation": state["conversation"],
        "is_first": false,
        "has_gone_on": state["is_extended"] == true,
    });
    if state["prefixes"].is_null() {
        state = turn_state_of_format_1(&state);
    }
    if state["visits"].as_array().is_none_or(Vec::is_empty) {
        state["visits"] = json!([only_visit]);
    }
    let messages = state["messages"].clone();
    let carryovers = state["prefixes"].as_array_mut().into_iter().flatten();
    for carryover in carryovers.filter(|carryover| carryover.is_object()) {
        // They had no base apart from the room, and did not count a request's messages here.
        if is_unset(&carryover["base"]) {
            carryover["base"] = or(&carryover["room"], json!(0));
        }
        if is_unset(&carryover["messages"]) {
            carryover["messages"] = or(&messages, json!(0));
        }
    }
    state
}

/// Format 1 had one carryover, spread over the state.
fn turn_state_of_format_1(old: &Value) -> Value {
    let mut carryover = match &old["pins"] {
        pins @ Value::Object(_) => pins.clone(),
        _ => json!({}),
    };
    for (name, old_name) in [
        ("fixed_digest", "system"),
        ("fixed_part_varies", "system_varies"),
        ("checkpoint", "checkpoint"),
        ("at", "at"),
        ("received", "received"),
        ("forwarded", "forwarded"),
    ] {
        if !old[old_name].is_null() {
            carryover[name] = old[old_name].clone();
        }
    }
    json!({
        "at": or(&old["at"], json!(0)),
        "prefixes": [carryover],
        "rounds": or(&old["rounds"], json!([])),
        "replies": [],
        "messages": or(&old["messages"], json!(0)),
        "received": or(&old["received"], json!(0)),
        "forwarded": or(&old["forwarded"], json!(0)),
        // The cause was not kept.
        "compaction": (old["compacted"] == true).then_some(""),
    })
}

/// Format 1's replacements named parts by their position, so they are left behind. A request that
/// needs them is compacted again.
fn checkpoint_of_format_1(saved: &Value) -> Value {
    let old = &saved["checkpoint"];
    let resume = old["cut"]["resume"].as_u64().unwrap_or(0) as usize;
    let anchor = old["cut"]["anchor"].as_u64().map(|anchor| anchor as usize);
    json!({
        "gone": Spans::before(resume, anchor),
        "overview": old["overview"],
        "reference": old["reference"],
        "notes": old["written"],
        "replacements": [],
        "rounds_from": old["rounds_from"],
        "retired_rounds": saved["retired_rounds"],
        "recall": old["recall"],
        "is_squeezed": false,
    })
}

/// The formats on which a model refuses tools were a list of flags, and are now bits.
fn model_with_flags(mut model: Value) -> Value {
    let flags = model["refuses_tools_on"].take();
    let refused = (0..u32::BITS as usize).filter(|api| flags[*api] == true);
    let known = model["apis_without_tools"].as_u64().unwrap_or(0);
    model["apis_without_tools"] = refused.fold(known, |bits, api| bits | 1 << api).into();
    model
}

fn is_unset(number: &Value) -> bool {
    number.as_u64().unwrap_or(0) == 0
}

fn or(value: &Value, default: Value) -> Value {
    if value.is_null() {
        default
    } else {
        value.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::limits::ModelProfile;
    use crate::engine::state::Checkpoint;
    use crate::engine::turn::TurnState;
    use crate::model::Api;

    #[test]
    fn every_released_record_decodes_after_one_rewrite() {
        for format in 1..=3 {
            let path = format!(
                "{}/tests/fixtures/notes-{format}.jsonl",
                env!("CARGO_MANIFEST_DIR")
            );
            let mut checkpoints = 0;
            for line in std::fs::read_to_string(path).unwrap().lines() {
                let mut row: Value = serde_json::from_str(line).unwrap();
                let kind = row["kind"].as_str().unwrap_or_default().to_owned();
                let mut body = row["body"].take();
                upgrade_record(&kind, &mut body);
                assert!(!upgrade_record(&kind, &mut body), "format {format}: {body}");
                if kind == "trail" {
                    let state: TurnState = decode(&encode(&body)).unwrap();
                    assert!(state.carryovers[0].prefix.base > 0, "format {format}");
                } else if kind == "checkpoint" {
                    let checkpoint: Checkpoint = decode(&encode(&body)).unwrap();
                    assert!(checkpoint.overview.is_some(), "format {format}");
                    checkpoints += 1;
                }
            }
            assert!(checkpoints > 0, "format {format}");
        }
    }

    #[test]
    fn a_models_refusal_of_tools_is_kept() {
        let mut body = json!({"refuses_tools_on": [false, true, false]});
        upgrade_record("model", &mut body);
        let model: ModelProfile = decode(&encode(&body)).unwrap();
        let refused: Vec<usize> = (0..3)
            .filter(|nth| model.refuses_tools(Api::ALL[*nth]))
            .collect();
        assert_eq!(refused, [1]);
    }
}
