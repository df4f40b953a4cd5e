//! The handler's parameter. Operators type it manually, so its syntax is parsed leniently. Its keys
//! and values are validated strictly, so that a mistyped compensation never runs as a successful
//! scan.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::explain_target::{AmbiguousExplainTarget, ExplainTarget};
use super::ids::{DiffId, StationId};

const MAX_BYTES: usize = 64 * 1024;
const MAX_VALUES: usize = 1000;
const MAX_DEPTH: u8 = 32;
const DEFAULT_TASK_COUNT: usize = 100;
const MAX_TASK_COUNT: usize = 500;
const EXAMPLE: &str = r#"{"businessKey":"SESSION_BUILD:123456"}"#;
const KEYS: [&str; 8] = [
    "maxTaskCount",
    "taskCode",
    "taskCodes",
    "businessKey",
    "businessKeys",
    "dryRun",
    "stationId",
    "diffId",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HandlerParameter {
    pub max_task_count: usize,
    pub task_codes: BTreeSet<String>,
    pub business_keys: BTreeSet<String>,
    pub is_dry_run: bool,
    /// If set, the run explains this target in the selected sessions instead of building them.
    pub explain_target: Option<ExplainTarget>,
}

#[derive(Debug, thiserror::Error)]
pub enum ParameterError {
    #[error("the parameter has {0} bytes; the limit is 64 KiB")]
    TooLong(usize),
    #[error("the parameter has {0} values; the limit is {MAX_VALUES}")]
    TooManyValues(usize),
    #[error("the parameter has the full-width punctuation {0} at character {1}; expected ASCII")]
    FullWidthPunctuation(char, usize),
    #[error("the parameter is truncated: its JSON is incomplete after {0} characters")]
    Truncated(usize),
    #[error("the parameter is not valid JSON: {0}")]
    InvalidJson(json5::Error),
    #[error("inside the data string, {0}")]
    InvalidDataString(Box<Self>),
    #[error("the parameter is enclosed in quotes: remove them")]
    Quoted,
    #[error(r#"the parameter must be an object, such as {{"maxTaskCount":100}}"#)]
    NotAnObject,
    #[error("unknown key {0:?}; expected one of {keys}", keys = KEYS.join(", "))]
    UnknownKey(String),
    #[error("duplicate key {0}")]
    DuplicateKey(&'static str),
    #[error("the top-level key {0} is ambiguous when data is present: move it inside data")]
    KeyOutsideData(&'static str),
    #[error(
        "the top-level key {0:?} may be a misspelling of {1}: correct it and move it inside data"
    )]
    MisspelledKey(String, &'static str),
    #[error("{key} must be {expected}")]
    WrongType { key: &'static str, expected: &'static str },
    #[error("{0} is blank; expected a task selector such as {EXAMPLE}")]
    BlankSelector(&'static str),
    #[error("explaining {0} requires a task selector such as {EXAMPLE}")]
    MissingSelector(ExplainTarget),
    #[error(transparent)]
    AmbiguousExplainTarget(#[from] AmbiguousExplainTarget),
}

type Result<T, E = ParameterError> = std::result::Result<T, E>;

impl Default for HandlerParameter {
    fn default() -> Self {
        Self {
            max_task_count: DEFAULT_TASK_COUNT,
            task_codes: BTreeSet::new(),
            business_keys: BTreeSet::new(),
            is_dry_run: false,
            explain_target: None,
        }
    }
}

impl HandlerParameter {
    pub fn parse(text: &str) -> Result<Self> {
        if text.len() > MAX_BYTES {
            return Err(ParameterError::TooLong(text.len()));
        }
        // Text copied from a run's log has zero-width spaces, and a saved file may have a BOM.
        let text = text.replace(['\u{200b}', '\u{feff}'], "");
        let text = strip_code_fence(&text);
        let node = match strip_angle_envelope(text) {
            Some(data) => parse_data(parse_json(&data)?)?,
            None => unwrap_envelope(parse_json(text)?)?,
        };
        match node {
            JsonNode::Null => Ok(Self::default()),
            JsonNode::Object(entries) => Self::from_entries(entries),
            JsonNode::Text(text) if text.trim_start().starts_with(['{', '<']) => {
                Err(ParameterError::Quoted)
            }
            _ => Err(ParameterError::NotAnObject),
        }
    }

    pub fn is_manual(&self) -> bool {
        !(self.task_codes.is_empty() && self.business_keys.is_empty())
    }

    /// Whether a run with this parameter only reads, so that it can use a replica.
    pub fn is_read_only(&self) -> bool {
        self.is_dry_run || self.explain_target.is_some()
    }

    fn from_entries(entries: Vec<(String, JsonNode)>) -> Result<Self> {
        let mut parameter = Self::default();
        let mut seen_keys = BTreeSet::new();
        let mut blank_key = None;
        let mut value_count = 0;
        let mut station_id = None;
        let mut diff_id = None;
        for (raw_key, value) in entries {
            let key = find_known_key(&raw_key).ok_or(ParameterError::UnknownKey(raw_key))?;
            if !seen_keys.insert(key) {
                return Err(ParameterError::DuplicateKey(key));
            }
            let create_error = |expected| ParameterError::WrongType { key, expected };
            let parse_id = || value.parse_scalar().ok_or(create_error("a 64-bit integer"));
            match key {
                _ if matches!(value, JsonNode::Null) => {}
                "maxTaskCount" => {
                    parameter.max_task_count =
                        parse_task_count(&value).ok_or(create_error("an integer"))?;
                }
                "dryRun" => {
                    parameter.is_dry_run =
                        value.parse_scalar().ok_or(create_error("true or false"))?;
                }
                "stationId" => station_id = Some(StationId(parse_id()?)),
                "diffId" => diff_id = Some(DiffId(parse_id()?)),
                _ => {
                    let selectors = match key {
                        "taskCode" | "taskCodes" => &mut parameter.task_codes,
                        _ => &mut parameter.business_keys,
                    };
                    let nodes = if let JsonNode::List(nodes) = value { nodes } else { vec![value] };
                    for node in nodes {
                        let JsonNode::Text(text) = node else {
                            return Err(create_error("a string or a list of strings"));
                        };
                        value_count += 1;
                        match text.trim() {
                            "" => blank_key = Some(key),
                            text => _ = selectors.insert(text.into()),
                        }
                    }
                }
            }
        }
        parameter.explain_target = ExplainTarget::from_ids(station_id, diff_id)?;
        if value_count > MAX_VALUES {
            Err(ParameterError::TooManyValues(value_count))
        } else if parameter.is_manual() {
            Ok(parameter)
        } else if let Some(key) = blank_key {
            Err(ParameterError::BlankSelector(key))
        } else if let Some(target) = parameter.explain_target {
            Err(ParameterError::MissingSelector(target))
        } else {
            Ok(parameter)
        }
    }
}

/// Formats the effective parameter as JSON that [`HandlerParameter::parse`] accepts.
impl fmt::Display for HandlerParameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut json = serde_json::json!({
            "maxTaskCount": self.max_task_count,
            "taskCodes": self.task_codes,
            "businessKeys": self.business_keys,
            "dryRun": self.is_dry_run,
        });
        match self.explain_target {
            Some(ExplainTarget::Station(id)) => json["stationId"] = id.0.into(),
            Some(ExplainTarget::Row(id)) => json["diffId"] = id.0.into(),
            None => {}
        }
        json.fmt(f)
    }
}

fn is_key(raw_key: &str, key: &str) -> bool {
    raw_key.trim().replace(['_', '-'], "").eq_ignore_ascii_case(key)
}

fn find_known_key(raw_key: &str) -> Option<&'static str> {
    KEYS.into_iter().find(|key| is_key(raw_key, key))
}

/// Finds the key that `raw_key` probably misspells: a prefix of it, as in `taskCodeList`, or a key
/// within an edit distance of 2. For a key of up to six characters, the maximum distance is 1.
fn find_similar_key(raw_key: &str) -> Option<&'static str> {
    let mut normalized = raw_key.to_lowercase();
    normalized.retain(char::is_alphanumeric);
    let candidates = KEYS.into_iter().filter_map(|key| {
        let lowercase_key = key.to_lowercase();
        let distance = strsim::osa_distance(&normalized, &lowercase_key);
        let max_distance = if key.len() > 6 { 2 } else { 1 };
        (distance <= max_distance || normalized.starts_with(&lowercase_key))
            .then_some((distance, key))
    });
    candidates.min().map(|(_, key)| key)
}

