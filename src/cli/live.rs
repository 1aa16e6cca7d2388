//! `weir check --live`: a short conversation through a private weir, against the real upstream.

use std::io::Write;
use std::net::Ipv4Addr;

use anyhow::{Context, Result, bail, ensure};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue};
use hyper::{HeaderMap, StatusCode};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::config::{Allowance, Config, Route};
use crate::cost::{DOLLAR, expected_usage};
use crate::model::{Api, Refusal, Usage};
use crate::server::{self, App};
use crate::state::ledger::{Counter, Tally};
use crate::text::tokens::Tokens;
use crate::text::{counted, dollars, grouped, one_line};
use crate::upstream::{Client, Target};
use crate::wire::provider::Provider;
use crate::wire::{refusal, reply};

/// Lines in the system prompt. Some models cache nothing shorter than 4,096 tokens.
const RULES: usize = 300;
/// Where the window is too small for those.
const FEW_RULES: usize = 10;
const HISTORY: Tokens = 1200;
const OUTPUT: Tokens = 1024;
const HIDDEN_ROUNDS: usize = 2;
/// Four requests and one that may be refused for its size, each with its hidden rounds and a last call after them.
const MOST_CALLS: usize = 5 * (HIDDEN_ROUNDS + 2);
/// Of one call, in any provider's count.
const MOST_INPUT: Tokens = 12_000;
const LONGEST_ANSWER: usize = 1 << 20;

struct Probe {
    client: Client,
    target: Target,
    api: Api,
    model: String,
    rules: usize,
    messages: Vec<Value>,
}

struct Answer {
    usage: Option<Usage>,
    model: String,
    actions: String,
}

pub async fn run(config: &Config, model: &str) -> Result<()> {
    let route = config
        .routes
        .iter()
        .find(|route| route.serves(model))
        .context("no route serves that model")?;
    let provider = route
        .host_provider()
        .or(Provider::of_model(model).filter(|_| route.is_for(Provider::Anthropic) == Some(true)));
    let api = if provider == Some(Provider::Anthropic) {
        Api::Messages
    } else {
        Api::Chat
    };
    let (tariff, mut out) = (route.tariff(Some(model)), std::io::stdout());
    let most = match tariff.is_priced {
        true => dollars(
            MOST_CALLS as f64 * tariff.cost(&expected_usage(false, MOST_INPUT, 0, OUTPUT)) as f64
                / DOLLAR,
        ),
        false => format!("{} tokens", grouped(MOST_CALLS * (MOST_INPUT + OUTPUT))),
    };
    writeln!(
        out,
        "Trying {} at {}. This spends at most {most}, and usually a tenth of that.\n",
        one_line(model, 80),
        route.upstream
    )?;
    let mut rehearsed = route.for_rehearsal(Some(Allowance::History(HISTORY)), false);
    (
        rehearsed.engine.writes_notes,
        rehearsed.engine.recall.rounds,
        rehearsed.cache_markers,
    ) = (false, HIDDEN_ROUNDS, true);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let uri = format!(
        "http://{}{}{}",
        listener.local_addr()?,
        route.path,
        api.path()
    )
    .parse()?;
    let target = Target::new(uri, headers(route, api)?);
    let app = App::start(config.with_only(rehearsed), None).await?;
    tokio::spawn(server::run(app.clone(), listener, std::future::pending()));
    let mut probe = Probe {
        client: Client::new(&config.upstream_settings())?,
        target,
        api,
        model: model.into(),
        rules: RULES,
        messages: Vec::new(),
    };

    probe.add_turns(0..2);
    let first = probe.ask("Say ok.").await?;
    writeln!(
        out,
        "Accepted: a first request{}.",
        first
            .usage
            .map(|usage| format!(" of {} tokens", grouped(usage.input)))
            .unwrap_or_default()
    )?;
    // A server with one model answers to any name.
    let [asked, answered] = [model, &first.model].map(|name| name.to_lowercase().replace('.', "-"));
    if !(answered.contains(&asked) || asked.contains(&answered)) {
        writeln!(
            out,
            "Another model: the upstream answered as `{}`, so it may not know the model that you named.",
            one_line(&first.model, 80)
        )?;
    }
    let second = probe.ask("Say ok again.").await?;
    probe.add_turns(2..30);
    let compacted = probe.ask("Say ok once more.").await?;
    ensure!(
        compacted.actions.contains("compacted"),
        "weir did not compact the history; the model's window may be too small"
    );
    writeln!(out, "Accepted: a compacted history.")?;
    let question =
        "Call weir_search with the query \"crate 7\", and then tell me the seal number of crate 7.";
    let last = probe.ask(question).await?;
    let total = app.telemetry().total();
    match total[Counter::HiddenRounds] {
        0 => writeln!(
            out,
            "Not tried: a hidden round, since the model did not call weir's tools. It may not read back what weir cuts."
        )?,
        rounds => writeln!(
            out,
            "Accepted: {}, in which the model called weir's tools.",
            counted(rounds as usize, "hidden round")
        )?,
    }
    writeln!(
        out,
        "{}\n{}",
        caching([second.usage, last.usage], probe.rules),
        billing(total)
    )?;
    Ok(())
}

