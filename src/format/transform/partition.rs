//! The partition that Debezium's `PartitionRouting` chooses for some fields' values.

use super::datum::Datum;
use super::node::{Inputs, Node};
use crate::config::PartitionHash;
use crate::format::connect::{Schema, Type};
use crate::format::error::EncodeError;
use crate::format::value::Scratch;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Partitioner {
    pub fields: Vec<Node>,
    pub partitions: u32,
    pub hash: PartitionHash,
}

impl Partitioner {
    /// Null if all the fields are, and the key then decides.
    pub(super) fn choose<'a>(
        &self,
        inputs: &Inputs,
        scratch: &mut Scratch,
    ) -> Result<Datum<'a>, EncodeError> {
        let mut sum = None;
        for field in &self.fields {
            let hash = match (field.get(inputs, scratch)?, self.hash) {
                (Datum::Null, _) => continue,
                (datum, PartitionHash::Java) => hash_code(&datum, &field.schema),
                (Datum::Text(text), PartitionHash::Murmur) => murmur(text.as_bytes()),
                (datum, PartitionHash::Murmur) => {
                    murmur(&hash_code(&datum, &field.schema).to_le_bytes())
                }
            };
            sum = Some(hash.wrapping_add(sum.unwrap_or(0)));
        }
        let partition = |sum: i32| ((sum & i32::MAX) % i32::MAX) as u32 % self.partitions;
        Ok(sum.map_or(Datum::Null, |sum| Datum::Integer(partition(sum).into())))
    }
}

/// Java's, for the class that Connect holds such a value in.
fn hash_code(datum: &Datum, schema: &Schema) -> i32 {
    let halves = |bits: i64| (bits ^ (bits >> 32)) as i32;
    let step = |hash: i32, next: i32| hash.wrapping_mul(31).wrapping_add(next);
    match (datum, datum.millis(schema)) {
        (_, Some(millis)) => halves(millis),
        (&Datum::Boolean(value), _) => {
            if value {
                1231
            } else {
                1237
            }
        }
        (&Datum::Integer(number), _) if schema.kind == Type::Int64 => halves(number as i64),
        (&Datum::Integer(number), _) => number as i32,
        (Datum::Float(number), _) => number.to_bits().cast_signed(),
        (Datum::Double(number), _) => halves(number.to_bits().cast_signed()),
        (&Datum::Decimal(number, scale), _) => {
            let (size, sign) =
                if number.is_negative() { (number.negated(), -1) } else { (number, 1) };
            let bytes = size.to_be_bytes().0;
            let words = bytes.as_chunks().0.iter().map(|&word| i32::from_be_bytes(word));
            step(words.fold(0, step).wrapping_mul(sign), scale.into())
        }
        (Datum::Text(text), _) => text.encode_utf16().map(i32::from).fold(0, step),
        (Datum::Bytes(bytes), _) => {
            bytes.iter().rev().map(|it| it.cast_signed().into()).fold(1, step)
        }
        (Datum::Null | Datum::Nested(_), _) => 0,
    }
}

/// An early form of MurmurHash3 for 64 bits, which no crate has: its factors change from block to
/// block, and the bytes of its last block have a sign.
fn murmur(bytes: &[u8]) -> i32 {
    const SEED: u64 = 9001;
    let [mut low, mut high] = [0x9368_e53c_2f6a_f274 ^ SEED, 0x586d_cd20_8f7c_d3fd ^ SEED];
    let [mut first, mut second] = [0x87c3_7b91_1142_53d5_u64, 0x4cf5_ad43_2745_937f];
    for block in bytes.chunks(16) {
        let mut words = [0_u64; 2];
        for (at, &byte) in block.iter().enumerate() {
            let wide = if block.len() == 16 { byte.into() } else { byte.cast_signed() as u64 };
            words[at / 8] ^= wide << (at % 8 * 8);
        }
        let mixed = |word: u64, by: u64, then: u64| {
            word.wrapping_mul(by).rotate_left(23).wrapping_mul(then)
        };
        low = (low ^ mixed(words[0], first, second)).wrapping_add(high);
        high = (high.rotate_left(41) ^ mixed(words[1], second, first)).wrapping_add(low);
        low = low.wrapping_mul(3).wrapping_add(0x52dc_e729);
        high = high.wrapping_mul(3).wrapping_add(0x3849_5ab5);
        first = first.wrapping_mul(5).wrapping_add(0x7b7d_159c);
        second = second.wrapping_mul(5).wrapping_add(0x6bce_6396);
    }
    high ^= bytes.len() as u64;
    low = low.wrapping_add(high);
    let [low, high] = [low, high.wrapping_add(low)].map(|word| {
        let word = (word ^ word >> 33).wrapping_mul(0xff51_afd7_ed55_8ccd);
        let word = (word ^ word >> 33).wrapping_mul(0xc4ce_b9fe_1a85_ec53);
        word ^ word >> 33
    });
    (low.wrapping_add(high) >> 32) as i32
}
