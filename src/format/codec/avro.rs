//! Avro's binary encoding, after the id of its schema, as Confluent's `AvroConverter` writes it.

use serde_json::Value;

use super::avro_schema::null_branch;
use super::{Codec, Spelling};
use crate::format::connect::{Schema, Type};
use crate::format::error::Unfit;
use crate::format::escape;
use crate::model::Charset;

pub(in crate::format) struct Avro;

impl Avro {
    /// The bytes of a string or of `bytes`, without their length.
    pub(in crate::format) fn contents(written: &[u8]) -> &[u8] {
        let length = written.iter().take_while(|&&byte| byte >= 0x80).count() + 1;
        written.get(length..).unwrap_or_default()
    }
}

impl Codec for Avro {
    const ABSENT: &[u8] = &[0];
    const PRESENT: &[u8] = &[2];
    const PRESENT_WITH_DEFAULT: &[u8] = &[0];

    /// The branch of its union, if it has one.
    fn lead(_: usize, _: &str, schema: &Schema) -> Vec<u8> {
        Vec::from_iter(schema.optional.then(|| 2 * (1 - null_branch(schema))))
    }

    fn parsed(schema: &Schema, value: &Value, out: &mut Vec<u8>) {
        if schema.optional {
            let null = null_branch(schema);
            Self::integer(if value.is_null() { null } else { 1 - null }.into(), out);
            if value.is_null() {
                return;
            }
        }
        let (text, number) = (value.as_str().unwrap_or(""), value.as_f64().unwrap_or(0.0));
        match &schema.kind {
            Type::Int8 | Type::Int16 | Type::Int32 | Type::Int64 => {
                Self::integer(value.as_i64().unwrap_or(0), out)
            }
            Type::Float => Self::float(number as f32, out),
            Type::Double => Self::double(number, out),
            Type::Boolean => Self::boolean(*value == true, out),
            Type::String => Self::string(text, out),
            Type::Bytes => {
                Self::bytes(&base64_simd::STANDARD.decode_to_vec(text).unwrap_or_default(), out)
            }
            Type::Array(schema) => {
                if let Some(items) = value.as_array().filter(|items| !items.is_empty()) {
                    Self::integer(items.len() as i64, out);
                    items.iter().for_each(|item| Self::parsed(schema, item, out));
                }
                out.push(0);
            }
            Type::Struct(fields) => {
                fields.iter().for_each(|(name, schema)| Self::parsed(schema, &value[name], out));
            }
        }
    }

    #[inline(always)]
    fn write_lead(lead: &[u8], out: &mut Vec<u8>) {
        out.extend(lead.first());
    }

    /// All that is left to the schema.
    #[inline(always)]
    fn syntax(_: &[u8], _: &mut Vec<u8>) {}

    /// The lead of a nullable field ends with its union's branch for a value, 0 or 2. The other
    /// branch is null.
    #[inline(always)]
    fn null(nullable: bool, out: &mut Vec<u8>) -> Result<(), Unfit> {
        *out.last_mut().filter(|_| nullable).ok_or(Unfit::WrongType)? ^= 2;
        Ok(())
    }

    fn boolean(value: bool, out: &mut Vec<u8>) {
        out.push(value.into());
    }

    #[inline]
    fn integer(number: i64, out: &mut Vec<u8>) {
        let mut zigzag = ((number << 1) ^ (number >> 63)) as u64;
        while zigzag >= 0x80 {
            out.push(zigzag as u8 | 0x80);
            zigzag >>= 7;
        }
        out.push(zigzag as u8);
    }

    fn unsigned_32(number: u32, out: &mut Vec<u8>) {
        Self::integer(number.cast_signed().into(), out);
    }

    fn float(number: f32, out: &mut Vec<u8>) {
        out.extend_from_slice(&number.to_le_bytes());
    }

    fn double(number: f64, out: &mut Vec<u8>) {
        out.extend_from_slice(&number.to_le_bytes());
    }

    /// An array is one block with its count, and then an empty block.
    fn floats(numbers: impl ExactSizeIterator<Item = f32>, out: &mut Vec<u8>) {
        if numbers.len() > 0 {
            Self::integer(numbers.len() as i64, out);
        }
        numbers.for_each(|number| Self::float(number, out));
        out.push(0);
    }

    #[inline]
    fn bytes(bytes: &[u8], out: &mut Vec<u8>) {
        Self::integer(bytes.len() as i64, out);
        out.extend_from_slice(bytes);
    }

    fn string(text: &str, out: &mut Vec<u8>) {
        Self::bytes(text.as_bytes(), out);
    }

    #[inline]
    fn text(bytes: &[u8], charset: &Charset, converted: &mut String, out: &mut Vec<u8>) {
        if (charset.extends_ascii() && bytes.is_ascii())
            || (matches!(charset, Charset::Utf8) && simdutf8::basic::from_utf8(bytes).is_ok())
        {
            return Self::bytes(bytes, out);
        }
        escape::with_converted(bytes, charset, converted, |text| Self::string(text, out));
    }

    /// The length comes first and is known last. Most take the one byte that is kept for it.
    #[inline]
    fn verbatim<T>(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let start = out.len();
        out.push(0);
        let result = write(out);
        let end = out.len();
        Self::integer((end - start - 1) as i64, out);
        if out.len() > end + 1 {
            let last = out.len() - 1;
            out[start] = out[last];
            out[start..last].rotate_right(last - end);
        } else {
            out[start] = out[end];
        }
        out.pop();
        result
    }

    fn label(spelling: &Spelling) -> &[u8] {
        &spelling.plain
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn avro_s_integers_are_zigzag_varints() {
        let cases: [(i64, &[u8]); 5] = [
            (0, &[0]),
            (-1, &[1]),
            (-64, &[0x7F]),
            (64, &[0x80, 1]),
            (i64::MIN, &[0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 1]),
        ];
        for (number, want) in cases {
            let mut out = Vec::new();
            Avro::integer(number, &mut out);
            assert_eq!(out, want, "{number}");
        }
    }

    #[test]
    fn a_string_s_length_may_take_several_bytes() {
        for length in [0, 63, 64, 8191, 8192] {
            let text: Vec<u8> = (b'a'..=b'z').cycle().take(length).collect();
            let (mut got, mut want) = (vec![7], vec![7]);
            Avro::verbatim(&mut got, |out| out.extend_from_slice(&text));
            Avro::bytes(&text, &mut want);
            assert_eq!(got, want, "{length}");
            assert_eq!(Avro::contents(&got[1..]), text);
        }
    }
}
