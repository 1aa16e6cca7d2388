//! One output of each kind, each much larger than its preview.

use serde_json::{Value, json};

fn order(nth: usize) -> Value {
    match nth {
        217 => json!({"id": nth, "status": "failed", "error": "card declined"}),
        _ => json!({"id": nth, "status": "paid", "error": null}),
    }
}

pub fn json() -> String {
    let orders: Value = (0..400).map(order).collect();
    format!("{:#}", json!({"page": 1, "orders": orders}))
}

pub fn json_lines() -> String {
    lines(400, |nth| order(nth).to_string())
}

fn status(nth: usize) -> &'static str {
    if nth % 200 == 77 { "held" } else { "shipped" }
}

pub fn json_with_rare_values() -> String {
    let orders: Value = (0..620)
        .map(|nth| json!({"id": nth, "status": status(nth)}))
        .collect();
    json!({"orders": orders}).to_string()
}

pub fn csv_with_rare_values() -> String {
    let rows = lines(620, |nth| format!("ORD-{nth:04},{},{nth}.50", status(nth)));
    format!("id,order status,total\n{rows}")
}

pub fn json_around_a_log() -> String {
    json!({"exit_code": 1, "stdout": log()}).to_string()
}

pub fn csv() -> String {
    let rows = lines(700, |nth| format!("\"Town, {nth}\",PT,{}", nth * 31));
    format!("city,country,population\n{rows}")
}

pub fn aligned_table() -> String {
    let rows = lines(400, |nth| {
        let status = if nth == 222 {
            "CrashLoopBackOff"
        } else {
            "Running"
        };
        format!("web-{nth:<5}   1/1     {status}")
    });
    format!("NAME        READY   STATUS\n{rows}")
}

pub fn log() -> String {
    let error = "ERROR payment 310 lost: disk full\n    at Ledger.append(Ledger.java:88)";
    let log = lines(600, |nth| {
        let time = format!("2025-03-01 10:{:02}:{:02}", nth / 60, nth % 60);
        match nth {
            310 => format!("{time} {error}"),
            _ if nth % 50 == 7 => format!("{time} WARN slow query took {nth} ms"),
            _ => format!("{time} INFO handled request {nth}"),
        }
    });
    log + "2025-03-01 10:10:00 INFO finished: 599 handled, 1 lost\n"
}

pub fn diff() -> String {
    lines(6, |nth| {
        let header = format!("--- a/src/f{nth}.rs\n+++ b/src/f{nth}.rs\n@@ -1,9 +1,9 @@");
        let added = lines(60, |line| format!("+let new_{line} = {nth};"));
        format!("{header}\n-let old = {nth};\n{added}")
    })
}

/// A script that prints a diff before it runs the tests.
pub fn test_run() -> String {
    diff()
        + "=== test session starts ===\n\
           FAILED test_sum.py::test_cents\n\
           === 1 failed, 8 passed ===\n"
}

pub fn code() -> String {
    let body = lines(20, |line| format!("    let x = input.len() + {line};"));
    lines(30, |nth| {
        format!("pub fn step_{nth}(input: &str) -> usize {{\n{body}}}")
    })
}

pub fn search() -> String {
    lines(300, |nth| {
        format!("src/module_{}.rs:{nth}:    retry(attempt);", nth * nth % 7)
    })
}

pub fn listing() -> String {
    lines(300, |nth| {
        format!("src/module_{}/file_{nth}.rs", nth * nth % 7)
    })
}

pub fn html() -> String {
    let head = "<!doctype html><title>Help &amp; more</title><script>if (a<b) track()</script>";
    let parts = lines(8, |nth| {
        let text = words(nth, 300);
        format!("<h2>Part {nth}</h2><p>The <b>text</b> of part {nth} goes {text}</p>")
    });
    format!("{head}<nav>Home</nav>{parts}")
}

pub fn xml() -> String {
    let failure = r#"<failure type="Timeout">no reply in 5 s</failure>"#;
    let cases = lines(300, |nth| {
        let content = if nth == 150 { failure } else { "" };
        format!(r#"<case name="t{nth}">{content}</case>"#)
    });
    format!(r#"<suite tests="300">{cases}</suite>"#)
}

pub fn yaml() -> String {
    let jobs = lines(200, |nth| {
        format!("  - name: job{nth}\n    spec:\n      retries: {nth}")
    });
    format!("kind: List\nitems:\n{jobs}status: ready\n")
}

pub fn prose() -> String {
    let days = lines(6, |nth| format!("## Day {nth}\n\n{}\n", words(nth, 400)));
    format!("# Field notes\n\n{days}")
}

pub fn one_long_line() -> String {
    format!(
        "It begins with {} and ends here.",
        words(1, 3000).replace('\n', " ")
    )
}

pub fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(|nth| line(nth) + "\n").collect()
}

/// Lines of plain words, of about one token each.
pub fn words(seed: usize, count: usize) -> String {
    const WORDS: [&str; 8] = [
        "river", "stone", "water", "light", "house", "green", "north", "paper",
    ];
    let mut random = fastrand::Rng::with_seed(seed as u64);
    let mut text = String::new();
    for nth in 1..=count {
        text += WORDS[usize::from(random.u8(..8))];
        text += if nth % 24 == 0 { ".\n" } else { " " };
    }
    text.trim_end().to_owned()
}
