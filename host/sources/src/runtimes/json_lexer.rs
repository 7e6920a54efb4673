//! JSON's tokens, from text that arrives in pieces. Only the start of a long string is held.

use serde_json::Value;

/// Above the longest value that a workload's attributes keep.
pub const MAX_STRING_BYTES: usize = 16 << 10;
const MAX_WORD_BYTES: usize = 64;
/// A surrogate pair, such as `\ud83d\ude00`.
const MAX_ESCAPE_BYTES: usize = 12;

#[derive(Debug, thiserror::Error)]
#[error("its reply is not the JSON that was asked for")]
pub struct Malformed;

/// Commas and colons are passed over, since the order of the other tokens says as much.
#[derive(Clone, Copy, PartialEq)]
pub enum Token {
    OpenObject,
    OpenArray,
    Close,
    String,
    /// A number, `true`, `false` or `null`.
    Word,
}

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Between,
    InWord,
    InString,
    InEscape,
}

#[derive(Default)]
pub struct Lexer {
    state: State,
    held: Vec<u8>,
    is_shortened: bool,
}

impl Lexer {
    /// Takes bytes from `input` until a token ends. `None` means that it needs more.
    pub fn next_token(&mut self, input: &mut &[u8]) -> Result<Option<Token>, Malformed> {
        while let Some((&byte, rest)) = input.split_first() {
            let is_of_word = byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'-' | b'.');
            let mut token = None;
            match (self.state, byte) {
                (State::Between, b'{') => token = Some(Token::OpenObject),
                (State::Between, b'[') => token = Some(Token::OpenArray),
                (State::Between, b'}' | b']') => token = Some(Token::Close),
                (State::Between, b',' | b':' | b' ' | b'\t' | b'\r' | b'\n') => {}
                (State::Between, b'"') => self.begin(State::InString, &[]),
                (State::Between, _) if is_of_word => self.begin(State::InWord, &[byte]),
                (State::Between, _) => return Err(Malformed),
                (State::InWord, _) if self.held.len() > MAX_WORD_BYTES => return Err(Malformed),
                (State::InWord, _) if is_of_word => self.hold(&[byte]),
                (State::InWord, _) => {
                    self.state = State::Between;
                    return Ok(Some(Token::Word));
                }
                (State::InString, b'"') => {
                    self.state = State::Between;
                    token = Some(Token::String);
                }
                (State::InString, b'\\') => {
                    self.state = State::InEscape;
                    self.hold(&[byte]);
                }
                (State::InString, _) => {
                    let end = input.iter().position(|byte| matches!(byte, b'"' | b'\\'));
                    let (plain, rest) = input.split_at(end.unwrap_or(input.len()));
                    self.hold(plain);
                    *input = rest;
                    continue;
                }
                (State::InEscape, _) => {
                    self.state = State::InString;
                    self.hold(&[byte]);
                }
            }
            *input = rest;
            if token.is_some() {
                return Ok(token);
            }
        }
        Ok(None)
    }

    /// The size of the last string or word, as it is held.
    pub fn held_bytes(&self) -> usize {
        self.held.len()
    }

    /// Whether the last string was longer than what is held of it.
    pub fn is_shortened(&self) -> bool {
        self.is_shortened
    }

    /// The last string. `None` if it has an escape that JSON does not know.
    pub fn string(&self) -> Option<String> {
        if !self.held.contains(&b'\\') {
            return Some(String::from_utf8_lossy(&self.held).into_owned());
        }
        // A shortened one may end within an escape.
        let spare = if self.is_shortened { MAX_ESCAPE_BYTES } else { 0 };
        (0..=spare).find_map(|dropped| {
            let text = String::from_utf8_lossy(&self.held[..self.held.len() - dropped]);
            serde_json::from_str(&format!("\"{text}\"")).ok()
        })
    }

    pub fn word(&self) -> Option<Value> {
        serde_json::from_slice(&self.held).ok()
    }

    fn begin(&mut self, state: State, first: &[u8]) {
        self.state = state;
        self.is_shortened = false;
        self.held.clear();
        self.hold(first);
    }

    fn hold(&mut self, bytes: &[u8]) {
        let room = MAX_STRING_BYTES - self.held.len();
        self.is_shortened |= bytes.len() > room;
        self.held.extend_from_slice(&bytes[..bytes.len().min(room)]);
    }
}