/// Text pasted from a chat or a wiki may still be in its Markdown code fence.
fn strip_code_fence(text: &str) -> &str {
    let content = text.trim().strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    content
        .map(|code| code.trim_start_matches("json"))
        .filter(|code| !code.trim().is_empty())
        .unwrap_or(text)
}

/// Returns the content of `<data:...>`. Spaces replace the prefix, so that the positions in a
/// syntax error still refer to `text`.
fn strip_angle_envelope(text: &str) -> Option<String> {
    let (prefix, data) = text.trim_end().strip_suffix('>')?.split_once(':')?;
    let is_envelope =
        is_key(prefix.trim_start().strip_prefix('<')?, "data") && !data.trim().is_empty();
    is_envelope.then(|| {
        format!("{} {data}", prefix.replace(|character: char| !character.is_whitespace(), " "))
    })
}

fn unwrap_envelope(node: JsonNode) -> Result<JsonNode> {
    let JsonNode::Object(mut entries) = node else { return Ok(node) };
    let mut data_entries: Vec<_> = entries.extract_if(.., |(key, _)| is_key(key, "data")).collect();
    let Some((_, data)) = data_entries.pop() else { return Ok(JsonNode::Object(entries)) };
    if !data_entries.is_empty() {
        return Err(ParameterError::DuplicateKey("data"));
    }
    if let Some(key) = entries.iter().find_map(|(key, _)| find_known_key(key)) {
        return Err(ParameterError::KeyOutsideData(key));
    }
    for (raw_key, _) in entries {
        if let Some(key) = find_similar_key(&raw_key) {
            return Err(ParameterError::MisspelledKey(raw_key, key));
        }
    }
    parse_data(data)
}

