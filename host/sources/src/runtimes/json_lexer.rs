//! Splitting JSON into tokens as it arrives in chunks. Only the start of a long string is buffered.

use serde_json::Value;

/// This is above the longest value that a workload's attributes keep.
pub const MAX_STRING_BYTES: usize = 16 << 10;
const MAX_LITERAL_BYTES: usize = 64;
/// The longest escape is a surrogate pair, such as `\ud83d\ude00`.
const MAX_ESCAPE_BYTES: usize = 12;

#[derive(Debug, thiserror::Error)]
#[error("its reply is not the JSON that was asked for")]
pub struct Malformed;

/// Commas and colons are skipped, since the order of the other tokens implies them.
#[derive(Clone, Copy, PartialEq)]
pub enum Token {
    OpenObject,
    OpenArray,
    Close,
    String,
    /// A number, `true`, `false` or `null`.
    Literal,
}

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    BetweenTokens,
    InLiteral,
    InString,
    InEscape,
}

#[derive(Default)]
pub struct Lexer {
    state: State,
    buffer: Vec<u8>,
    is_truncated: bool,
}

impl Lexer {
    /// Takes bytes from `input` until a token ends. `None` means that more input is needed.
    pub fn next_token(&mut self, input: &mut &[u8]) -> Result<Option<Token>, Malformed> {
        while let Some((&byte, rest)) = input.split_first() {
            let is_literal_byte =
                byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'-' | b'.');
            let mut token = None;
            match (self.state, byte) {
                (State::BetweenTokens, b'{') => token = Some(Token::OpenObject),
                (State::BetweenTokens, b'[') => token = Some(Token::OpenArray),
                (State::BetweenTokens, b'}' | b']') => token = Some(Token::Close),
                (State::BetweenTokens, b',' | b':' | b' ' | b'\t' | b'\r' | b'\n') => {}
                (State::BetweenTokens, b'"') => self.begin(State::InString, &[]),
                (State::BetweenTokens, _) if is_literal_byte => {
                    self.begin(State::InLiteral, &[byte])
                }
                (State::BetweenTokens, _) => return Err(Malformed),
                (State::InLiteral, _) if self.buffer.len() > MAX_LITERAL_BYTES => {
                    return Err(Malformed);
                }
                (State::InLiteral, _) if is_literal_byte => self.append(&[byte]),
                (State::InLiteral, _) => {
                    self.state = State::BetweenTokens;
                    return Ok(Some(Token::Literal));
                }
                (State::InString, b'"') => {
                    self.state = State::BetweenTokens;
                    token = Some(Token::String);
                }
                (State::InString, b'\\') => {
                    self.state = State::InEscape;
                    self.append(&[byte]);
                }
                (State::InString, _) => {
                    let end = input.iter().position(|byte| matches!(byte, b'"' | b'\\'));
                    let (plain, rest) = input.split_at(end.unwrap_or(input.len()));
                    self.append(plain);
                    *input = rest;
                    continue;
                }
                (State::InEscape, _) => {
                    self.state = State::InString;
                    self.append(&[byte]);
                }
            }
            *input = rest;
            if token.is_some() {
                return Ok(token);
            }
        }
        Ok(None)
    }

    /// The buffered size of the last string or literal.
    pub fn buffered_bytes(&self) -> usize {
        self.buffer.len()
    }

    /// Whether only the start of the last string was buffered.
    pub fn is_truncated(&self) -> bool {
        self.is_truncated
    }

    /// The last string. `None` if it has an escape that JSON does not know.
    pub fn string(&self) -> Option<String> {
        if !self.buffer.contains(&b'\\') {
            return Some(String::from_utf8_lossy(&self.buffer).into_owned());
        }
        // A truncated string may end within an escape, so try it again without its last few bytes.
        let max_dropped = if self.is_truncated { MAX_ESCAPE_BYTES } else { 0 };
        (0..=max_dropped).find_map(|dropped| {
            let text = String::from_utf8_lossy(&self.buffer[..self.buffer.len() - dropped]);
            serde_json::from_str(&format!("\"{text}\"")).ok()
        })
    }

    pub fn literal(&self) -> Option<Value> {
        serde_json::from_slice(&self.buffer).ok()
    }

    fn begin(&mut self, state: State, first: &[u8]) {
        self.state = state;
        self.is_truncated = false;
        self.buffer.clear();
        self.append(first);
    }

    fn append(&mut self, bytes: &[u8]) {
        let room = MAX_STRING_BYTES - self.buffer.len();
        self.is_truncated |= bytes.len() > room;
        self.buffer.extend_from_slice(&bytes[..bytes.len().min(room)]);
    }
}
