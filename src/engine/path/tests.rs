//! The values that paths select, and the paths that are refused.

use serde_json::{Value, json};

use super::{Number, Refusal, member, quoted, select, totals};

const SHOP: &str = r#"{"limit": 10, "orders": [
    {"id": 1234567890123456789, "total": 8.5, "tags": ["new", "gift"], "who": {"name": "Zo\u00eb"}},
    {"id": 1234567890123456790, "total": 10.0, "tags": [], "unit price": null},
    {"id": 3, "total": 1.2e1, "tags": ["new", "gift"], "who": {"name": "Ann\nLee"}}
]}"#;

#[track_caller]
fn check(path: &str, json: &str, expected: &str) {
    let selected = select(path, json).map(|values| values.join(" "));
    assert_eq!(selected.as_deref(), Ok(expected), "{path}");
}

#[test]
fn segments_select_in_the_order_of_the_path() {
    for (path, expected) in [
        ("$.orders[*].total", "8.5 10.0 1.2e1"),
        ("$.orders[-1]['total', 'id']", "1.2e1 3"),
        ("$.orders[1:]['total', 'unit price']", "10.0 null 1.2e1"),
        ("$..tags[0]", r#""new" "new""#),
        ("$.orders.total", ""),
        ("$[0]", ""),
        ("$[:]", ""),
    ] {
        check(path, SHOP, expected);
    }
}

#[test]
fn a_long_number_is_compared_by_value_with_a_quoted_one() {
    let amounts = r#"["95", "10000000000000000"]"#;
    check(
        "$[?@ > 9000000000000000]",
        amounts,
        r#""10000000000000000""#,
    );
}

#[test]
fn filters_compare_test_and_call() {
    for (filter, expected) in [
        ("@.total == 10", "10.0"),
        ("@.total >= $.limit", "10.0 1.2e1"),
        ("(@.total < 9 || @.total > 11.5) && @.who", "8.5 1.2e1"),
        ("!@.who", "10.0"),
        ("!(@.total != 8.5)", "8.5"),
        ("@.id == 1234567890123456790", "10.0"),
        ("@.id < 1234567890123456790", "8.5 1.2e1"),
        ("@.id == '3'", ""),
        ("@.who.name == 'Zoë'", "8.5"),
        ("@.who.name < 'B'", "1.2e1"),
        ("@['unit price'] == null", "10.0"),
        ("@.none == @.neither", "8.5 10.0 1.2e1"),
        ("@.tags == $.orders[0].tags", "8.5 1.2e1"),
        ("@.tags[?@ == 'gift']", "8.5 1.2e1"),
        ("@[?@ == 3]", "1.2e1"),
        ("count(@.tags[*]) == 0", "10.0"),
        (r"search(@.tags[1], '(?i)\\bG\\w{3}\\b')", "8.5 1.2e1"),
        ("length(@.who.name) == 3", "8.5"),
        ("length(@.tags) > 1", "8.5 1.2e1"),
        ("value(@..name) == 'Zoë'", "8.5"),
        ("match(@.who.name, 'Z..|Ann.Lee')", "8.5"),
        (r"search(@.who.name, '\\p{Lu}ee')", "1.2e1"),
    ] {
        check(&format!("$.orders[?{filter}].total"), SHOP, expected);
    }
}

#[test]
fn slices_agree_with_the_crates_own_evaluator() {
    let list = json!([0, 1, 2, 3, 4]);
    let bounds = ["", "-9", "-5", "-2", "-1", "0", "1", "4", "5", "9"];
    for start in bounds {
        for end in bounds {
            for step in ["", "0", "2", "-1", "-3"] {
                let path = format!("$[{start}:{end}:{step}]");
                let theirs = jsonpath_rust::query::js_path_vals(&path, &list).unwrap();
                let theirs: Vec<String> = theirs.into_iter().map(Value::to_string).collect();
                check(&path, "[0,1,2,3,4]", &theirs.join(" "));
            }
        }
    }
}

#[test]
fn any_key_and_any_string_can_be_written_in_a_path() {
    for text in [
        "", " a ", "7up", "größe", "it's", "\"a\"", "a\\", "\\\"", "\\ '", "a\n\0", "([(([([(",
    ] {
        let json = json!([{text: text}]).to_string();
        let path = format!("$[?@{0} == {1}]{0}", member(text), quoted(text));
        check(&path, &json, &json!(text).to_string());
    }
}

#[test]
fn totals_are_exact() {
    for (numbers, expected) in [
        ("0.10 0.20 19.99", "sum 20.29, least 0.10, greatest 19.99"),
        ("1e3 -2.5E-1", "sum 999.75, least -2.5E-1, greatest 1e3"),
        (
            "18446744073709551617 18446744073709551616",
            "sum 36893488147419103233, least 18446744073709551616, greatest 18446744073709551617",
        ),
        ("1.5 1e-300", "sum about 1.5e0, least 1e-300, greatest 1.5"),
        (
            "1 1e999999999",
            "sum out of range, least 1, greatest 1e999999999",
        ),
    ] {
        let numbers: Vec<_> = numbers.split(' ').filter_map(Number::parse).collect();
        assert_eq!(totals(&numbers).unwrap(), expected);
    }
}

#[test]
fn paths_without_end_are_refused() {
    let deep = format!("{}{}", "[".repeat(60), "]".repeat(60));
    let deepest = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    let long = json!(vec!["a".repeat(100); 1000]).to_string();
    let mut random = fastrand::Rng::with_seed(1);
    let coin_tosses: String = (0..200_000).map(|_| random.char('a'..='b')).collect();
    let noise = json!([coin_tosses]).to_string();
    let calls = format!("{}@{}", "length(".repeat(40), ")".repeat(40));
    for (path, json, expected) in [
        (format!("${}", "..*".repeat(12)), &deep, Refusal::Work),
        (format!("${}", "[0,0,0,0]".repeat(40)), &deep, Refusal::Work),
        ("$..[?@..[?@..[?@..[?@..x]]]]".into(), &deep, Refusal::Work),
        ("$..x".into(), &deepest, Refusal::Work),
        ("$[?$[?$[?@ == 1]]]".into(), &long, Refusal::Work),
        (format!("$[{}*]", "*,".repeat(400)), &long, Refusal::Work),
        (format!("$[{}0]", "0,".repeat(9000)), &long, Refusal::Size),
        (format!("$[?{calls}]"), &long, Refusal::Size),
        (
            format!(r"$[?@ == '\ '' && {calls} == '']"),
            &long,
            Refusal::Size,
        ),
        (
            "$[?match(@, '((a{99}){99}){99}')]".into(),
            &long,
            Refusal::Pattern,
        ),
        (
            "$[?search(@, 'a[ab]{200}c')]".into(),
            &noise,
            Refusal::Pattern,
        ),
        ("$[?search(@, @)]".into(), &noise, Refusal::Pattern),
    ] {
        assert_eq!(select(&path, json).err(), Some(expected), "{path}");
    }
}

#[test]
fn a_wrong_path_is_quoted_from_its_fault_on() {
    for (path, rest) in [
        ("$.orders[?@.total =~ 3]", "=~ 3]"),
        ("$.orders[?@.id in [1, 3]]", "in [1, 3]]"),
        ("$.orders[?@.id == 3 or @.who]", "or @.who]"),
    ] {
        assert_eq!(select(path, SHOP), Err(Refusal::Syntax(rest.into())));
    }
}