/// The provider's own variable goes to that provider alone. `WEIR_KEY` goes to any upstream.
fn headers(route: &Route, api: Api) -> Result<HeaderMap> {
    let own = match route.host_provider() {
        Some(Provider::Anthropic) => Some("ANTHROPIC_API_KEY"),
        Some(Provider::OpenAi) => Some("OPENAI_API_KEY"),
        _ => None,
    };
    let key = ["WEIR_KEY"].into_iter().chain(own).find_map(|name| {
        std::env::var(name)
            .ok()
            .filter(|key| !key.trim().is_empty())
    });
    let mut headers =
        HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(crate::http::JSON))]);
    let value = |text: String| {
        HeaderValue::try_from(text).context("the key holds a character that no header can")
    };
    match (key, api) {
        (Some(key), Api::Messages) => headers.insert("x-api-key", value(key.trim().into())?),
        (Some(key), _) => headers.insert(AUTHORIZATION, value(format!("Bearer {}", key.trim()))?),
        (None, _) => None,
    };
    if api == Api::Messages {
        headers.insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
    }
    Ok(headers)
}

impl Probe {
    fn add_turns(&mut self, crates: std::ops::Range<usize>) {
        for number in crates {
            let seal = 1000 + number * 7919 % 9000;
            let said = format!(
                "Crate {number} came in. It was weighed, opened, counted, closed again and put on the shelf beside the others. Please note that."
            );
            self.messages.push(json!({"role": "user", "content": said}));
            self.messages.push(json!({"role": "assistant", "content": format!("Noted. Crate {number} is in the ledger, and its seal number is {seal}.")}));
        }
    }

    fn body(&self) -> Value {
        let rules: String = (0..self.rules)
            .map(|shelf| {
                format!(
                    "Shelf {shelf} of the warehouse is counted on day {} of the month.\n",
                    shelf % 28 + 1
                )
            })
            .collect();
        let system = format!("You keep a warehouse's ledger. Answer in a few words.\n{rules}");
        match self.api {
            Api::Messages => {
                json!({"model": self.model, "max_tokens": OUTPUT, "system": system, "messages": self.messages})
            }
            _ => {
                let limit = if Provider::of_model(&self.model) == Some(Provider::OpenAi) {
                    "max_completion_tokens"
                } else {
                    "max_tokens"
                };
                let messages: Vec<Value> = [json!({"role": "system", "content": system})]
                    .into_iter()
                    .chain(self.messages.clone())
                    .collect();
                json!({"model": self.model, limit: OUTPUT, "messages": messages})
            }
        }
    }

