//! Turns the model's `weir_call` into the call of the client's tool that it stands for.

use super::lookup::{named, no_such_tool};
use crate::json::{self, Object};
use crate::model::{Catalog, Declared, OWN_TOOL_PREFIX};
use crate::text::{one_line, pattern};

/// The name that the client gets, where the model gave none that a tool could have.
const NAMELESS_TOOL: &str = "unknown_tool";
const NAME_IS_MISSING: &str =
    r#"Give the tool's name as "name", and its own arguments as "arguments", in valid JSON."#;

/// The name and the arguments of the call that a `weir_call` stands for, or else what to tell the
/// model. `others` are the client's tools that are not deferred.
///
/// The arguments are the client's to judge. weir objects only to what shows that the model has not
/// read the declaration.
pub fn dispatch(
    catalog: &Catalog,
    others: &[String],
    wrapped: &str,
) -> Result<(String, String), String> {
    let (name, arguments) = unwrap_call(wrapped);
    match catalog.get(&name) {
        Some(tool) => check_required(tool, &arguments)?,
        None if others.contains(&name) => {}
        None => return Err(wrong_name(catalog, &name)),
    }
    Ok((name, arguments))
}

/// The call that a `weir_call` stands for, however wrong it is. The client answers it as it would
/// without weir.
pub fn dispatch_unchecked(wrapped: &str) -> (String, String) {
    let (name, arguments) = unwrap_call(wrapped);
    // Providers refuse a history that holds a call with any other name.
    let is_valid = pattern!(r"^[A-Za-z0-9_.:-]{1,128}$").is_match(&name);
    if is_valid && !name.starts_with(OWN_TOOL_PREFIX) {
        (name, arguments)
    } else {
        (NAMELESS_TOOL.into(), arguments)
    }
}

/// The name, which may be empty, and the arguments, which may be anything that the model wrote.
fn unwrap_call(wrapped: &str) -> (String, String) {
    let Some(mut call) = Object::parse(wrapped) else {
        return unwrap_broken_json(wrapped);
    };
    let name = call.text("name");
    // Models also give the arguments as a string, or beside the name.
    let given = call
        .string("arguments")
        .or(call.get("arguments").map(str::to_owned));
    call.remove("name");
    call.remove("arguments");
    let arguments = match given {
        Some(given) if !given.trim().is_empty() => given,
        _ => call.json(),
    };
    (name, json::compact(&arguments))
}

fn unwrap_broken_json(wrapped: &str) -> (String, String) {
    let opening =
        pattern!(r#"(?s)^\s*\{\s*"name"\s*:\s*"([^"\\]*)"\s*,\s*(?:"arguments"\s*:\s*)?(.*)"#);
    match opening.captures(wrapped) {
        Some(found) => (found[1].to_owned(), found[2].to_owned()),
        None => (String::new(), wrapped.to_owned()),
    }
}

/// Checks that `arguments` has each name that the top of the tool's schema requires.
fn check_required(tool: &Declared, arguments: &str) -> Result<(), String> {
    let given = Object::of(arguments);
    let schema = Object::of(&tool.schema);
    let required = schema
        .items("required")
        .into_iter()
        .filter_map(json::string);
    let missing: Vec<String> = required
        .filter(|name| given.fields().all(|(key, _)| key != name))
        .collect();
    if missing.is_empty() {
        return Ok(());
    }
    let names = one_line(&missing.join(", "), 200);
    let fault = format!("These required arguments are missing: {names}.");
    Err(correction(tool, &fault))
}

fn wrong_name(catalog: &Catalog, name: &str) -> String {
    match named(catalog, name) {
        Some(tool) => correction(tool, "Give its full name."),
        None if name.is_empty() => NAME_IS_MISSING.into(),
        None => no_such_tool(catalog, name),
    }
}

fn correction(tool: &Declared, fault: &str) -> String {
    let declaration = tool.json();
    format!("Not run. {fault} Call again by this declaration:\n{declaration}")
}
