//! `weir demo` and `weir replay`.

use crate::support::*;

#[test]
fn the_demo_says_that_it_is_scripted_and_saves() {
    let out = run(tempfile::tempdir().unwrap().path(), &["demo"], &[]).unwrap();
    let share: u32 = out
        .rsplit_once('(')
        .unwrap()
        .1
        .split('%')
        .next()
        .unwrap()
        .parse()
        .unwrap();
    assert!(
        out.contains("scripted") && out.contains("## Files changed") && share < 60,
        "{out}"
    );
}

#[test]
fn replay_reads_every_format_and_way_of_keeping_requests() {
    let folder = tempfile::tempdir().unwrap();
    let replay = |text: &str, flags: &[&str]| {
        std::fs::write(folder.path().join("run.json"), text).unwrap();
        run(
            folder.path(),
            &[&["replay", "run.json", "--budget", "4k"], flags].concat(),
            &[],
        )
    };
    let mut bills = Vec::new();
    for api in Api::ALL {
        let (mut chat, mut log) = (Chat::agent(api), String::new());
        log += &format!("{}\r\n", json!({"body": chat.user("Go.").body()}));
        (0..30).for_each(|step| {
            log += &format!(
                "{}\r\n\r\n",
                json!({"body": chat.step("ls", &[&words(step, 400)]).body()})
            )
        });
        let figures = replay(&format!("\u{feff}{:#}", chat.body()), &["--json"]).unwrap();
        assert_eq!(replay(&log, &["--json"]).unwrap(), figures);
        let figures: Value = serde_json::from_str(&figures).unwrap();
        assert!(
            figures["requests"] == 31
                && figures["over"] == 0
                && figures["compactions"].as_u64() > Some(2)
        );
        bills.push(figures["bill"].as_f64().unwrap());
        assert!(
            replay(&log, &["--show"])
                .unwrap()
                .contains("<weir-overview>")
                && !replay(&log, &["--show=2"])
                    .unwrap()
                    .contains("<weir-overview>")
        );
    }
    assert!(
        bills.iter().all(|bill| (bill - bills[0]).abs() < 0.03),
        "{bills:?}"
    );
    assert!(
        bills[0] > 1.0,
        "under so small a budget, the notes cost more than the cuts save"
    );
    assert!(replay(r#"[{"role": "user", "content": "Hi."}]"#, &[]).is_ok());
    for (text, cause) in [
        ("", "no request"),
        ("{\"messages\": [", "line 1"),
        ("{\"prompt\": \"x\"}", "needs `messages` or `input`"),
    ] {
        let error = replay(text, &[]).unwrap_err();
        assert!(
            error.contains("run.json") && error.contains(cause),
            "{error}"
        );
    }
}
