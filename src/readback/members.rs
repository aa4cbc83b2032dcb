//! Splits a JSON object into its members, without copying or decoding them.
//!
//! A repair does this twice for each row, and `serde_json` would take most of its time.

use std::borrow::Cow;

use wide::u8x16;

/// Gives each name without its quotes and each value, both as they are spelled. It ends where the
/// text stops being an object, and looks no further than it is asked to.
pub(crate) fn members(object: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let (mut rest, mut before) = (object, b"{");
    std::iter::from_fn(move || {
        let text = std::mem::take(&mut rest).trim_ascii_start().strip_prefix(before)?;
        let (name, text) = value(text)?;
        let name = name.strip_prefix(b"\"")?.strip_suffix(b"\"")?;
        let (value, text) = value(text.trim_ascii_start().strip_prefix(b":")?)?;
        (rest, before) = (text, b",");
        Some((name, value))
    })
}

pub(crate) fn member<'a>(object: Option<&'a [u8]>, name: &[u8]) -> Option<&'a [u8]> {
    members(object?).find(|member| member.0 == name).map(|(_, value)| value)
}

/// Puts members together again.
pub(crate) fn object<'a>(members: impl Iterator<Item = (&'a [u8], &'a [u8])>) -> Vec<u8> {
    let members =
        Vec::from_iter(members.map(|(name, value)| [b"\"", name, b"\":", value].concat()));
    [b"{", &members.join(&b',')[..], b"}"].concat()
}

/// The text that is spelled so between quotes.
pub(crate) fn unescaped(spelled: &[u8]) -> Cow<'_, str> {
    let parse = || serde_json::from_slice::<String>(&[b"\"", spelled, b"\""].concat()).ok();
    let parsed = spelled.contains(&b'\\').then(parse).flatten();
    parsed.map_or_else(|| String::from_utf8_lossy(spelled), Cow::Owned)
}

#[inline]
pub(super) fn is_named(spelled: &[u8], name: &str) -> bool {
    spelled == name.as_bytes()
        || spelled.len() > name.len() && spelled.contains(&b'\\') && unescaped(spelled) == name
}

pub(crate) fn is_text(value: &[u8], text: &str) -> bool {
    matches!(value, [b'"', spelled @ .., b'"'] if is_named(spelled, text))
}

/// The value that the text begins with, and what follows it.
#[inline]
pub(super) fn value(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let text = text.trim_ascii_start();
    let end = match text.first()? {
        b'"' => end_of_string(text, 1)?,
        b'{' | b'[' => end_of_brackets(text)?,
        _ => text.iter().position(|byte| matches!(byte, b',' | b'}' | ..=b' '))?,
    };
    text.split_at_checked(end)
}

#[inline]
fn end_of_string(text: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at += before_quote_or_backslash(text.get(at..)?)?;
        if text[at] == b'"' {
            return Some(at + 1);
        }
        at += 2;
    }
}

/// Most strings are so short that `memchr` would take longer to begin than to search them.
#[inline]
fn before_quote_or_backslash(text: &[u8]) -> Option<usize> {
    let (blocks, rest) = text.as_chunks();
    for (number, block) in blocks.iter().enumerate() {
        let block = u8x16::from_array(*block);
        let found = block.simd_eq(u8x16::splat(b'"')) | block.simd_eq(u8x16::splat(b'\\'));
        if let found @ 1.. = found.to_bitmask() {
            return Some(number * 16 + found.trailing_zeros() as usize);
        }
    }
    Some(blocks.len() * 16 + rest.iter().position(|byte| matches!(byte, b'"' | b'\\'))?)
}

fn end_of_brackets(text: &[u8]) -> Option<usize> {
    let (mut at, mut depth) = (1, 1_usize);
    while depth > 0 {
        at += 1;
        match text.get(at - 1)? {
            b'"' => at = end_of_string(text, at)?,
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            _ => {}
        }
    }
    Some(at)
}

#[cfg(test)]
mod tests {
    use super::members;

    fn split(text: &str) -> Vec<(&str, &str)> {
        let text_of = |bytes| str::from_utf8(bytes).unwrap();
        members(text.as_bytes()).map(|(name, value)| (text_of(name), text_of(value))).collect()
    }

    #[test]
    fn brackets_and_quotes_inside_strings_end_nothing() {
        let text = r#" { "a\"" : "},\\" , "b":{"c":["]",{}]},"d":-1.5e3 ,"e":null}"#;
        let expected =
            [(r#"a\""#, r#""},\\""#), ("b", r#"{"c":["]",{}]}"#), ("d", "-1.5e3"), ("e", "null")];
        assert_eq!(split(text), expected);
        for end in 0..text.len() {
            assert!(expected.starts_with(&split(&text[..end])), "{}", &text[..end]);
        }
    }

    #[test]
    fn what_is_no_object_has_no_members() {
        for text in ["", "{}", "null", "[1]", r#""a":1"#, "{a:1}", r#"{"a"}"#, r#"{"\"#] {
            assert_eq!(split(text), [], "{text}");
        }
    }
}