/// The value of `data` is either JSON, or a string that contains JSON.
fn parse_data(data: JsonNode) -> Result<JsonNode> {
    let JsonNode::Text(json) = data else { return Ok(data) };
    parse_json(&json).map_err(|error| ParameterError::InvalidDataString(error.into()))
}

fn parse_task_count(value: &JsonNode) -> Option<usize> {
    let count = value.parse_scalar::<f64>().filter(|count| count.fract() == 0.0)?;
    Some(if count < 1.0 { DEFAULT_TASK_COUNT } else { (count as usize).min(MAX_TASK_COUNT) })
}

fn parse_json(text: &str) -> Result<JsonNode> {
    if text.trim().is_empty() {
        return Ok(JsonNode::Null);
    }
    json5::from_str(text).map_err(|error| {
        let is_full_width = |character| "｛｝［］【】：，、“”‘’＂＇＜＞《》".contains(character);
        match text.chars().zip(1..).find(|(character, _)| is_full_width(*character)) {
            Some((character, position)) => {
                ParameterError::FullWidthPunctuation(character, position)
            }
            None if error.to_string().starts_with("EOF") => {
                ParameterError::Truncated(text.chars().count())
            }
            None => ParameterError::InvalidJson(error),
        }
    })
}

/// A JSON value that preserves duplicate keys, which `serde_json::Value` would silently merge.
enum JsonNode {
    Null,
    /// A boolean or a number. It is stored as text, because a 19-digit id does not fit in an `f64`.
    Literal(String),
    Text(String),
    List(Vec<JsonNode>),
    Object(Vec<(String, JsonNode)>),
}

impl JsonNode {
    /// Parses a number or a boolean, which may be quoted and in any case.
    fn parse_scalar<T: FromStr>(&self) -> Option<T> {
        let (Self::Literal(text) | Self::Text(text)) = self else { return None };
        text.trim().to_lowercase().parse().ok()
    }
}

impl<'de> de::Deserialize<'de> for JsonNode {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        DepthLimitedSeed(0).deserialize(deserializer)
    }
}

#[derive(Clone, Copy)]
struct DepthLimitedSeed(u8);

impl<'de> DeserializeSeed<'de> for DepthLimitedSeed {
    type Value = JsonNode;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<JsonNode, D::Error> {
        if self.0 > MAX_DEPTH {
            return Err(de::Error::custom(format!("nesting depth exceeds {MAX_DEPTH}")));
        }
        deserializer.deserialize_any(Self(self.0 + 1))
    }
}

macro_rules! visit_literals {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E>(self, value: $type) -> Result<JsonNode, E> {
            Ok(JsonNode::Literal(value.to_string()))
        }
    )*};
}

impl<'de> Visitor<'de> for DepthLimitedSeed {
    type Value = JsonNode;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    visit_literals!(visit_bool: bool, visit_i64: i64, visit_u64: u64);
    visit_literals!(visit_i128: i128, visit_u128: u128, visit_f64: f64);

    fn visit_unit<E>(self) -> Result<JsonNode, E> {
        Ok(JsonNode::Null)
    }

    fn visit_str<E>(self, text: &str) -> Result<JsonNode, E> {
        Ok(JsonNode::Text(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<JsonNode, A::Error> {
        let nodes = std::iter::from_fn(|| list.next_element_seed(self).transpose());
        nodes.collect::<Result<_, _>>().map(JsonNode::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<JsonNode, A::Error> {
        let mut entries = Vec::new();
        while let Some(key) = object.next_key()? {
            entries.push((key, object.next_value_seed(self)?));
        }
        Ok(JsonNode::Object(entries))
    }
}
