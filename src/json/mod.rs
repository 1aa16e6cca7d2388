//! JSON read one level at a time.
//!
//! Values stay the text that they came as, so that unknown fields, big numbers and unpaired
//! surrogates survive a rewrite, and no nesting can overflow the stack. Throughout, a `&str` called
//! `json` or `raw` is JSON text, and one called `text` is what a JSON string stands for.

mod cursor;
mod object;
mod sum;
mod values;

pub use cursor::Cursor;
pub use object::{Object, fields};
pub use sum::sum;
pub use values::{
    array, compact, escaped, is_blank, is_container, is_number, items, quote, string, strings_in,
    unescaped, value,
};
