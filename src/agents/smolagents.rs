//! Hugging Face's smolagents. Both `CodeAgent` and `ToolCallingAgent` send earlier calls as text in
//! the assistant's message, and their outputs as user messages.

use super::habits::{self, Habits};

pub static HABITS: Habits = Habits {
    notices: &[r"Now proceed and carry out this plan\."],
    observations: &[
        (r"Observation:\n", r"Calling tools:\n\[\{'id': "),
        // A reply that could not be parsed has no list of calls, so any reply may precede an error.
        (
            r"(?:Call id: .*\n)?Error:\n(?s:.*)\nNow let's retry: take care not to repeat",
            "",
        ),
    ],
    joined_requests: &[
        r"New task:\n",
        r"Based on the above, please provide an answer to the following user task:\n",
        "Now write your updated facts below",
    ],
    ..habits::NONE
};
