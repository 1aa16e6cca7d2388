//! Regular expressions that match one kind of habit of any known agent.

use crate::agents::all_habits;
use crate::agents::habits::Habits;

/// A regular expression in which `{}` stands for any entry in one field of [`Habits`].
macro_rules! habit {
    ($form:literal, $($field:ident).+) => {
        crate::text::pattern!(&format!(
            $form,
            crate::engine::agents::habit::any_of(|habits| habits.$($field).+)
        ))
    };
}
pub(super) use habit;

pub fn any_of(field: impl Fn(&Habits) -> &[&str]) -> String {
    let forms: Vec<&str> = all_habits().flat_map(field).copied().collect();
    format!("(?:{})", forms.join("|"))
}