    async fn ask(&mut self, text: &str) -> Result<Answer> {
        self.messages.push(json!({"role": "user", "content": text}));
        loop {
            let mut response = self
                .client
                .post(&self.target, self.body().to_string().into())
                .await?;
            let answer = response
                .body_mut()
                .whole(LONGEST_ANSWER)
                .await?
                .unwrap_or_default();
            let (status, answer) = (response.status(), String::from_utf8_lossy(&answer));
            let actions = response
                .headers()
                .get("x-weir-action")
                .and_then(|value| value.to_str().ok())
                .unwrap_or_default()
                .to_owned();
            let is_too_large = actions.contains("over-budget")
                || matches!(refusal::read(status, &answer), Some(Refusal::Overflow(_)));
            if is_too_large && self.rules > FEW_RULES {
                self.rules = FEW_RULES;
                continue;
            }
            if !status.is_success() {
                bail!("{}", self.cause(status, &answer));
            }
            let turn = reply::read_turn(self.api, &answer)
                .context("the upstream's answer is no reply of a model; check its base URL")?;
            self.messages
                .push(json!({"role": "assistant", "content": "Ok."}));
            return Ok(Answer {
                usage: turn.usage,
                model: crate::json::Object::of(&answer).text("model"),
                actions,
            });
        }
    }

    /// The upstream's own words are left out where they may quote the key.
    fn cause(&self, status: StatusCode, answer: &str) -> String {
        let (words, model) = (
            one_line(&refusal::describe(answer).1, 300),
            one_line(&self.model, 80),
        );
        let has_key = ["authorization", "x-api-key"]
            .iter()
            .any(|name| self.target.headers.contains_key(*name));
        match status.as_u16() {
            401 | 403 if has_key => format!("the upstream refused the key ({status}); put a valid one in WEIR_KEY"),
            401 | 403 => format!("the upstream wants a key ({status}); put it in WEIR_KEY"),
            400 | 404 | 422 if crate::text::pattern!(r"(?i)model.*(?:not (?:be )?found|not exist|unknown|invalid)|(?:unknown|invalid|no such) model|^model: ").is_match(&words) => {
                format!("the upstream does not know the model `{model}`: {words}")
            }
            404 => format!("the upstream has no such path ({status}); its base URL usually ends in /v1"),
            _ => format!("the request failed ({status}): {words}"),
        }
    }
}

/// From the usage of the requests that repeated the one before them.
fn caching(repeats: [Option<Usage>; 2], rules: usize) -> String {
    let best = repeats
        .into_iter()
        .flatten()
        .max_by_key(|usage| (usage.cached, usage.tells_of_cache));
    match best {
        None => "Cache: unknown, since the upstream reports no usage. weir's figures will be estimates.".into(),
        Some(usage) if usage.cached > 0 => format!(
            "Cached: {} of the {} tokens of a request that repeated the one before it.",
            grouped(usage.cached),
            grouped(usage.input)
        ),
        Some(usage) if !usage.tells_of_cache => {
            "Cache: unknown, since the upstream's usage does not say what was cached.".into()
        }
        Some(_) if rules == FEW_RULES => {
            "Not cached: the upstream never read from a cache, or caches no prompt as short as this window needs."
                .into()
        }
        Some(_) => {
            "Not cached: the upstream never read from a cache. Each request is billed in full, so cutting saves more."
                .into()
        }
    }
}

fn billing(total: Tally) -> String {
    let usage = total.billed_usage();
    let [new, read, written, output] =
        [usage.uncached(), usage.cached, usage.written, usage.output].map(grouped);
    let price = if total.has_price() {
        format!(" That is {}.", dollars(total.dollars(Counter::BilledCost)))
    } else {
        String::new()
    };
    format!(
        "Billed: {new} tokens of new input, {read} read from the cache, {written} written to it, and {output} of output.{price}"
    )
}
