//! Reading chosen fields of JSON objects as they stream in, in bounded memory.
//!
//! A container's owner decides how large its labels, environment and command are. Each chosen field has its
//! own budget, so a huge field does not push out another field, or another object in a list.

use std::collections::VecDeque;

use serde_json::{Map, Value};

use super::field_budget::FieldBudget;
use super::json_lexer::{Lexer, Malformed, Token};

const MAX_DEPTH: usize = 16;

/// JSON pointers. A pointer beneath another has its own budget, so it is kept even when the outer field is full.
pub type Fields = &'static [&'static str];

/// What surrounds the objects.
#[derive(Clone, Copy, PartialEq)]
enum Framing {
    None,
    BeforeList,
    InList,
    AfterList,
}

pub struct JsonFilter {
    fields: Fields,
    budgets: Vec<FieldBudget>,
    framing: Framing,
    lexer: Lexer,
    /// The objects and arrays that are being built, outermost first.
    levels: Vec<Level>,
    /// How many brackets are open in the value that is being skipped.
    skipped_depth: usize,
    finished: VecDeque<Value>,
    unfinished_bytes: usize,
    /// How many values were shortened or left out.
    cut: u64,
}

struct Level {
    value: Value,
    /// In an object, the key whose value comes next.
    key: Option<Key>,
    scope: Scope,
}

enum Key {
    Valid(String),
    Unreadable,
}

/// How a value relates to the chosen fields.
struct Scope {
    /// The index of the chosen field that the value is, or is part of.
    field: Option<usize>,
    /// The value's pointer, if a chosen field lies within it.
    pointer: Option<String>,
}

impl JsonFilter {
    /// Makes a filter for one object, or for a stream of objects.
    pub fn of_objects(fields: Fields) -> JsonFilter {
        JsonFilter {
            fields,
            budgets: vec![FieldBudget::default(); fields.len()],
            framing: Framing::None,
            lexer: Lexer::default(),
            levels: Vec::new(),
            skipped_depth: 0,
            finished: VecDeque::new(),
            unfinished_bytes: 0,
            cut: 0,
        }
    }

    /// Makes a filter for an array of objects.
    pub fn of_list(fields: Fields) -> JsonFilter {
        JsonFilter { framing: Framing::BeforeList, ..JsonFilter::of_objects(fields) }
    }

    pub fn feed(&mut self, mut input: &[u8]) -> Result<(), Malformed> {
        self.unfinished_bytes += input.len();
        while let Some(token) = self.lexer.next_token(&mut input)? {
            match token {
                Token::OpenObject | Token::OpenArray if self.skipped_depth > 0 => {
                    self.skipped_depth += 1
                }
                Token::Close if self.skipped_depth > 0 => self.skipped_depth -= 1,
                _ if self.skipped_depth > 0 => {}
                _ if self.levels.is_empty() => self.handle_outer(token)?,
                Token::Close => self.close(),
                _ => self.handle_inner(token)?,
            }
        }
        Ok(())
    }

    pub fn take_object(&mut self) -> Option<Value> {
        self.finished.pop_front()
    }

    /// How many values were shortened or left out since the last call.
    pub fn take_cut(&mut self) -> u64 {
        std::mem::take(&mut self.cut)
    }

    /// About how much has been fed since an object last ended.
    pub fn unfinished_bytes(&self) -> usize {
        self.unfinished_bytes
    }

    /// Whether the text could end here.
    pub fn is_complete(&self) -> bool {
        self.levels.is_empty() && matches!(self.framing, Framing::None | Framing::AfterList)
    }

    /// Handles a token outside any object.
    fn handle_outer(&mut self, token: Token) -> Result<(), Malformed> {
        match (self.framing, token) {
            (Framing::BeforeList, Token::OpenArray) => self.framing = Framing::InList,
            (Framing::InList, Token::Close) => self.framing = Framing::AfterList,
            (Framing::InList, Token::String | Token::Literal) => {}
            (Framing::InList | Framing::None, Token::OpenObject) => {
                self.budgets.fill(FieldBudget::default());
                let scope = Scope { field: None, pointer: Some(String::new()) };
                self.levels.push(Level { value: Map::new().into(), key: None, scope });
            }
            _ => return Err(Malformed),
        }
        Ok(())
    }

    /// Handles a key, or the start of a value, inside an object.
    fn handle_inner(&mut self, token: Token) -> Result<(), Malformed> {
        if let Some(parent) = self.levels.last_mut()
            && parent.value.is_object()
            && parent.key.is_none()
        {
            if token != Token::String {
                return Err(Malformed);
            }
            parent.key = Some(match self.lexer.string() {
                Some(key) if !self.lexer.is_truncated() => Key::Valid(key),
                _ => Key::Unreadable,
            });
            return Ok(());
        }
        match (self.select(token), token) {
            (Some(scope), Token::OpenObject) => {
                self.levels.push(Level { value: Map::new().into(), key: None, scope })
            }
            (Some(scope), Token::OpenArray) => {
                self.levels.push(Level { value: Value::Array(Vec::new()), key: None, scope })
            }
            (Some(_), Token::String) => {
                self.cut += u64::from(self.lexer.is_truncated());
                self.attach(self.lexer.string().map(Value::String));
            }
            (Some(_), _) => self.attach(self.lexer.literal()),
            (None, _) => {
                self.skipped_depth = matches!(token, Token::OpenObject | Token::OpenArray).into();
                self.attach(None);
            }
        }
        Ok(())
    }

