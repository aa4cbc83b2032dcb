//! The order of a table whose key cannot be walked: that of its keys' hashes.
//!
//! It owes nothing to the server, so a scan can be resumed in it. A range is stored as one of keys
//! is, with a number in place of the key.

use std::ops::RangeInclusive;

use crate::model::{KeyLiterals, KeyRange};

const PREFIX: &str = "hash of ";

/// Takes the text that describes the key. A scan in the key's own order does not go on in this.
pub(crate) fn order(key: &str) -> String {
    format!("{PREFIX}{key}")
}

pub(crate) fn is_order(order: &str) -> bool {
    order.starts_with(PREFIX)
}

pub(crate) fn literal(hash: u128) -> KeyLiterals {
    vec![format!("{hash:032x}")]
}

pub(crate) fn within(range: &KeyRange) -> Option<RangeInclusive<u128>> {
    let number = |key: &KeyLiterals| u128::from_str_radix(key.first()?, 16).ok();
    let first = range.after.as_ref().map_or(Some(0), |after| number(after)?.checked_add(1))?;
    Some(first..=number(&range.until)?)
}

/// A bound from `last` up to before `next`. It has only the bits that tell the two apart, since a
/// whole hash would let a key be guessed.
pub(crate) fn between(last: u128, next: u128) -> u128 {
    last | u128::MAX.unbounded_shr((last ^ next).leading_zeros() + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_that_is_cut_between_two_hashes_goes_on_with_the_second() {
        for (last, next) in [(0, 1), (6, 7), (7, 8), (5, u128::MAX), (u128::MAX - 1, u128::MAX)] {
            let after = Some(literal(between(last, next)));
            let rest = within(&KeyRange { after, until: literal(u128::MAX) }).unwrap();
            assert!(!rest.contains(&last) && rest.contains(&next), "{last} and {next}");
        }
    }
}
