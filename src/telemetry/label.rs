//! Makes a name from the config safe as the label of a metric.

/// The encoder does not escape, so characters that would end the value are replaced.
pub fn label(key: &'static str, name: &str) -> (&'static str, String) {
    (key, name.replace(['"', '\\', '\n'], "_"))
}
