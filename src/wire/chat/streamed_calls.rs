//! Assembles the tool calls of a stream from their fragments, and decides which the client sees.
//!
//! A call is held back for as long as its name could still become one of weir's. Servers differ:
//! some omit a call's `index`, give every call index 0, or send calls whole.

use super::signature;
use crate::json::{self, Object};
use crate::model::Hides;
use crate::wire::reply::Joining;

/// The calls of one round.
#[derive(Default)]
pub struct StreamedCalls {
    calls: Vec<Call>,
    /// How many of the calls the client has been shown.
    shown: usize,
    /// The client's first call as it was shown, with any signature that it inherited.
    first_shown: Object<'static>,
}

#[derive(Default)]
struct Call {
    /// The upstream's index of the call.
    index: Option<usize>,
    /// All fields but `index` and `function`.
    fields: Object<'static>,
    function: Object<'static>,
    /// The index in the client's stream, once the call is known to be the client's.
    shown_as: Option<usize>,
}

impl StreamedCalls {
    /// Adds a fragment of a call, and returns what the client may see of it.
    pub fn add(&mut self, raw: &str, hides: Hides) -> Option<String> {
        let fragment = Object::of(raw);
        let function = fragment.object("function");
        let position = self
            .continued_by(&fragment, &function)
            .unwrap_or(self.calls.len());
        if position == self.calls.len() {
            self.calls.push(Call {
                index: fragment.number("index"),
                ..Call::default()
            });
        }
        let call = &mut self.calls[position];
        let is_first_fragment = call.fields.is_empty() && call.function.is_empty();
        call.add(&fragment, &function);

        let shown_as = match call.shown_as {
            Some(shown_as) => shown_as,
            None if call.might_be_hidden(hides) => return None,
            None => {
                let shown_as = self.show(position);
                if !is_first_fragment || (shown_as == 0 && position > 0) {
                    // Earlier fragments were held back, or a hidden call's signature goes along.
                    return Some(self.all_so_far(position, shown_as));
                }
                shown_as
            }
        };
        let has_hidden_calls = self.shown < self.calls.len();
        if has_hidden_calls {
            Some(fragment.with("index", shown_as.to_string()).json())
        } else {
            Some(raw.to_owned())
        }
    }

    /// The calls that turn out to be the client's only when the round ends: a `weir_call` of a
    /// deferred tool, and a tool whose name is the start of one of weir's.
    pub fn show_remaining(&mut self, joining: &Joining) -> Vec<String> {
        let mut late = Vec::new();
        for position in 0..self.calls.len() {
            let call = &mut self.calls[position];
            if call.shown_as.is_some() {
                continue;
            }
            if let Some(revealed) = joining.reveal(&call.function.json()) {
                call.function = Object::of(&revealed).into_owned();
            }
            if !joining.hides.call(call.function.word("name")) {
                let shown_as = self.show(position);
                late.push(self.all_so_far(position, shown_as));
            }
        }
        late.extend(self.late_signature());
        late
    }

    /// Whether the model made calls, and the client saw none of them.
    pub fn are_all_hidden(&self) -> bool {
        self.shown == 0 && !self.calls.is_empty()
    }

    /// All calls, as the `tool_calls` of a whole message.
    pub fn json(&self) -> String {
        json::array(self.calls.iter().map(|call| call.whole().json()))
    }

    /// Gives a call the next index in the client's stream.
    fn show(&mut self, position: usize) -> usize {
        let shown_as = self.shown;
        self.calls[position].shown_as = Some(shown_as);
        self.shown += 1;
        shown_as
    }

    /// All of a call that has arrived, as one fragment for the client.
    fn all_so_far(&mut self, position: usize, shown_as: usize) -> String {
        let call = self.calls[position]
            .whole()
            .with("index", shown_as.to_string());
        if shown_as > 0 {
            return call.json();
        }
        self.first_shown = signature::inherit(call, &self.calls[0].fields).into_owned();
        self.first_shown.json()
    }

    /// A fragment with a hidden call's signature, where that came after the client's first call.
    fn late_signature(&self) -> Option<String> {
        let first = self.calls.first().filter(|call| call.shown_as.is_none())?;
        let shown = self.calls.iter().find(|call| call.shown_as == Some(0))?;
        let own = signature::inherit(self.first_shown.clone(), &shown.fields);
        let missing = signature::missing_from(&own, &first.fields);
        (!missing.is_empty()).then(|| missing.with("index", "0").json())
    }

    /// The position of the call that a fragment continues. `None` where it begins a call.
    fn continued_by(&self, fragment: &Object<'_>, function: &Object<'_>) -> Option<usize> {
        let index = fragment.number("index");
        let id = fragment.word("id");
        let position = self
            .calls
            .iter()
            .rposition(|call| call.agrees_with(index, id))?;
        // Where indexes and ids tell nothing, a whole call after complete arguments is a new one.
        let looks_whole =
            !function.word("name").is_empty() && !function.word("arguments").is_empty();
        if looks_whole && self.calls[position].has_complete_arguments() {
            return None;
        }
        Some(position)
    }
}

impl Call {
    fn add(&mut self, fragment: &Object<'_>, function: &Object<'_>) {
        for (key, value) in fragment.fields() {
            if !json::is_blank(value) && !matches!(key, "index" | "function") {
                self.fields.set(key, value.to_owned());
            }
        }
        // A name may arrive in pieces, or be repeated whole in each fragment.
        if let Some(name) = function.get("name")
            && self.function.get("name") != Some(name)
        {
            self.function.append("name", name);
        }
        match function.get("arguments") {
            Some(text) if text.starts_with('"') => self.function.append("arguments", text),
            Some(object) => self.function.append("arguments", &json::quote(object)),
            None => {}
        }
    }

    /// A missing index or id contradicts nothing.
    fn agrees_with(&self, index: Option<usize>, id: &str) -> bool {
        let own_id = self.fields.word("id");
        (index.is_none() || self.index == index)
            && (id.is_empty() || own_id.is_empty() || own_id == id)
    }

    fn has_complete_arguments(&self) -> bool {
        Object::parse(&self.function.text("arguments")).is_some()
    }

    /// weir's tools are all functions, so a call of a custom tool is always the client's.
    fn might_be_hidden(&self, hides: Hides) -> bool {
        !self.fields.has("custom") && hides.might(self.function.word("name"))
    }

    fn whole(&self) -> Object<'_> {
        if self.fields.has("custom") {
            return self.fields.clone();
        }
        let mut function = self.function.clone();
        if !function.has("arguments") {
            function.set("arguments", r#""""#);
        }
        self.fields
            .clone()
            .with("type", r#""function""#)
            .with("function", function.json())
    }
}
