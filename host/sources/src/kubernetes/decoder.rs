//! Decoding CRI's replies field by field as they arrive, in bounded memory.
//! <https://protobuf.dev/programming-guides/encoding/>
//!
//! A pod's owner decides how large its labels, annotations and environment are. As with Docker's replies, a huge
//! field costs no other field, and no other item in a list.

use anyhow::{Context, Result, bail};
use prost::Message;
use serde_json::Value;

use super::grpc::Reply;
use crate::runtimes::{Allowance, Fields, JsonFilter, MAX_CONTAINERS, MAX_STRING_BYTES};
use gaugelet_model::health::Health;

const MAX_VARINT_BYTES: usize = 10;
const MALFORMED: &str = "its reply is malformed";

/// A message that is decoded within bounds.
pub trait Bounded: Message + Default {
    /// The tags of its fields. Others are passed over, whatever their size.
    const TAGS: &[usize];
}

/// The answer to a verbose status call.
pub struct Verbose<T> {
    pub status: T,
    /// JSON in the runtime's own form.
    pub info: Value,
}

struct Field {
    tag: usize,
    /// Its key as it was sent, and then its number or its length.
    header: Vec<u8>,
    /// How much of the reply remains once the field is read.
    end: usize,
}

pub struct Decoder<'a> {
    reply: Reply,
    health: &'a Health,
}

impl Decoder<'_> {
    pub fn new(reply: Reply, health: &Health) -> Decoder<'_> {
        Decoder { reply, health }
    }

    /// A reply whose first field is repeated.
    pub async fn list<T: Bounded>(mut self) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while let Some(field) = self.next_field(0).await? {
            match field.tag {
                1 if items.len() < MAX_CONTAINERS => items.push(self.message(field.end).await?),
                1 => self.health.count_cut(1),
                _ => {}
            }
            self.read_until(field.end, |_| {}).await?;
        }
        self.reply.finish().await?;
        Ok(items)
    }

    /// A reply that has a status and a map, of whose entry `info` these `fields` are kept.
    pub async fn verbose<T: Bounded>(mut self, fields: Fields) -> Result<Verbose<T>> {
        let mut verbose = Verbose { status: T::default(), info: Value::Null };
        while let Some(field) = self.next_field(0).await? {
            match field.tag {
                1 => verbose.status = self.message(field.end).await?,
                2 if verbose.info.is_null() => verbose.info = self.info(field.end, fields).await?,
                _ => self.read_until(field.end, |_| {}).await?,
            }
        }
        self.reply.finish().await?;
        Ok(verbose)
    }

    async fn message<T: Bounded>(&mut self, end: usize) -> Result<T> {
        let mut message = T::default();
        let mut allowances = vec![Allowance::default(); T::TAGS.len()];
        let mut cut = 0;
        while let Some(field) = self.next_field(end).await? {
            let length = self.reply.remaining() - field.end;
            let index = T::TAGS.iter().position(|tag| *tag == field.tag);
            if index
                .is_some_and(|index| length <= MAX_STRING_BYTES && allowances[index].admit(length))
            {
                let mut encoded = field.header;
                self.read_until(field.end, |piece| encoded.extend_from_slice(piece)).await?;
                // A field that cannot be decoded, such as text that is not UTF-8, loses only itself.
                cut += u64::from(message.merge(&encoded[..]).is_err());
            } else {
                cut += u64::from(index.is_some());
                self.read_until(field.end, |_| {}).await?;
            }
        }
        self.health.count_cut(cut);
        Ok(message)
    }

    /// An entry of the map. It is null unless its key is `info` and its value is JSON.
    async fn info(&mut self, end: usize, fields: Fields) -> Result<Value> {
        let mut key = Vec::new();
        let mut filter = JsonFilter::of_objects(fields);
        let mut info = None;
        let mut is_json = true;
        while let Some(field) = self.next_field(end).await? {
            let take = |piece: &[u8]| match field.tag {
                1 if key.len() < MAX_STRING_BYTES => key.extend_from_slice(piece),
                2 if is_json && info.is_none() => {
                    is_json = filter.feed(piece).is_ok();
                    info = filter.take_object();
                }
                _ => {}
            };
            self.read_until(field.end, take).await?;
        }
        self.health.count_cut(filter.take_cut());
        Ok(info.filter(|_| key == b"info").unwrap_or_default())
    }

    /// Reads a field's header. `None` at the `end` of the message.
    async fn next_field(&mut self, end: usize) -> Result<Option<Field>> {
        if self.reply.remaining() == end {
            return Ok(None);
        }
        let mut header = Vec::new();
        let key = self.varint(&mut header).await?;
        let length = match key & 7 {
            0 => self.varint(&mut header).await.map(|_| 0)?,
            1 => 8,
            2 => self.varint(&mut header).await?,
            5 => 4,
            _ => bail!(MALFORMED),
        };
        let own_end = self.reply.remaining().checked_sub(length).filter(|own| *own >= end);
        Ok(Some(Field { tag: key >> 3, header, end: own_end.context(MALFORMED)? }))
    }

    /// Also adds its bytes to `header`.
    async fn varint(&mut self, header: &mut Vec<u8>) -> Result<usize> {
        let start = header.len();
        for _ in 0..MAX_VARINT_BYTES {
            self.reply.read(1, |byte| header.extend_from_slice(byte)).await?;
            if header.last().is_some_and(|byte| byte & 0x80 == 0) {
                break;
            }
        }
        Ok(prost::decode_length_delimiter(&header[start..])?)
    }

    async fn read_until(&mut self, end: usize, take: impl FnMut(&[u8])) -> Result<()> {
        let length = self.reply.remaining() - end;
        self.reply.read(length, take).await
    }
}
