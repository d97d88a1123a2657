//! The frame that holds a message's properties, read as bytes.

use lapin::types::{generation::gen_value, parsing::parse_value};

/// It exists only above this layer, and never on the broker.
pub(super) const BINARY_ID_HEADER: &str = "vmjobs-binary-correlation-id";

/// Decoded, a header can take thirty times its size, and a prefetch holds over a hundred messages.
const MOST_HEADER_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Text,
    Table,
    Number(usize),
}

/// The properties of class `basic`, in the order in which they are written.
const PROPERTIES: [Kind; 14] = [
    Kind::Text,      // content_type
    Kind::Text,      // content_encoding
    Kind::Table,     // headers
    Kind::Number(1), // delivery_mode
    Kind::Number(1), // priority
    Kind::Text,      // correlation_id
    Kind::Text,      // reply_to
    Kind::Text,      // expiration
    Kind::Text,      // message_id
    Kind::Number(8), // timestamp
    Kind::Text,      // type
    Kind::Text,      // user_id
    Kind::Text,      // app_id
    Kind::Text,      // cluster_id
];
const HEADERS: usize = 2;
const CORRELATION_ID: usize = 5;

/// The type of a field that holds any bytes.
const BYTES: u8 = b'x';

pub(super) struct ContentHeader<'a> {
    class_and_weight: &'a [u8],
    pub body_size: u64,
    /// Without their lengths.
    values: [Option<&'a [u8]>; PROPERTIES.len()],
}

/// One header.
struct Field<'a> {
    name: &'a [u8],
    kind: u8,
    /// Without its length.
    value: &'a [u8],
    encoded: &'a [u8],
}

impl<'a> ContentHeader<'a> {
    pub fn read(mut rest: &'a [u8]) -> Option<Self> {
        let class_and_weight = rest.split_off(..4)?;
        let body_size = u64::from_be_bytes(array(&mut rest)?);
        let flags = u16::from_be_bytes(array(&mut rest)?);
        let mut values = [None; PROPERTIES.len()];
        for (index, kind) in PROPERTIES.into_iter().enumerate().filter(|(index, _)| flags & flag(*index) != 0)
        {
            values[index] = Some(match kind {
                Kind::Text => short_string(&mut rest)?,
                Kind::Table => long_string(&mut rest)?,
                Kind::Number(size) => rest.split_off(..size)?,
            });
        }
        Some(Self { class_and_weight, body_size, values })
    }

    /// The frame's payload, with only what lapin can decode, and encode again in a copy.
    pub fn for_lapin(mut self) -> Vec<u8> {
        let (mut fields, mut headers): (Vec<_>, _) = (self.fields().collect(), Vec::new());
        fields.sort_by_key(|field| field.encoded.len());
        for field in fields {
            if headers.len() + field.encoded.len() <= MOST_HEADER_BYTES && field.suits_lapin() {
                headers.extend_from_slice(field.encoded);
            }
        }
        if let Some(id) = self.values[CORRELATION_ID].filter(|id| as_text(id).is_none()) {
            write_short(BINARY_ID_HEADER.as_bytes(), &mut headers);
            headers.push(BYTES);
            write_long(id, &mut headers);
        }
        for (value, kind) in self.values.iter_mut().zip(PROPERTIES) {
            value.take_if(|value| kind == Kind::Text && as_text(value).is_none());
        }
        self.write(&headers)
    }

    /// The frame's payload, if it has a correlation id to move from the headers to the property.
    pub fn with_binary_id_restored(mut self) -> Option<Vec<u8>> {
        let id = self.fields().find(Field::is_binary_id)?.value;
        let others: Vec<_> =
            self.fields().filter(|field| !field.is_binary_id()).map(|field| field.encoded).collect();
        self.values[CORRELATION_ID] = Some(id).filter(|id| id.len() <= u8::MAX.into());
        Some(self.write(&others.concat()))
    }

    /// It ends early at a type whose size is not known.
    fn fields(&self) -> impl Iterator<Item = Field<'a>> + use<'a> {
        let mut rest = self.values[HEADERS].unwrap_or_default();
        std::iter::from_fn(move || Field::read(&mut rest))
    }

    fn write(self, headers: &[u8]) -> Vec<u8> {
        let mut values: [Option<&[u8]>; PROPERTIES.len()] = self.values;
        if values[HEADERS].is_some() || !headers.is_empty() {
            values[HEADERS] = Some(headers);
        }
        let flags: u16 = (0..values.len()).filter(|index| values[*index].is_some()).map(flag).sum();
        let mut out = [self.class_and_weight, &self.body_size.to_be_bytes(), &flags.to_be_bytes()].concat();
        for (value, kind) in values.into_iter().zip(PROPERTIES) {
            match (value, kind) {
                (None, _) => {}
                (Some(value), Kind::Text) => write_short(value, &mut out),
                (Some(value), Kind::Table) => write_long(value, &mut out),
                (Some(value), Kind::Number(_)) => out.extend_from_slice(value),
            }
        }
        out
    }
}

impl<'a> Field<'a> {
    /// The types are RabbitMQ's, which differ from the specification's.
    fn read(rest: &mut &'a [u8]) -> Option<Self> {
        let whole = *rest;
        let (name, [kind]) = (short_string(rest)?, array(rest)?);
        let value = match kind {
            b'V' => &[],
            b't' | b'b' | b'B' => rest.split_off(..1)?,
            b's' | b'u' | b'U' => rest.split_off(..2)?,
            b'I' | b'i' | b'f' => rest.split_off(..4)?,
            b'D' => rest.split_off(..5)?,
            b'l' | b'L' | b'd' | b'T' => rest.split_off(..8)?,
            b'S' | b'A' | b'F' | BYTES => long_string(rest)?,
            _ => return None,
        };
        Some(Self { name, kind, value, encoded: &whole[..whole.len() - rest.len()] })
    }

    fn suits_lapin(&self) -> bool {
        // As a whole table, so that lapin counts its depth as it will later.
        let round_trips = || {
            let mut table = vec![b'F'];
            write_long(self.encoded, &mut table);
            parse_value(table.as_slice()).is_ok_and(|(_, table)| gen_value(&table)(Vec::new().into()).is_ok())
        };
        as_text(self.name).is_some() && (!matches!(self.kind, b'A' | b'F') || round_trips())
    }

    fn is_binary_id(&self) -> bool {
        self.name == BINARY_ID_HEADER.as_bytes() && self.kind == BYTES
    }
}

/// lapin reads a NUL in a short string, but will not write one.
pub(super) fn as_text(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'))
}

fn flag(index: usize) -> u16 {
    0x8000 >> index
}

fn array<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    rest.split_off(..N)?.try_into().ok()
}

pub(super) fn short_string<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let [length] = array(rest)?;
    rest.split_off(..usize::from(length))
}

fn long_string<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = u32::from_be_bytes(array(rest)?);
    rest.split_off(..length as usize)
}

fn write_short(value: &[u8], out: &mut Vec<u8>) {
    out.push(value.len() as u8);
    out.extend_from_slice(value);
}

fn write_long(value: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(&(value.len() as u32).to_be_bytes());
    out.extend_from_slice(value);
}
