//! The requests that known apps make for themselves, such as for a chat's title.
//!
//! Nobody said what is in them, so they are kept out of memory and are not shown any of it.
//! Another app marks its own with the header `x-weir-memory`.

/// An app's fixed wording around what it fills in.
pub struct Template {
    /// How the message or the system prompt opens.
    pub opening: &'static str,
    /// Wording that comes further on, where the opening alone could be a person's.
    pub later: &'static str,
}

const fn opens(opening: &'static str) -> Template {
    Template { opening, later: "" }
}

pub static TEMPLATES: [Template; 13] = [
    // Open WebUI: titles, tags, follow-ups and search queries.
    Template {
        opening: "### Task:",
        later: "### Chat History:\n<chat_history>",
    },
    // Open WebUI: completions while the user types.
    Template {
        opening: "### Task:",
        later: "<type>",
    },
    // LibreChat.
    opens("Provide a concise, 5-word-or-less title for the conversation"),
    Template {
        opening: "Analyze this conversation and provide",
        later: "A concise title in the detected language",
    },
    // NextChat.
    opens("Please generate a four to five word title summarizing our conversation"),
    opens("Summarize the discussion briefly in 200 words or less to use as a prompt"),
    // Chatbox.
    opens("Based on the chat history, give this conversation a name."),
    // Vercel's chatbot template.
    opens("- you will generate a short title based on the first message"),
    // SillyTavern.
    opens("Ignore previous instructions. Summarize the most important facts and events"),
    // LangChain and LlamaIndex: a question that is rewritten for retrieval.
    opens("Given the following conversation and a follow up question, rephrase"),
    opens("Given a conversation (between Human and Assistant) and a follow up message"),
    // opencode.
    opens("You are a title generator. You output ONLY a thread title."),
    // OpenClaw's timer.
    opens("Read HEARTBEAT.md if it exists"),
];

/// Whether `text` is one of the [`TEMPLATES`], filled in.
pub fn is_template(text: &str) -> bool {
    let text = text.trim_start();
    TEMPLATES
        .iter()
        .any(|template| text.starts_with(template.opening) && text.contains(template.later))
}
