//! A mistake in the settings, with the key that the operator has to change.

pub struct Fault {
    /// The key's dotted path. For a fault of a route, the path starts within that route.
    pub key: String,
    pub problem: String,
}

impl Fault {
    pub fn new(key: impl Into<String>, problem: impl Into<String>) -> Self {
        Self {
            key: key.into(),
            problem: problem.into(),
        }
    }
}

/// Fails with `problem` unless the rule for `key` holds.
pub fn require(holds: bool, key: &str, problem: &str) -> Result<(), Fault> {
    if holds {
        Ok(())
    } else {
        Err(Fault::new(key, problem))
    }
}
