//! Statements and transactions, as both databases take them.

use super::row::Value;

#[derive(Clone, Debug)]
pub struct Statement {
    pub sql: std::borrow::Cow<'static, str>,
    pub parameters: Vec<Value>,
}

impl Statement {
    /// A statement with other text and the same parameters.
    pub fn reworded(&self, text: String) -> Self {
        Self {
            sql: text.into(),
            parameters: self.parameters.clone(),
        }
    }

    /// Adds a parameter, and gives its place, such as `$3`.
    pub fn bind(&mut self, value: impl Into<Value>) -> String {
        self.parameters.push(value.into());
        format!("${}", self.parameters.len())
    }
}

/// Makes a [`Statement`]: `sql!("… $1", value)`.
macro_rules! sql {
    ($text:expr $(, $parameter:expr)* $(,)?) => {
        $crate::db::Statement { sql: $text.into(), parameters: vec![$($parameter.into()),*] }
    };
}

pub(crate) use sql;

/// Placeholders for this many parameters: `$1, $2, …`
pub fn places(count: usize) -> String {
    (1..=count)
        .map(|place| format!("${place}"))
        .collect::<Vec<_>>()
        .join(", ")
}

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Durability {
    /// Survives the process.
    Written,
    /// Survives the machine.
    Synced,
}

/// A synced transaction that runs while no other does, so that every write comes wholly before or
/// after it.
pub struct Exclusive {
    /// A query. Unless it gives a row, nothing is changed.
    pub precondition: Statement,
    pub statements: Vec<Statement>,
    /// Makes the last statements just before the commit, for those that state its time.
    pub closing: Box<dyn FnOnce() -> Vec<Statement> + Send>,
}

/// The kind of work that a read is for. Each has connections that the others cannot take.
#[derive(Clone, Copy)]
pub enum Reader {
    /// For the state of a chat request.
    Chat,
    /// For a chat request's look-ups in memory.
    Search,
    /// For all that no chat request waits for.
    Browser,
}
