//! What a Gemini request says beside its contents.

use super::contents::{self, RESULTS_OPENING, text_part};
use super::{Gemini, get, inner, key, set_within};
use crate::json::{self, Cursor, Object};
use crate::model::{Decode, Digest, Envelope, Message};
use crate::text::tokens::Tokens;
use crate::wire::write::{Draft, Piece};
use crate::wire::{Answered, FieldNames, RequestCodec, tools};

impl Decode for Gemini {
    fn decode(&self, raw: &str) -> Option<Message> {
        contents::decode(raw)
    }
}

impl RequestCodec for Gemini {
    fn names(&self) -> &'static FieldNames {
        &FieldNames {
            history: "contents",
            system: "systemInstruction",
            counted: &["tools"],
            limits: &[],
            terms: &["store", "labels", "serviceTier", "service_tier"],
            dispensable_terms: &["store"],
        }
    }

    fn bare_history(&self, json: &str) -> Option<String> {
        json.starts_with('{').then(|| json.to_owned())
    }

    fn joins_next(&self, raw: &str, rest: &str) -> bool {
        let mut rest = Cursor(rest);
        contents::is_models(raw)
            && rest
                .take(',')
                .and_then(|()| rest.value())
                .is_some_and(contents::is_models)
    }

    fn envelope(&self, fields: &Object<'_>) -> Envelope {
        let (config, tool_config) = (
            inner(fields, "generationConfig"),
            inner(fields, "toolConfig"),
        );
        let calling = inner(&tool_config, "functionCallingConfig");
        let number = |name: &'static str| {
            get(&config, name)?
                .parse::<u32>()
                .ok()
                .map(|number| number as usize)
        };
        let is_built_in = |tool: &str| {
            json::fields(tool)
                .iter()
                .any(|(name, value)| !tools::FUNCTION_LISTS.contains(name) && *value != "null")
        };
        let has_hosted_tools = fields.items("tools").into_iter().any(is_built_in);
        let (is_cached, mode) = (
            get(fields, "cachedContent").is_some(),
            calling.word("mode").to_uppercase(),
        );
        let wants_media = get(&config, "responseModalities").is_some_and(|kinds| {
            ["IMAGE", "AUDIO"]
                .iter()
                .any(|kind| kinds.to_uppercase().contains(kind))
        });
        Envelope {
            max_output: number("maxOutputTokens"),
            has_hosted_tools,
            has_unseen_input: has_hosted_tools || is_cached,
            forces_tool: mode == "ANY",
            pins_tool_choice: mode == "NONE" || get(&calling, "allowedFunctionNames").is_some(),
            wants_structure: get(&config, "responseMimeType")
                .is_some_and(|kind| kind != r#""text/plain""#)
                || wants_media,
            excludes_tools: is_cached
                || wants_media
                || (has_hosted_tools
                    && get(&tool_config, "includeServerSideToolInvocations") != Some("true"))
                || number("candidateCount").is_some_and(|count| count > 1)
                || get(&calling, "streamFunctionCallArguments") == Some("true")
                || fields
                    .get("tools")
                    .is_some_and(|tools| !tools.starts_with('[')),
            excludes_system: is_cached,
            most_tools: Some(512),
            ..tools::envelope(fields)
        }
    }

    fn system_prompt(&self, fields: &Object<'_>) -> Option<String> {
        let instruction = get(fields, "systemInstruction")?;
        let texts = || {
            contents::parts(instruction)
                .into_iter()
                .map(|part| Object::of(part).text("text"))
                .collect::<Vec<_>>()
                .join("\n")
        };
        Some(json::string(instruction).unwrap_or_else(texts))
    }

    fn edit(&self, piece: &Piece<'_>) -> String {
        contents::edit(piece)
    }

    fn user_message(&self, text: &str) -> String {
        format!(r#"{{"role":"user","parts":[{}]}}"#, text_part(text))
    }

    fn attachment(&self, raw: &str, digest: Digest) -> Option<String> {
        contents::attachment_part(raw, digest)
    }

    fn results(&self, answers: &[Answered<'_>]) -> Vec<String> {
        let result = |answer: &Answered<'_>| {
            let mut result =
                serde_json::json!({"name": answer.tool, "response": {"output": answer.text}});
            if !answer.call_id.is_empty() {
                result["id"] = answer.call_id.into();
            }
            format!(r#"{{"functionResponse":{result}}}"#)
        };
        // Nothing may follow the results in their content.
        let attachments = answers
            .iter()
            .filter_map(|answer| answer.attachment.clone());
        vec![format!(
            "{RESULTS_OPENING}{}}}",
            json::array(attachments.chain(answers.iter().map(result)))
        )]
    }

    fn tool(&self, name: &str, description: &str, parameters: &str) -> String {
        format!(
            r#"{{"name":"{name}","description":{},"parametersJsonSchema":{parameters}}}"#,
            json::quote(description)
        )
    }

    /// A second list of functions can be refused.
    fn add_tools(&self, fields: &mut Object<'_>, added: Vec<String>) {
        let mut all: Vec<Object<'static>> = fields
            .items("tools")
            .into_iter()
            .map(|tool| Object::of(tool).into_owned())
            .collect();
        let place = all
            .iter()
            .rposition(|tool| get(tool, "functionDeclarations").is_some())
            .unwrap_or_else(|| {
                all.push(Object::default());
                all.len() - 1
            });
        let name = key(&all[place], "functionDeclarations");
        all[place].extend(&name, added);
        fields.set("tools", json::array(all.iter().map(Object::json)));
    }

    fn finish(&self, draft: &mut Draft<'_>) {
        let Draft {
            view,
            extras,
            fields,
            history,
            ..
        } = draft;
        if let Some(facts) = &view.facts {
            let own = get(fields, "systemInstruction").unwrap_or("{}");
            let parts = json::string(own).map_or_else(
                || {
                    contents::parts(own)
                        .into_iter()
                        .map(str::to_owned)
                        .collect()
                },
                |text| vec![text_part(&text)],
            );
            set_within(
                fields,
                ["systemInstruction", "parts"],
                json::array(parts.into_iter().chain([text_part(&facts.text)])),
            );
        }
        if view.forbids_tools {
            set_within(
                fields,
                ["toolConfig", "functionCallingConfig"],
                r#"{"mode":"NONE"}"#.into(),
            );
        }
        if let Some(limit) = view.max_output {
            self.set_limit(fields, &Object::default(), limit);
        }
        if extras.instruction.is_some()
            && get(&inner(fields, "generationConfig"), "stopSequences").is_some()
        {
            set_within(fields, ["generationConfig", "stopSequences"], "[]".into());
        }
        contents::join_results(history);
    }

    fn set_limit(&self, fields: &mut Object<'_>, _like: &Object<'_>, limit: Tokens) {
        set_within(
            fields,
            ["generationConfig", "maxOutputTokens"],
            limit.to_string(),
        );
    }

    /// Nothing is known to renew Gemini's implicit cache.
    fn make_ping(&self, _fields: &mut Object<'_>) -> Option<()> {
        None
    }
}
