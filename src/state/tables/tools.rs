//! Each route's large lists of tools: what deferring them saves, and which of them are called.

use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;

use super::ledger;
use crate::cost::DOLLAR;
use crate::db::sql;
use crate::model::Catalog;
use crate::state::access::{Access, Order, now};
use crate::text::tokens::Tokens;
use crate::text::{counted, dollars, grouped, one_line};

/// The most tools that are stored of one list, and listed in one answer.
const MOST_TOOLS: usize = 2000;
const LONGEST_NAME: usize = 128;

pub struct Tools(pub Arc<Access>);

#[derive(Default, Serialize)]
pub struct Saving {
    requests: i64,
    tokens: i64,
    dollars: f64,
}

#[derive(Default, Serialize)]
pub struct OfRoute {
    route: String,
    saved: Saving,
    /// On requests whose list went whole.
    could_save: Saving,
    declared: usize,
    /// The largest first.
    never_called: Vec<Unused>,
    pub summary: String,
}

#[derive(Serialize)]
struct Unused {
    name: String,
    tokens: i64,
}

impl Tools {
    pub fn declare(&self, route: &str, catalog: Arc<Catalog>) {
        let text = "INSERT INTO tools VALUES ($1, $2, $3, 0, $4) ON CONFLICT (route, name) DO \
            UPDATE SET tokens = $3, at = $4";
        let route = route.to_owned();
        self.0.queue.push(0, move || {
            let mut writes = Vec::new();
            for tool in catalog.tools.iter().take(MOST_TOOLS) {
                let name = one_line(&tool.name, LONGEST_NAME);
                let insert = sql!(text, &*route, &*name, tool.tokens, now());
                writes.push((order(&route, &name), insert));
            }
            writes
        });
    }

    /// For one request, whose history ends on calls of these tools.
    pub fn count(
        &self,
        route: &str,
        is_deferred: bool,
        tokens: Tokens,
        cost: i64,
        called: Vec<String>,
    ) {
        let route = route.to_owned();
        self.0.queue.push(0, move || {
            let add = ledger::additions("tool_lists", &["requests", "tokens", "cost"]);
            let list = format!(
                "INSERT INTO tool_lists VALUES ($1, $2, 1, $3, $4) ON CONFLICT (route, \
                 is_deferred) DO UPDATE SET {add}"
            );
            let list = sql!(list, &*route, usize::from(is_deferred), tokens, cost);
            let mut writes = vec![(order(&route, &format!(" {is_deferred}")), list)];
            let call = "UPDATE tools SET calls = calls + 1 WHERE route = $1 AND name = $2";
            for name in &called {
                let name = one_line(name, LONGEST_NAME);
                writes.push((order(&route, &name), sql!(call, &*route, &*name)));
            }
            writes
        });
    }

    pub async fn by_route(&self) -> Result<Vec<OfRoute>> {
        if self.0.format() < 3 {
            return Ok(Vec::new());
        }
        let sums: Vec<(String, i64, i64, i64, i64)> = self
            .0
            .read(sql!(
                "SELECT route, is_deferred, requests, tokens, cost FROM tool_lists ORDER BY route"
            ))
            .await?;
        let mut all = Vec::new();
        for rows in sums.chunk_by(|a, b| a.0 == b.0) {
            let mut of_route = OfRoute {
                route: rows[0].0.clone(),
                ..OfRoute::default()
            };
            for (_, is_deferred, requests, tokens, cost) in rows {
                let saving = if *is_deferred == 1 {
                    &mut of_route.saved
                } else {
                    &mut of_route.could_save
                };
                *saving = Saving {
                    requests: *requests,
                    tokens: *tokens,
                    dollars: *cost as f64 / DOLLAR,
                };
            }
            let text = format!(
                "SELECT name, tokens, calls FROM tools WHERE route = $1 ORDER BY tokens DESC, \
                 name LIMIT {MOST_TOOLS}"
            );
            let tools: Vec<(String, i64, i64)> = self.0.read(sql!(text, &*of_route.route)).await?;
            of_route.declared = tools.len();
            of_route.never_called = tools
                .into_iter()
                .filter(|(.., calls)| *calls == 0)
                .map(|(name, tokens, _)| Unused { name, tokens })
                .collect();
            of_route.summary = of_route.in_words();
            all.push(of_route);
        }
        Ok(all)
    }
}

impl Saving {
    fn sentence(&self, opening: &str) -> String {
        if self.requests <= 0 {
            return String::new();
        }
        let tokens = grouped(self.tokens as usize);
        let requests = counted(self.requests as usize, "request");
        let mut sentence = format!("{opening} {tokens} tokens out of {requests}");
        if self.dollars > 0.0 {
            sentence += &format!(", worth {} as cached input", dollars(self.dollars));
        }
        sentence + ". "
    }
}

impl OfRoute {
    fn in_words(&self) -> String {
        format!(
            "{}: {}{}Never called: {} of {}.",
            self.route,
            self.saved.sentence("Deferring tools kept"),
            self.could_save.sentence("--defer-tools would have kept"),
            grouped(self.never_called.len()),
            counted(self.declared, "tool")
        )
    }
}

/// Replicas take rows in one order, so that they cannot wait for each other.
fn order(route: &str, name: &str) -> Order {
    Order::Tool(format!("{route} {name}"))
}
