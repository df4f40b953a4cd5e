use selection_executor::domain::parameter::HandlerParameter;

use crate::support::assert_contains;

fn parse(text: &str) -> HandlerParameter {
    HandlerParameter::parse(text).unwrap_or_else(|why| panic!("{text}: {why}"))
}

#[test]
fn every_form_of_a_parameter_means_the_same() {
    let expected = HandlerParameter {
        max_task_count: 1,
        business_keys: ["SESSION_BUILD:7".into()].into(),
        ..HandlerParameter::default()
    };
    for text in [
        r#"{"businessKey":"SESSION_BUILD:7","maxTaskCount":1}"#,
        r#"{"data":{"businessKey":"SESSION_BUILD:7","maxTaskCount":1},"traceId":[1,{"a":2}]}"#,
        r#"{"data":"{\"businessKey\":\"SESSION_BUILD:7\",\"maxTaskCount\":1}"}"#,
        r#"<data:{"businessKey":"SESSION_BUILD:7","maxTaskCount":1}>"#,
        r#" < DATA : {"businessKey":"SESSION_BUILD:7","maxTaskCount":1} > "#,
        "<\u{200b}data:{businessKey:'SESSION_BUILD:7',maxTaskCount:1}>",
        "\u{feff}{\r\n\t'BUSINESS_KEY' :\u{a0}' SESSION_BUILD:7 ',\r\n  'max-task-count': ' 1 ',\r\n}\r\n",
        r#"{"businessKeys":["SESSION_BUILD:7","","SESSION_BUILD:7",],"taskCode":" ","maxTaskCount":1.0}"#,
        r#"{"businessKey":["SESSION_BUILD:7"],"businessKeys":"SESSION_BUILD:7","maxTaskCount":1,"dryRun":"False"}"#,
        "```json\n{businessKey:'SESSION_BUILD:7',maxTaskCount:1}\n```\n",
        &expected.to_string(),
    ] {
        assert_eq!(parse(text), expected, "{text}");
    }
}

#[test]
fn no_selector_means_a_scan() {
    for text in [
        "",
        " \r\n",
        "{}",
        "null",
        r#"{"data":null}"#,
        r#"{"data":""}"#,
        "<data:{}>",
        "{data:{},code:0,msg:'',taskId:1,taskName:'',taskType:'',businessType:'',tenantId:1}",
        "{taskCode:null,businessKeys:[]}",
    ] {
        assert_eq!(parse(text), HandlerParameter::default(), "{text}");
    }
    assert!(!HandlerParameter::default().is_manual());
    assert!(parse("{dry_run:true}").is_dry_run);
}

#[test]
fn the_task_count_is_kept_within_its_range() {
    for (text, count) in [
        ("null", 100),
        ("0", 100),
        ("-3", 100),
        ("'7'", 7),
        ("500", 500),
        ("501", 500),
        ("99999999999999999999", 500),
    ] {
        assert_eq!(parse(&format!("{{maxTaskCount:{text}}}")).max_task_count, count);
    }
}

#[test]
fn anything_else_is_refused_with_its_cause() {
    let many = format!("{{taskCodes:[{}]}}", "'x',".repeat(1001));
    for (text, cause) in [
        (r#"{"businessKey":"SESSION_BUILD:7""#, "incomplete after 32 characters"),
        (r#"<data:{"businessKey":"SESSION_BUILD:7"}"#, "not valid JSON"),
        (r#"{"businessKey" "x"}"#, "expected colon at line 1 column 16"),
        (r#"{"businessKey"："x"}"#, "full-width punctuation ： at character 15"),
        (r#"{"data":"{broken"}"#, "inside the data string"),
        (r#"{"buisnessKey":"x"}"#, "unknown key \"buisnessKey\""),
        (r#"{"data":{"data":{}}}"#, "unknown key \"data\""),
        (r#"{"taskCode":"a","task_code":"b"}"#, "duplicate key taskCode"),
        (r#"{"data":{},"Data":{}}"#, "duplicate key data"),
        (r#"{"data":{},"businessKey":"x"}"#, "top-level key businessKey is ambiguous"),
        (r#"{"data":{},"buisnessKey":"x"}"#, "misspelling of businessKey:"),
        (r#"{"bussiness_keys":["x"],"data":null}"#, "misspelling of businessKeys:"),
        (r#"{"data":{"maxTaskCount":1},"taskCodeList":["x"]}"#, "misspelling of taskCode:"),
        (r#"{"data":{"taskCode":"x"},"dryRum":true}"#, "misspelling of dryRun:"),
        (r#"'{"businessKey":"x"}'"#, "enclosed in quotes"),
        (r#"{"businessKey":" "}"#, "businessKey is blank"),
        (r#"{"taskCodes":[""],"businessKey":null}"#, "taskCodes is blank"),
        (r#"{"businessKey":7}"#, "businessKey must be a string"),
        (r#"{"taskCodes":["a",["b"]]}"#, "taskCodes must be a string"),
        (r#"{"maxTaskCount":1.5}"#, "maxTaskCount must be an integer"),
        (r#"{"maxTaskCount":"many"}"#, "maxTaskCount must be an integer"),
        (r#"{"maxTaskCount":Infinity}"#, "maxTaskCount must be an integer"),
        (r#"{"dryRun":"perhaps"}"#, "true or false"),
        ("[1]", "must be an object"),
        ("SESSION_BUILD:7", "not valid JSON"),
        (&"[".repeat(60_000), "nesting depth exceeds 32"),
        (&" ".repeat(65_537), "64 KiB"),
        (&many, "1001 values"),
    ] {
        assert_contains(HandlerParameter::parse(text).unwrap_err(), cause);
    }
}

#[test]
fn however_it_is_typed_it_is_read_the_same_and_never_as_a_scan_when_cut_off() {
    let random = &mut fastrand::Rng::with_seed(3);
    for _ in 0..2000 {
        let (code, count) = (format!("RIPSB:{:x}", random.u64(..)), random.usize(1..=500));
        let mut key = |name: &str| {
            let quote = random.choice(["", "'", "\""]).unwrap();
            let letters = name.chars().map(|c| match random.u8(..6) {
                0 => c.to_ascii_uppercase().to_string(),
                1 => format!("{c}_"),
                _ => c.to_string(),
            });
            format!("{quote}{}{quote}", letters.collect::<String>())
        };
        let (code_key, count_key) = (key("taskcode"), key("maxtaskcount"));
        let count_text = if random.bool() { count.to_string() } else { format!("'{count}'") };
        let tokens =
            ["{", &code_key, ":", &format!("'{code}'"), ",", &count_key, ":", &count_text, "}"];
        let object: String = tokens
            .map(|it| format!("{}{it}", random.choice(["", " ", "\r\n", "\u{200b}"]).unwrap()))
            .concat();
        let text = match random.u8(..4) {
            0 => object,
            1 => format!("{{data:{object}}}"),
            2 => format!("<data:{object}>"),
            _ => serde_json::json!({"data": object}).to_string(),
        };
        assert_eq!(
            parse(&text),
            HandlerParameter {
                max_task_count: count,
                task_codes: [code].into(),
                ..HandlerParameter::default()
            }
        );
        let cut: String = text.chars().take(random.usize(3..text.chars().count())).collect();
        assert!(HandlerParameter::parse(&cut).is_err(), "{cut}");
    }
}
