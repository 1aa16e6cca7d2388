//! Steps through JSON text, for a reader that has to know where each value stands in it.

use serde::Deserialize;
use serde_json::value::RawValue;

/// The rest of a text that is being read piece by piece.
pub struct Cursor<'a>(pub &'a str);

impl<'a> Cursor<'a> {
    /// Steps over a punctuation mark and the white space around it, if that is next.
    pub fn take(&mut self, mark: char) -> Option<()> {
        const SPACE: [char; 4] = [' ', '\t', '\r', '\n'];
        self.0 = self
            .0
            .trim_start_matches(SPACE)
            .strip_prefix(mark)?
            .trim_start_matches(SPACE);
        Some(())
    }

    /// Steps over the value that starts right here.
    pub fn value(&mut self) -> Option<&'a str> {
        let value = <&RawValue>::deserialize(&mut serde_json::Deserializer::from_str(self.0))
            .ok()?
            .get();
        self.0 = self.0.get(value.len()..)?;
        Some(value)
    }
}
