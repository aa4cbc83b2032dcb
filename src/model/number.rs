//! The digits of decimals and floats, without allocation.

use std::ops::Range;

/// A DECIMAL without its point: 256 bits of two's complement, least significant word first.
/// The 65 digits that a server allows take 217.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Unscaled([u64; 4]);

impl Unscaled {
    /// The most digits that are sure to fit.
    pub(crate) const DIGITS: usize = 76;

    /// Appends digits: multiplies by `power_of_ten`, then adds `digits`.
    #[inline]
    pub(crate) fn push(&mut self, power_of_ten: u64, digits: u64) {
        let mut carry = u128::from(digits);
        for word in &mut self.0 {
            carry += u128::from(*word) * u128::from(power_of_ten);
            *word = carry as u64;
            carry >>= 64;
        }
    }

    #[inline]
    pub(crate) fn negated(self) -> Self {
        let mut inverted = Self(self.0.map(|word| !word));
        inverted.push(1, 1);
        inverted
    }

    pub(crate) fn is_negative(self) -> bool {
        (self.0[3] as i64) < 0
    }

    /// Big-endian, and the range of it that holds the number in the fewest bytes.
    #[inline]
    pub(crate) fn to_be_bytes(self) -> ([u8; 32], Range<usize>) {
        let sign = if self.is_negative() { u64::MAX } else { 0 };
        let top = self.0.iter().rposition(|&word| word != sign).unwrap_or(0);
        let bits = 64 * (top + 1) - (self.0[top] ^ sign).leading_zeros() as usize;
        let mut bytes = [0; 32];
        for (chunk, word) in bytes.as_chunks_mut().0.iter_mut().zip(self.0.iter().rev()) {
            *chunk = word.to_be_bytes();
        }
        (bytes, 31 - bits / 8..32)
    }

    /// Of two's complement, in at most 32 bytes.
    pub(crate) fn from_be_bytes(bytes: &[u8]) -> Self {
        let is_negative = bytes.first().is_some_and(|byte| byte >> 7 == 1);
        let mut number = Self([if is_negative { u64::MAX } else { 0 }; 4]);
        bytes.iter().for_each(|&byte| number.push(256, byte.into()));
        number
    }

    /// The digits of the absolute value, with no leading zero unless the value is zero.
    pub(crate) fn digits(self, buffer: &mut [u8; 81]) -> &[u8] {
        let mut words = if self.is_negative() { self.negated().0 } else { self.0 };
        buffer.fill(b'0');
        for group in buffer.rchunks_mut(9) {
            if words == [0; 4] {
                break;
            }
            let mut rest = 0u64;
            for word in words.iter_mut().rev() {
                let wide = u128::from(rest) << 64 | u128::from(*word);
                (*word, rest) = ((wide / 1_000_000_000) as u64, (wide % 1_000_000_000) as u64);
            }
            for digit in group.iter_mut().rev() {
                *digit += (rest % 10) as u8;
                rest /= 10;
            }
        }
        let first = buffer.iter().position(|&digit| digit != b'0').unwrap_or(80);
        &buffer[first..]
    }

    /// As `SELECT` prints it: `-0.050`.
    pub(crate) fn write(self, scale: u8, out: &mut Vec<u8>) {
        if self.is_negative() {
            out.push(b'-');
        }
        let mut buffer = [0; 81];
        let digits = self.digits(&mut buffer);
        write_with_point(digits, digits.len() as i32 - i32::from(scale), out);
    }
}

/// The fewest digits that read back as a given float, which is `0.digits` times ten to the `point`.
pub(crate) struct ShortestDigits {
    buffer: [u8; 24],
    length: usize,
    pub point: i32,
}

impl ShortestDigits {
    /// `number` is finite and not zero. Its sign is ignored.
    pub(crate) fn of(number: impl ryu::Float) -> Self {
        let mut text = ryu::Buffer::new();
        let text = text.format_finite(number).trim_start_matches('-');
        let (mantissa, exponent) = text.split_once('e').unwrap_or((text, "0"));
        let whole = mantissa.find('.').unwrap_or(mantissa.len()) as i32;
        let mut found =
            Self { buffer: [0; 24], length: 0, point: whole + exponent.parse().unwrap_or(0) };
        for digit in mantissa.trim_end_matches(['0', '.']).bytes().filter(u8::is_ascii_digit) {
            if digit == b'0' && found.length == 0 {
                found.point -= 1;
            } else {
                found.buffer[found.length] = digit;
                found.length += 1;
            }
        }
        found
    }

    pub(crate) fn digits(&self) -> &[u8] {
        &self.buffer[..self.length]
    }
}

/// Writes `0.digits` times ten to the `point` without an exponent. A whole number gets no point.
pub(crate) fn write_with_point(digits: &[u8], point: i32, out: &mut Vec<u8>) {
    let places = point.unsigned_abs() as usize;
    if point <= 0 {
        out.extend_from_slice(b"0.");
        out.resize(out.len() + places, b'0');
        out.extend_from_slice(digits);
    } else if places >= digits.len() {
        out.extend_from_slice(digits);
        out.resize(out.len() + places - digits.len(), b'0');
    } else {
        out.extend_from_slice(&digits[..places]);
        out.push(b'.');
        out.extend_from_slice(&digits[places..]);
    }
}

/// Writes the last `width` digits of `number`, with leading zeros.
#[inline]
pub(crate) fn write_padded(mut number: u64, width: usize, out: &mut Vec<u8>) {
    let start = out.len();
    out.resize(start + width, b'0');
    for digit in out[start..].iter_mut().rev() {
        *digit += (number % 10) as u8;
        number /= 10;
    }
}

#[inline]
pub(crate) fn write_integer(number: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unscaled(number: i64) -> Unscaled {
        let mut value = Unscaled::default();
        value.push(1, number.unsigned_abs());
        if number < 0 { value.negated() } else { value }
    }

    #[test]
    fn a_decimal_takes_the_fewest_bytes_that_keep_its_sign() {
        let cases: [(i64, &[u8]); 7] = [
            (0, &[0]),
            (-1, &[0xFF]),
            (127, &[0x7F]),
            (128, &[0, 0x80]),
            (-128, &[0x80]),
            (-129, &[0xFF, 0x7F]),
            (i64::MIN, &[0x80, 0, 0, 0, 0, 0, 0, 0]),
        ];
        for (number, want) in cases {
            let (bytes, used) = unscaled(number).to_be_bytes();
            assert_eq!(&bytes[used], want, "{number}");
        }
    }

    #[test]
    fn a_decimal_prints_with_its_scale() {
        for (number, scale, want) in
            [(0, 0, "0"), (0, 2, "0.00"), (-50, 3, "-0.050"), (12_000_000_050, 2, "120000000.50")]
        {
            let mut out = Vec::new();
            unscaled(number).write(scale, &mut out);
            assert_eq!(out, want.as_bytes());
        }
    }
}
