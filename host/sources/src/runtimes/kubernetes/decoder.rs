//! Decoding CRI's replies field by field as they arrive, in bounded memory.
//! <https://protobuf.dev/programming-guides/encoding/>
//!
//! A pod's owner decides how large its labels, annotations and environment are. Each field has its own budget, so a
//! huge field does not push out another field, or another item in a list.

use anyhow::{Result, bail};
use gaugelet_model::health::Health;
use serde_json::Value;

use super::cri_messages::KnownTags;
use super::grpc::ChunkedReply;
use crate::runtimes::catalog::MAX_CONTAINERS;
use crate::runtimes::field_budget::FieldBudget;
use crate::runtimes::json_filter::{Fields, JsonFilter};
use crate::runtimes::json_lexer::MAX_STRING_BYTES;

const MAX_VARINT_BYTES: usize = 10;
const MALFORMED: &str = "its reply is malformed";

// Protobuf's wire types.
const VARINT: usize = 0;
const FIXED_64: usize = 1;
const LENGTH_DELIMITED: usize = 2;
const FIXED_32: usize = 5;

/// A position in the reply is the number of bytes that remain after it, so the reply ends at 0.
const END_OF_REPLY: usize = 0;

/// The reply to a verbose status call.
pub struct VerboseStatus<T> {
    pub status: T,
    /// JSON in the runtime's own form.
    pub info: Value,
}

struct Field {
    tag: usize,
    /// The field's key as it was sent, followed by its varint value or its length.
    header: Vec<u8>,
    /// The position at which the field ends.
    end: usize,
}

pub struct Decoder<'a> {
    reply: ChunkedReply,
    health: &'a Health,
}

impl Decoder<'_> {
    pub fn new(reply: ChunkedReply, health: &Health) -> Decoder<'_> {
        Decoder { reply, health }
    }

    /// Decodes a reply whose field 1 is a repeated message.
    pub async fn list<T: KnownTags>(mut self) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while let Some(field) = self.next_field(END_OF_REPLY).await? {
            match field.tag {
                1 if items.len() < MAX_CONTAINERS => items.push(self.message(field.end).await?),
                1 => self.health.count_cut(1),
                _ => {}
            }
            self.skip_until(field.end).await?;
        }
        self.reply.finish().await?;
        Ok(items)
    }

    /// Decodes a reply whose field 1 is a status and whose field 2 is a map. Keeps `info_fields` of the entry `info`.
    pub async fn verbose_status<T: KnownTags>(
        mut self,
        info_fields: Fields,
    ) -> Result<VerboseStatus<T>> {
        let mut status = T::default();
        let mut info = Value::Null;
        while let Some(field) = self.next_field(END_OF_REPLY).await? {
            match field.tag {
                1 => status = self.message(field.end).await?,
                2 if info.is_null() => info = self.info_entry(field.end, info_fields).await?,
                _ => self.skip_until(field.end).await?,
            }
        }
        self.reply.finish().await?;
        Ok(VerboseStatus { status, info })
    }

    async fn message<T: KnownTags>(&mut self, end: usize) -> Result<T> {
        let mut message = T::default();
        let mut budgets = vec![FieldBudget::default(); T::TAGS.len()];
        let mut cut = 0;
        while let Some(field) = self.next_field(end).await? {
            let Some(index) = T::TAGS.iter().position(|tag| *tag == field.tag) else {
                self.skip_until(field.end).await?;
                continue;
            };
            let length = self.reply.remaining() - field.end;
            if length > MAX_STRING_BYTES || !budgets[index].try_add(length) {
                cut += 1;
                self.skip_until(field.end).await?;
                continue;
            }
            let mut encoded = field.header;
            self.read_until(field.end, |chunk| encoded.extend_from_slice(chunk)).await?;
            // A field that cannot be decoded, such as text that is not UTF-8, loses only itself.
            if message.merge(&encoded[..]).is_err() {
                cut += 1;
            }
        }
        self.health.count_cut(cut);
        Ok(message)
    }

    /// Decodes one entry of a map. Returns null unless its key is `info` and its value is a JSON object.
    async fn info_entry(&mut self, end: usize, fields: Fields) -> Result<Value> {
        let mut key = Vec::new();
        let mut filter = JsonFilter::of_objects(fields);
        let mut value = None;
        let mut is_json = true;
        while let Some(field) = self.next_field(end).await? {
            let handle = |chunk: &[u8]| match field.tag {
                1 if key.len() < MAX_STRING_BYTES => key.extend_from_slice(chunk),
                2 if is_json && value.is_none() => {
                    is_json = filter.feed(chunk).is_ok();
                    value = filter.take_object();
                }
                _ => {}
            };
            self.read_until(field.end, handle).await?;
        }
        self.health.count_cut(filter.take_cut());
        Ok(if key == b"info" { value.unwrap_or_default() } else { Value::Null })
    }

    /// Reads a field's header. Returns `None` at the end of the message.
    async fn next_field(&mut self, message_end: usize) -> Result<Option<Field>> {
        if self.reply.remaining() == message_end {
            return Ok(None);
        }
        let mut header = Vec::new();
        let key = self.read_varint(&mut header).await?;
        let length = match key & 7 {
            VARINT => {
                self.read_varint(&mut header).await?;
                0
            }
            FIXED_64 => 8,
            LENGTH_DELIMITED => self.read_varint(&mut header).await?,
            FIXED_32 => 4,
            _ => bail!(MALFORMED),
        };
        match self.reply.remaining().checked_sub(length) {
            Some(end) if end >= message_end => Ok(Some(Field { tag: key >> 3, header, end })),
            _ => bail!(MALFORMED),
        }
    }

    /// Reads a varint, and appends its bytes to `header`.
    async fn read_varint(&mut self, header: &mut Vec<u8>) -> Result<usize> {
        let start = header.len();
        for _ in 0..MAX_VARINT_BYTES {
            self.reply.read(1, |byte| header.extend_from_slice(byte)).await?;
            if header.last().is_some_and(|byte| byte & 0x80 == 0) {
                break;
            }
        }
        Ok(prost::decode_length_delimiter(&header[start..])?)
    }

    async fn read_until(&mut self, end: usize, handle: impl FnMut(&[u8])) -> Result<()> {
        let length = self.reply.remaining() - end;
        self.reply.read(length, handle).await
    }

    async fn skip_until(&mut self, end: usize) -> Result<()> {
        self.read_until(end, |_| {}).await
    }
}
