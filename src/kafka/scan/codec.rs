//! Decompresses the records of a batch. No I/O.

use std::io::{self, Read};

use bytes::Buf;

/// A batch that unpacks to more is refused. MySQL has no larger row.
const MOST_BYTES: usize = 1 << 30;
/// A buffer that grew past this for one large batch is not kept.
const KEPT_BYTES: usize = 8 << 20;
/// Java's clients put this before snappy blocks, then two versions, and a length before each.
const XERIAL: &[u8] = b"\x82SNAPPY\0";
const XERIAL_VERSIONS: usize = 8;
/// Three bytes of snappy give at most 64.
const SNAPPY_RATIO: usize = 22;

pub(in crate::kafka) struct Decompressor {
    most_bytes: usize,
    plain: Vec<u8>,
    zstd: Option<zstd::zstd_safe::DCtx<'static>>,
}

impl Default for Decompressor {
    fn default() -> Self {
        Self { most_bytes: MOST_BYTES, plain: Vec::new(), zstd: None }
    }
}

impl Decompressor {
    /// `codec` is Kafka's number for the compression.
    pub(in crate::kafka) fn unpack<'a>(
        &'a mut self,
        codec: u16,
        packed: &'a [u8],
    ) -> io::Result<&'a [u8]> {
        let Self { most_bytes, plain, zstd } = self;
        plain.clear();
        plain.shrink_to(KEPT_BYTES);
        let limit = *most_bytes as u64 + 1;
        match codec {
            0 => return Ok(packed),
            1 => _ = flate2::bufread::MultiGzDecoder::new(packed).take(limit).read_to_end(plain)?,
            2 => snappy(packed, plain, *most_bytes)?,
            3 => _ = lz4_flex::frame::FrameDecoder::new(packed).take(limit).read_to_end(plain)?,
            4 => {
                // A context that has failed is in the middle of a frame, and is not used again.
                let mut context = zstd.take().unwrap_or_default();
                zstd::Decoder::with_context(packed, &mut context).take(limit).read_to_end(plain)?;
                *zstd = Some(context).filter(|_| plain.len() <= *most_bytes);
            }
            _ => return Err(io::Error::other(format!("compression {codec} is unknown"))),
        }
        if plain.len() > *most_bytes {
            return Err(too_long(*most_bytes));
        }
        Ok(plain)
    }
}

fn snappy(packed: &[u8], plain: &mut Vec<u8>, most_bytes: usize) -> io::Result<()> {
    let mut add = |block: &[u8]| {
        let (start, length) = (plain.len(), snap::raw::decompress_len(block)?);
        if length / SNAPPY_RATIO > block.len() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        } else if length > most_bytes - start {
            return Err(too_long(most_bytes));
        }
        plain.resize(start + length, 0);
        snap::raw::Decoder::new().decompress(block, &mut plain[start..])?;
        Ok(())
    };
    let Some(framed) = packed.strip_prefix(XERIAL) else { return add(packed) };
    let mut rest = framed.get(XERIAL_VERSIONS..).ok_or(io::ErrorKind::UnexpectedEof)?;
    while !rest.is_empty() {
        let length = rest.try_get_u32()? as usize;
        add(rest.split_off(..length).ok_or(io::ErrorKind::UnexpectedEof)?)?;
    }
    Ok(())
}

fn too_long(most_bytes: usize) -> io::Error {
    io::Error::other(format!("it unpacks to more than {most_bytes} bytes"))
}

#[cfg(test)]
pub(super) mod tests {
    use std::io::Write;

    use super::*;

    pub(in crate::kafka::scan) fn pack(codec: u16, plain: &[u8]) -> Vec<u8> {
        match codec {
            0 => plain.to_vec(),
            1 => {
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
                encoder.write_all(plain).unwrap();
                encoder.finish().unwrap()
            }
            2 => snap::raw::Encoder::new().compress_vec(plain).unwrap(),
            3 => {
                let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
                encoder.write_all(plain).unwrap();
                encoder.finish().unwrap()
            }
            _ => zstd::encode_all(plain, 1).unwrap(),
        }
    }

    #[test]
    fn no_codec_unpacks_more_than_the_limit_and_each_works_after_that() {
        let mut decompressor = Decompressor { most_bytes: 1000, ..Default::default() };
        for codec in 1..=4 {
            let error = decompressor.unpack(codec, &pack(codec, &[7; 300_000])).unwrap_err();
            assert_eq!(error.to_string(), "it unpacks to more than 1000 bytes");
            assert!(decompressor.plain.len() <= 1001);
            assert_eq!(decompressor.unpack(codec, &pack(codec, &[7; 1000])).unwrap(), [7; 1000]);
        }
    }

    #[test]
    fn snappy_is_read_in_the_blocks_of_java_clients_too() {
        let mut framed = [XERIAL, &[0, 0, 0, 1, 0, 0, 0, 1]].concat();
        for block in ["one ", "two"].map(|text| pack(2, text.as_bytes())) {
            framed.extend((block.len() as u32).to_be_bytes());
            framed.extend(block);
        }
        assert_eq!(Decompressor::default().unpack(2, &framed).unwrap(), b"one two");
        assert!(Decompressor::default().unpack(2, &framed[..framed.len() - 1]).is_err());
    }
}
