//! Compresses a block with the quick encoder, where that has lately done about as well as the usual one.

use lz4_flex::block::{CompressTable, compress_into_with_table, get_maximum_output_size};

use super::BLOCK_BYTES;
use super::quick::Quick;

/// A topic's blocks from one trial of both encoders to the next, unless its records change.
const BLOCKS_PER_TRIAL: u8 = 64;
/// By how much the quick encoder may exceed the usual one's size in a trial.
const TOLERANCE_PERCENT: usize = 3;
/// By how much a later block may compress worse than the trial's before that calls for another.
const DRIFT_PERCENT: usize = 10;
/// A block that keeps more of its size says nothing for the quick encoder: neither finds much in it.
const MOST_PERCENT: usize = 90;
/// A shorter block has too few records to tell anything about the next, and costs little either way.
const TELLING_BYTES: usize = 8 << 10;

#[derive(Clone, Copy, Default)]
struct Trial {
    /// Up to what percentage of its size a block is left to the quick encoder. `None` for the usual one.
    quick_up_to: Option<usize>,
    blocks_left: u8,
}

/// By topic.
#[derive(Default)]
pub(super) struct Trials(Vec<Trial>);

pub(super) struct Encoders {
    scratch: Vec<u8>,
    table: CompressTable,
    quick: Quick,
}

impl Encoders {
    pub(super) fn new() -> Self {
        // Left to choose, the crate takes a smaller table for a short block. That one also finds
        // the matches of four bytes, of which ids and hashes are full, at several times the cost.
        Self {
            scratch: vec![0; get_maximum_output_size(BLOCK_BYTES)],
            table: CompressTable::large(),
            quick: Quick::new(),
        }
    }

    /// `None` if the block does not get smaller.
    pub(super) fn compress(
        &mut self,
        block: &[u8],
        Trials(trials): &mut Trials,
        topic: usize,
    ) -> Option<&[u8]> {
        let Self { scratch, table, quick } = self;
        let mut usual =
            |out: &mut [u8]| compress_into_with_table(block, out, table).unwrap_or(block.len());
        if trials.len() <= topic {
            trials.resize(topic + 1, Trial::default());
        }
        let trial = &mut trials[topic];
        let percent = |length: usize| length * 100 / block.len();
        let length = if block.len() < TELLING_BYTES {
            usual(scratch)
        } else if trial.blocks_left > 0 && trial.quick_up_to.is_none() {
            trial.blocks_left -= 1;
            usual(scratch)
        } else {
            let tried = quick.compress(block, scratch);
            if trial.blocks_left > 0 && Some(percent(tried)) <= trial.quick_up_to {
                trial.blocks_left -= 1;
                tried
            } else {
                let length = usual(scratch);
                let is_as_good = tried * 100 <= length * (100 + TOLERANCE_PERCENT);
                let quick_up_to = (is_as_good && percent(tried) <= MOST_PERCENT)
                    .then(|| percent(tried + tried * DRIFT_PERCENT / 100));
                *trial = Trial { quick_up_to, blocks_left: BLOCKS_PER_TRIAL - 1 };
                length
            }
        };
        (length < block.len()).then(|| &scratch[..length])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn block_of(mut text: impl FnMut() -> String) -> Vec<u8> {
        let records = (0..).map(|id| {
            let text = text();
            format!(r#"{{"before":null,"after":{{"id":{id},"body":"{text}"}},"op":"c"}}"#)
        });
        records.flat_map(String::into_bytes).take(BLOCK_BYTES).collect()
    }

    fn hashes(random: &mut fastrand::Rng) -> Vec<u8> {
        block_of(|| String::from_iter((0..200).map(|_| random.digit(16))))
    }

    fn prose(random: &mut fastrand::Rng) -> Vec<u8> {
        let words = ["the order ", "was shipped ", "to a customer ", "on Monday ", "and paid for "];
        block_of(|| String::from_iter((0..20).map(|_| words[random.usize(..words.len())])))
    }

    /// The block's length, and whether the quick encoder has the topic's next one.
    fn packed(
        (encoders, trials): &mut (Encoders, Trials),
        block: &[u8],
        topic: usize,
    ) -> (usize, bool) {
        let packed = encoders.compress(block, trials, topic).unwrap_or(block).to_vec();
        assert!(packed == block || lz4_flex::decompress(&packed, BLOCK_BYTES).unwrap() == block);
        (packed.len(), trials.0[topic].quick_up_to.is_some())
    }

    #[test]
    fn each_topic_gets_the_encoder_that_suits_it_and_another_at_its_next_trial() {
        let (encoders, random) =
            (&mut (Encoders::new(), Trials::default()), &mut fastrand::Rng::with_seed(1));
        let (hashes, prose) = (hashes(random), prose(random));
        let (usual, _) = packed(encoders, &prose, 0);
        assert!(packed(encoders, &hashes, 3).1);
        assert_eq!(packed(encoders, &prose, 0), (usual, false));
        for _ in 1..BLOCKS_PER_TRIAL {
            assert!(packed(encoders, &prose, 3).0 > usual);
        }
        assert_eq!([(); 2].map(|()| packed(encoders, &prose, 3)), [(usual, false); 2]);
    }

    #[test]
    fn a_block_that_the_quick_encoder_cannot_shrink_never_waits_for_the_next_trial() {
        let random = &mut fastrand::Rng::with_seed(1);
        let noise = Vec::from_iter(std::iter::repeat_with(|| random.u8(..)).take(BLOCK_BYTES));
        for earlier in [hashes(random), noise] {
            let encoders = &mut (Encoders::new(), Trials::default());
            packed(encoders, &earlier, 0);
            assert!(matches!(packed(encoders, &[b' '; BLOCK_BYTES], 0), (..1000, false)));
        }
    }
}
