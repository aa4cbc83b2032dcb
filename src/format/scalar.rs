//! The spelling of floats, bytes, UUIDs and addresses.

use std::io::Write;

use crate::model::{ShortestDigits, Unscaled, write_integer, write_with_point};

/// As Java prints it from version 19: the shortest digits, with an exponent below 0.001 and from
/// ten million. What JSON has no number for is a string.
pub(super) fn float<F: ryu::Float + Into<f64>>(number: F, out: &mut Vec<u8>) {
    let wide: f64 = number.into();
    if wide == 0.0 || (1e-3..1e7).contains(&wide.abs()) {
        return out.extend_from_slice(ryu::Buffer::new().format_finite(number).as_bytes());
    }
    if !wide.is_finite() {
        let word = if wide.is_nan() {
            "NaN"
        } else if wide > 0.0 {
            "Infinity"
        } else {
            "-Infinity"
        };
        return super::escape::quoted(word, out);
    }
    let shortest = ShortestDigits::of(number);
    if shortest.digits().len() == 1 {
        // Java shows at least two digits and takes the nearest two: the least double is 4.9E-324.
        // Writing to a vector cannot fail.
        let _ = write!(out, "{wide:.1E}");
        return;
    }
    out.extend((wide < 0.0).then_some(b'-'));
    write_with_point(shortest.digits(), 1, out);
    out.push(b'E');
    write_integer(shortest.point - 1, out);
}

/// As Java's `BigDecimal`, which takes an exponent below 0.000001.
pub(super) fn decimal(number: Unscaled, scale: u8, out: &mut Vec<u8>) {
    let mut buffer = [0; 81];
    let digits = number.digits(&mut buffer);
    let exponent = digits.len() as i32 - 1 - i32::from(scale);
    if exponent >= -6 {
        return number.write(scale, out);
    }
    out.extend(number.is_negative().then_some(b'-'));
    write_with_point(digits, 1, out);
    out.push(b'E');
    write_integer(exponent, out);
}

fn hex_digit(number: u16) -> u8 {
    b"0123456789abcdef"[usize::from(number & 15)]
}

pub(super) fn hex(bytes: &[u8], out: &mut Vec<u8>) {
    out.reserve(2 * bytes.len());
    for byte in bytes.iter().copied().map(u16::from) {
        out.extend_from_slice(&[hex_digit(byte >> 4), hex_digit(byte)]);
    }
}

pub(super) fn uuid(bytes: [u8; 16], out: &mut Vec<u8>) {
    for (index, pair) in bytes.chunks(2).enumerate() {
        out.extend(matches!(index, 2..=5).then_some(b'-'));
        hex(pair, out);
    }
}

pub(super) fn inet4(bytes: [u8; 4], out: &mut Vec<u8>) {
    for (index, byte) in bytes.into_iter().enumerate() {
        out.extend((index > 0).then_some(b'.'));
        write_integer(byte, out);
    }
}

/// As MariaDB prints it, which unlike RFC 5952 also shortens a single group of zeros.
pub(super) fn inet6(bytes: [u8; 16], out: &mut Vec<u8>) {
    let groups = core::net::Ipv6Addr::from(bytes).segments();
    let zeros_from = |start: usize| groups[start..].iter().take_while(|&&group| group == 0).count();
    let start = (0..8).rev().max_by_key(|&start| zeros_from(start)).unwrap_or(0);
    let end = start + zeros_from(start);
    let write_groups = |groups: &[u16], out: &mut Vec<u8>| {
        for (index, &group) in groups.iter().enumerate() {
            out.extend((index > 0).then_some(b':'));
            let digits = (group | 1).ilog2() / 4 + 1;
            out.extend((0..digits).rev().map(|place| hex_digit(group >> (4 * place))));
        }
    };
    if start == 0 && (end == 6 || (end == 5 && groups[5] == 0xFFFF)) {
        out.extend_from_slice(if end == 6 { b"::" } else { b"::ffff:" });
        let [.., a, b, c, d] = bytes;
        return inet4([a, b, c, d], out);
    }
    write_groups(&groups[..start], out);
    if end > start {
        out.extend_from_slice(b"::");
    }
    write_groups(&groups[end..], out);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(write: impl FnOnce(&mut Vec<u8>)) -> String {
        let mut out = Vec::new();
        write(&mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn floats_are_spelled_as_in_java() {
        for want in [
            "0.0",
            "-0.0",
            "0.001",
            "9.99E-4",
            "9999999.0",
            "1.0E7",
            "-1.2E7",
            "2.0E23",
            "4.9E-324",
            "1.7976931348623157E308",
        ] {
            assert_eq!(text(|out| float(want.parse::<f64>().unwrap(), out)), want);
        }
        for want in
            ["0.1", "0.001", "1234567.9", "1.6777216E7", "1.0E10", "3.4028235E38", "1.4E-45"]
        {
            assert_eq!(text(|out| float(want.parse::<f32>().unwrap(), out)), want);
        }
        assert_eq!(text(|out| float(f64::NAN, out)), "\"NaN\"");
    }

    #[test]
    fn addresses_are_spelled_as_in_mariadb() {
        for want in [
            "::",
            "::1",
            "1::",
            "::1.2.3.4",
            "::ffff:1.2.3.4",
            "1::2:3:4:5:6:7",
            "1::2:0:0:3:4",
            "a:b0:c00:d000:1:2:3:4",
        ] {
            assert_eq!(
                text(|out| inet6(want.parse::<core::net::Ipv6Addr>().unwrap().octets(), out)),
                want
            );
        }
    }
}