    /// Decides whether to keep the value that begins with `token`. Returns its scope if it is wanted and fits its budget.
    fn select(&mut self, token: Token) -> Option<Scope> {
        let parent = self.levels.last()?;
        let key = match &parent.key {
            Some(Key::Valid(key)) => Some(key),
            Some(Key::Unreadable) => {
                self.cut += u64::from(parent.scope.field.is_some());
                return None;
            }
            None => None,
        };
        let mut scope = Scope { field: parent.scope.field, pointer: None };
        if let Some(parent_pointer) = &parent.scope.pointer
            && let Some(key) = key
        {
            let pointer = format!("{parent_pointer}/{key}");
            scope.field = self.fields.iter().position(|field| *field == pointer).or(scope.field);
            if self.fields.iter().any(|field| is_beneath(field, &pointer)) {
                scope.pointer = Some(pointer);
            }
        }
        let Some(field) = scope.field else {
            // A value outside the chosen fields is kept only if it leads to one.
            return if scope.pointer.is_some() { Some(scope) } else { None };
        };
        let is_scalar = matches!(token, Token::String | Token::Literal);
        let value_bytes = if is_scalar { self.lexer.buffered_bytes() } else { 0 };
        let bytes = key.map_or(0, String::len) + value_bytes;
        if self.levels.len() < MAX_DEPTH && self.budgets[field].try_add(bytes) {
            return Some(scope);
        }
        self.cut += 1;
        None
    }

    fn close(&mut self) {
        let closed = self.levels.pop().map(|level| level.value);
        if self.levels.is_empty() {
            self.finished.extend(closed);
            self.unfinished_bytes = 0;
        } else {
            self.attach(closed);
        }
    }

    /// Ends a member of the innermost level, and keeps its value if it has one.
    fn attach(&mut self, value: Option<Value>) {
        let Some(parent) = self.levels.last_mut() else { return };
        match (&mut parent.value, parent.key.take(), value) {
            (Value::Object(members), Some(Key::Valid(key)), Some(value)) => {
                members.insert(key, value);
            }
            (Value::Array(items), _, Some(value)) => items.push(value),
            _ => {}
        }
    }
}

/// The items of an array. Any other value has none.
pub fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

/// The items of an array that are strings.
pub fn strings(array: &Value) -> impl Iterator<Item = &str> {
    items(array).filter_map(Value::as_str)
}

fn is_beneath(pointer: &str, parent: &str) -> bool {
    pointer.strip_prefix(parent).is_some_and(|rest| rest.starts_with('/'))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::json_lexer::MAX_STRING_BYTES;
    use super::*;

    const FIELDS: Fields = &["/Name", "/Args", "/Config/Labels", "/Config/Labels/pod"];

    fn objects(mut filter: JsonFilter, text: &str, piece_bytes: usize) -> Vec<Value> {
        text.as_bytes().chunks(piece_bytes).for_each(|piece| filter.feed(piece).unwrap());
        assert!(filter.is_complete());
        std::iter::from_fn(|| filter.take_object()).collect()
    }

    #[test]
    fn the_chosen_fields_are_kept_however_the_text_is_split() {
        let kept = json!({
            "Name": "a\"\\\n\u{1}é😀",
            "Args": [1, -2.5e-3, true, null, [], {"a": ["]"]}],
            "Config": {"Labels": {"a/b": "}", "": ""}},
        });
        let mut whole = kept.clone();
        whole["Other"] = json!({"Name": ["}", {"Args": 1}]});
        whole["Config"]["Env"] = json!(["A=\"{"]);
        for piece_bytes in 1..20 {
            let stream = format!("{whole}\n{whole:#}");
            let list = json!([whole, null, whole]).to_string();
            let both = [kept.clone(), kept.clone()];
            assert_eq!(objects(JsonFilter::of_objects(FIELDS), &stream, piece_bytes), both);
            assert_eq!(objects(JsonFilter::of_list(FIELDS), &list, piece_bytes), both);
        }
    }

    #[test]
    fn a_full_field_costs_no_other() {
        let mut labels: Map<_, _> = (0..9000).map(|key| (key.to_string(), json!(""))).collect();
        labels.insert("pod".to_owned(), json!("web"));
        let text = json!({"Args": vec![""; 9000], "Config": {"Labels": labels}, "Name": "n"});
        let read = objects(JsonFilter::of_objects(FIELDS), &text.to_string(), 4096).remove(0);
        assert_eq!(read["Args"].as_array().unwrap().len(), 8191);
        assert_eq!(read["Config"]["Labels"]["pod"], "web");
        assert_eq!(read["Name"], "n");
    }

    #[test]
    fn a_long_string_keeps_its_start_wherever_an_escape_is_cut() {
        for plain in MAX_STRING_BYTES - 12..=MAX_STRING_BYTES {
            let start = "x".repeat(plain);
            let text = format!(r#"{{"Name": "{start}\ud83d\ude00 and more"}}"#);
            let read = objects(JsonFilter::of_objects(FIELDS), &text, 4096).remove(0);
            assert_eq!(read["Name"].as_str().unwrap().trim_end_matches('😀'), start);
        }
    }
}
