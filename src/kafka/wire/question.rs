//! The requests that are put to brokers, and their versions. No I/O.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::{self, ApiKey};
use kafka_protocol::protocol::Encodable;

use super::RequestError;
use super::answer::BrokerAnswer;

/// A request, with the versions of it that mean what the producer expects.
pub(in crate::kafka) trait Question: Send + Sync + 'static {
    type Response: BrokerAnswer + Send + 'static;
    const KEY: ApiKey;
    const OLDEST: i16;
    const NEWEST: i16;

    /// Gives the `header` and what follows it, in pieces.
    fn write(&self, header: BytesMut, version: i16) -> Result<Vec<Bytes>, String>;

    /// How long the broker leaves the connection unread after this answer, for a quota.
    fn throttle(_answer: &Self::Response) -> Duration {
        Duration::ZERO
    }
}

macro_rules! questions {
    ($($key:ident: $request:ident -> $response:ident, $oldest:literal..=$newest:literal;)*) => {$(
        impl Question for messages::$request {
            type Response = messages::$response;
            const KEY: ApiKey = ApiKey::$key;
            const OLDEST: i16 = $oldest;
            const NEWEST: i16 = $newest;

            fn write(&self, mut bytes: BytesMut, version: i16) -> Result<Vec<Bytes>, String> {
                self.encode(&mut bytes, version).map_err(|error| error.to_string())?;
                Ok(vec![bytes.freeze()])
            }
        }
    )*};
}

// `Produce` stops short of version 12, in which the broker adds partitions to a transaction by itself.
// It then waits 20 ms whenever the coordinator is busy, as with the last commit's markers.
questions! {
    ApiVersions: ApiVersionsRequest -> ApiVersionsResponse, 0..=0;
    SaslHandshake: SaslHandshakeRequest -> SaslHandshakeResponse, 1..=1;
    SaslAuthenticate: SaslAuthenticateRequest -> SaslAuthenticateResponse, 0..=2;
    Metadata: MetadataRequest -> MetadataResponse, 4..=12;
    FindCoordinator: FindCoordinatorRequest -> FindCoordinatorResponse, 1..=3;
    InitProducerId: InitProducerIdRequest -> InitProducerIdResponse, 0..=4;
    AddPartitionsToTxn: AddPartitionsToTxnRequest -> AddPartitionsToTxnResponse, 0..=3;
    EndTxn: EndTxnRequest -> EndTxnResponse, 0..=3;
    Fetch: FetchRequest -> FetchResponse, 4..=11;
    ListOffsets: ListOffsetsRequest -> ListOffsetsResponse, 2..=5;
    IncrementalAlterConfigs: IncrementalAlterConfigsRequest -> IncrementalAlterConfigsResponse, 0..=0;
    CreateTopics: CreateTopicsRequest -> CreateTopicsResponse, 2..=4;
    DescribeProducers: DescribeProducersRequest -> DescribeProducersResponse, 0..=0;
    DescribeTransactions: DescribeTransactionsRequest -> DescribeTransactionsResponse, 0..=0;
}

/// A request in one later version, which means more than the usual ones.
pub(in crate::kafka) struct InVersion<Q, const VERSION: i16>(pub Q);

impl<Q: Question, const VERSION: i16> Question for InVersion<Q, VERSION> {
    type Response = Q::Response;
    const KEY: ApiKey = Q::KEY;
    const OLDEST: i16 = VERSION;
    const NEWEST: i16 = VERSION;

    fn write(&self, header: BytesMut, version: i16) -> Result<Vec<Bytes>, String> {
        self.0.write(header, version)
    }
}

/// A connection, as far as a login needs one.
pub(super) trait Ask {
    fn ask<Q: Question>(&mut self, question: Q) -> Result<Q::Response, RequestError>;
}
