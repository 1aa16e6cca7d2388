//! The demo's conversation: a coding agent that reads, edits and tests its way through a made-up service.

use serde_json::{Value, json};

const MODULES: [&str; 15] = [
    "invoice", "ledger", "refund", "payout", "tax", "coupon", "export", "audit", "quote",
    "dunning", "credit", "wallet", "receipt", "tariff", "usage",
];
const VERBS: [&str; 10] = [
    "load", "total", "round", "split", "merge", "apply", "check", "format", "convert", "settle",
];

pub fn conversation() -> String {
    let mut random = fastrand::Rng::with_seed(7);
    let mut messages = vec![
        json!({"role": "system", "content": "You are a coding agent. Work in small steps, and run the tests after each change."}),
    ];
    for (turn, module) in MODULES.into_iter().enumerate() {
        let ask = match turn {
            0 => format!(
                "Move the billing service from floats to integer cents, one module at a time. Never change a public signature. Start with {module}."
            ),
            _ => format!("Good. Now do the same for {module}."),
        };
        messages.push(json!({"role": "user", "content": ask}));
        let (path, tests) = (
            format!("billing/{module}.py"),
            format!("tests/test_{module}.py"),
        );
        let broken = format!(
            "{}_{module}_{}",
            VERBS[random.usize(..VERBS.len())],
            random.usize(..3)
        );
        let run_tests = json!({"command": format!("pytest -v {tests}")});
        let steps = [
            (
                "First I look for the callers.",
                "shell",
                json!({"command": format!("grep -rn {module} billing")}),
                hits(module, &mut random),
            ),
            (
                "Next, the module itself.",
                "read_file",
                json!({"path": path}),
                source(module, 30),
            ),
            (
                "And its tests.",
                "read_file",
                json!({"path": tests}),
                source(&format!("{module}_case"), 16),
            ),
            (
                "Amounts become whole cents.",
                "edit_file",
                json!({"path": path, "old": "float(row.amount)", "new": "to_cents(row.amount)"}),
                "30 places changed.".into(),
            ),
            (
                "Now the tests.",
                "shell",
                run_tests.clone(),
                test_log(&tests, if turn % 4 == 1 { 900 } else { 60 }, Some(&broken)),
            ),
            (
                "One function rounds twice.",
                "edit_file",
                json!({"path": path, "old": format!("round({broken}(rows))"), "new": format!("{broken}(rows)")}),
                "1 place changed.".into(),
            ),
            (
                "The tests again.",
                "shell",
                run_tests,
                test_log(&tests, 60, None),
            ),
        ];
        for (text, tool, arguments, output) in steps {
            let id = format!("call{:05}", messages.len());
            let call = json!({"id": id, "type": "function", "function": {"name": tool, "arguments": arguments.to_string()}});
            messages.push(json!({"role": "assistant", "content": text, "tool_calls": [call]}));
            messages.push(json!({"role": "tool", "tool_call_id": id, "content": output}));
        }
        messages.push(json!({"role": "assistant", "content": format!("{path} now works in cents. {broken} rounded twice, which I fixed. Its tests pass.")}));
    }
    let tool = |name: &str| json!({"type": "function", "function": {"name": name, "parameters": {"type": "object"}}});
    let tools: Vec<Value> = ["shell", "read_file", "edit_file"].map(tool).into();
    json!({"model": "demo", "messages": messages, "tools": tools}).to_string()
}

fn source(module: &str, functions: usize) -> String {
    let function = |nth: usize| {
        let name = format!(
            "{}_{module}_{}",
            VERBS[nth % VERBS.len()],
            nth / VERBS.len()
        );
        format!(
            "def {name}(rows, currency):\n    \"\"\"Works out one figure of the {module} from its rows, in the given currency.\"\"\"\n    total = 0\n    for row in rows:\n        \
             if row.currency != currency:\n            raise CurrencyMismatch(row.currency, currency)\n        total += float(row.amount) * {}\n    return total\n\n\n",
            nth + 1
        )
    };
    (0..functions).map(function).collect()
}

fn hits(module: &str, random: &mut fastrand::Rng) -> String {
    let mut hit = |_| {
        format!(
            "billing/{}.py:{}:    amount = {module}.{}(rows, currency)\n",
            MODULES[random.usize(..MODULES.len())],
            random.usize(1..400),
            VERBS[random.usize(..VERBS.len())]
        )
    };
    (0..40).map(&mut hit).collect()
}

fn test_log(file: &str, cases: usize, failing: Option<&str>) -> String {
    let line = |case: usize| match failing.filter(|_| case == cases / 2) {
        Some(name) => format!(
            "{file}::test_{name} FAILED\nE   AssertionError: expected 1999 cents, got 2000\n"
        ),
        None => format!("{file}::test_amounts[{case}] PASSED\n"),
    };
    let verdict = if failing.is_some() {
        format!("1 failed, {} passed", cases - 1)
    } else {
        format!("{cases} passed")
    };
    format!(
        "===== test session starts =====\n{}===== {verdict} in 2.1s =====\n",
        (0..cases).map(line).collect::<String>()
    )
}
