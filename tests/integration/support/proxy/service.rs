//! Has the proxy in front of a broker behave as a managed service is documented to.

use std::time::Duration;

use bytes::{Buf, BufMut};

use super::Proxy;

const PRODUCE: u16 = 0;
const API_VERSIONS: u16 = 18;
const DESCRIBE_PRODUCERS: u16 = 61;
const DESCRIBE_TRANSACTIONS: u16 = 65;
/// The last version of `Produce` whose answer is as short as the one that is written here.
const PRODUCE_VERSION: u8 = 7;
const CLUSTER_AUTHORIZATION_FAILED: u8 = 31;
const UNSUPPORTED_FOR_MESSAGE_FORMAT: i16 = 43;
const POLICY_VIOLATION: i16 = 44;
/// Where the body of an answer begins, in the versions whose header has no tags.
const BODY: usize = 8;
/// In the answer to `DescribeProducers`.
const PRODUCER_BYTES: usize = 37;

#[derive(Clone, Default)]
pub(crate) struct Service {
    /// The requests that it does not list, by their keys.
    pub(crate) lacks: Vec<u16>,
    /// It lists `DescribeProducers` and `DescribeTransactions`, and then denies them.
    pub(crate) denies_descriptions: bool,
    /// By Kafka's numbers.
    pub(crate) refused_codecs: Vec<u8>,
    /// It hangs up after it has read a longer one.
    pub(crate) largest_request: Option<usize>,
    pub(crate) has_hung_up: bool,
    /// So many more `Produce` requests are refused as too much.
    pub(crate) throttles: usize,
    /// It hangs up on a connection that is quiet for this long.
    pub(crate) idle_limit: Option<Duration>,
    /// How many connections that has ended which had carried records.
    pub(crate) idle_producers: usize,
}

impl Proxy {
    pub(crate) fn imitate(&self, service: Service) {
        self.shared.lock().service = Some(service);
    }

    pub(crate) fn service(&self) -> Service {
        self.shared.lock().service.clone().unwrap()
    }
}

impl Service {
    /// Gives the answer to a request that is not to reach the broker.
    pub(super) fn refusal(&mut self, mut request: &[u8]) -> Option<Vec<u8>> {
        let (_length, api, _version) = (request.get_u32(), request.get_u16(), request.get_u16());
        if api != PRODUCE {
            return None;
        }
        let mut answer = vec![0; 4];
        answer.put_u32(request.get_u32());
        let _client_and_transaction = (text(&mut request), text(&mut request));
        let _acks_and_timeout = (request.get_u16(), request.get_u32());
        let (mut codes_at, mut is_miscoded) = (Vec::new(), false);
        for _ in 0..copy_count(&mut request, &mut answer) {
            let topic = text(&mut request);
            answer.put_u16(topic.len() as u16);
            answer.put_slice(topic);
            for _ in 0..copy_count(&mut request, &mut answer) {
                answer.put_u32(request.get_u32());
                let length = request.get_u32() as usize;
                let codec = request.split_off(..length).unwrap()[22] & 7;
                is_miscoded |= self.refused_codecs.contains(&codec);
                codes_at.push(answer.len());
                answer.put_bytes(0xff, 2 + 3 * 8);
            }
        }
        answer.put_u32(0);
        let code = match is_miscoded {
            true => UNSUPPORTED_FOR_MESSAGE_FORMAT,
            false => {
                self.throttles = self.throttles.checked_sub(1)?;
                POLICY_VIOLATION
            }
        };
        codes_at.into_iter().for_each(|at| answer[at..at + 2].copy_from_slice(&code.to_be_bytes()));
        let length = answer.len() as u32 - 4;
        answer[..4].copy_from_slice(&length.to_be_bytes());
        Some(answer)
    }

    pub(super) fn edit(&self, api: u16, version: u16, answer: &mut [u8]) {
        match api {
            API_VERSIONS if answer[BODY..BODY + 2] == [0, 0] => {
                let (first, count, width) = match version {
                    ..3 => (BODY + 6, answer[BODY + 5], 6),
                    _ => (BODY + 3, answer[BODY + 2] - 1, 7),
                };
                for entry in answer[first..].chunks_mut(width).take(count.into()) {
                    match u16::from(entry[1]) {
                        PRODUCE => entry[5] = PRODUCE_VERSION,
                        key if self.lacks.contains(&key) => entry[0] = 0x70,
                        _ => {}
                    }
                }
            }
            DESCRIBE_TRANSACTIONS if self.denies_descriptions => {
                answer[BODY + 7] = CLUSTER_AUTHORIZATION_FAILED;
            }
            DESCRIBE_PRODUCERS if self.denies_descriptions => {
                let mut at = BODY + 5;
                for _ in 0..length(answer, &mut at) {
                    at += length(answer, &mut at);
                    for _ in 0..length(answer, &mut at) {
                        answer[at + 5] = CLUSTER_AUTHORIZATION_FAILED;
                        at += 6;
                        at += length(answer, &mut at);
                        at += PRODUCER_BYTES * length(answer, &mut at) + 1;
                    }
                    at += 1;
                }
            }
            _ => {}
        }
    }
}

fn text<'a>(request: &mut &'a [u8]) -> &'a [u8] {
    let length = request.get_i16().max(0) as usize;
    request.split_off(..length).unwrap()
}

fn copy_count(request: &mut &[u8], answer: &mut Vec<u8>) -> u32 {
    let count = request.get_u32();
    answer.put_u32(count);
    count
}

/// Of a list or a text in a flexible version. It moves `at` past it.
fn length(answer: &[u8], at: &mut usize) -> usize {
    let bytes = &answer[*at..];
    let bytes = &bytes[..=bytes.iter().position(|&byte| byte < 0x80).unwrap()];
    *at += bytes.len();
    bytes.iter().rev().fold(0, |sum, &byte| sum << 7 | usize::from(byte & 0x7f)).saturating_sub(1)
}
