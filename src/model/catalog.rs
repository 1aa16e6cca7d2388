//! The client's tools that weir keeps out of the prompt until the model asks for them.

use std::sync::OnceLock;

use foldhash::HashMap;

use crate::text::tokens::Tokens;

/// The tool that gives their declarations, and the one that calls them.
/// Opens the name of each of weir's tools.
pub const OWN_TOOL_PREFIX: &str = "weir_";
pub const FIND_TOOL: &str = "weir_tools";
pub const CALL_TOOL: &str = "weir_call";

/// A function that the client declares.
#[derive(Debug)]
pub struct Declared {
    pub name: String,
    pub description: String,
    /// Of its arguments, as compact JSON.
    pub schema: String,
    pub tokens: Tokens,
}

#[derive(Debug)]
pub struct Catalog {
    pub tools: Vec<Declared>,
    /// What the prompt is shorter by.
    pub saved: Tokens,
    /// For each tool, its stems with their counts. The first search makes them.
    pub terms: OnceLock<Vec<HashMap<String, u32>>>,
    places: HashMap<String, usize>,
}

impl Catalog {
    pub fn new(tools: Vec<Declared>, saved: Tokens) -> Self {
        let places = tools
            .iter()
            .enumerate()
            .map(|(place, tool)| (tool.name.clone(), place))
            .collect();
        Self {
            tools,
            saved,
            terms: OnceLock::new(),
            places,
        }
    }

    pub fn get(&self, name: &str) -> Option<&Declared> {
        self.places.get(name).map(|place| &self.tools[*place])
    }
}

impl Declared {
    /// As the model reads it.
    pub fn json(&self) -> String {
        let [name, description] =
            [&self.name, &self.description].map(|text| crate::json::quote(text));
        format!(
            r#"{{"name":{name},"description":{description},"arguments":{}}}"#,
            self.schema
        )
    }
}
