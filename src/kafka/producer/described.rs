//! What a producer asks its coordinator before it takes the transactional id: how the last
//! transaction ended, which the fence makes Kafka forget, and which protocol the cluster has.

use std::time::Duration;

use kafka_protocol::messages::{
    ApiKey, ApiVersionsRequest, ApiVersionsResponse, DescribeTransactionsRequest,
    DescribeTransactionsResponse, TransactionalId,
};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::record_batch::ProducerIdAndEpoch;
use crate::kafka::transaction::{EarlierProducer, is_withheld};
use crate::kafka::wire::{InVersion, Link, Pending, RequestError, code};

const TRANSACTIONAL_ID_NOT_FOUND: i16 = 105;

#[derive(Default)]
pub(super) struct Described {
    pub is_done: bool,
    pub earlier_producer: Option<EarlierProducer>,
    /// Whether the cluster has the second transaction protocol (KIP-890).
    pub bumps_epochs: bool,
}

pub(super) struct Describing {
    features: Pending<ApiVersionsResponse>,
    transaction: Pending<DescribeTransactionsResponse>,
}

impl Describing {
    pub(super) fn on(link: &Link, id: &TransactionalId, pause: Duration) -> Self {
        let features = ApiVersionsRequest::default()
            .with_client_software_name(env!("CARGO_PKG_NAME").into())
            .with_client_software_version(env!("CARGO_PKG_VERSION").into());
        let transaction =
            DescribeTransactionsRequest::default().with_transactional_ids(vec![id.clone()]);
        let features = link.ask(InVersion::<_, 3>(features), pause);
        Self { features, transaction: link.ask(transaction, Duration::ZERO) }
    }
}

impl Described {
    /// Gives the coordinator's code, once it has answered.
    pub(super) fn take_answers(
        &mut self,
        asked: &Describing,
    ) -> Option<Result<Code, RequestError>> {
        let outcome = match asked.transaction.outcome()? {
            // Brokers before 3.0 have neither.
            Err(failure) if failure.code == Code::UnsupportedVersion => Ok(Code::NoError),
            Err(failure) => Err(failure),
            // A link answers in order, so this does not wait.
            Ok(answer) => asked.features.wait().map(|features| {
                // A gateway may pass on the cluster's features, and not the request for this one.
                let mut offered = features.api_keys.iter();
                let can_end =
                    offered.any(|it| it.api_key == ApiKey::EndTxn as i16 && it.max_version >= 5);
                let mut features = features.finalized_features.iter();
                self.bumps_epochs = can_end
                    && features.any(|it| {
                        it.name.as_str() == "transaction.version" && it.max_version_level >= 2
                    });
                self.described(&answer)
            }),
        };
        self.is_done = matches!(outcome, Ok(Code::NoError));
        Some(outcome)
    }

    /// A fence that found no open transaction raises the epoch by one. After any other, a copy that
    /// was still running may have begun one since the coordinator was asked.
    pub(super) fn fenced_by(&mut self, producer: ProducerIdAndEpoch) {
        if let Some(it) = &mut self.earlier_producer
            && (it.producer, it.epoch.wrapping_add(1)) != (producer.id, producer.epoch)
        {
            it.has_committed.take_if(|has_committed| *has_committed);
        }
    }

    fn described(&mut self, answer: &DescribeTransactionsResponse) -> Code {
        let Some(told) = answer.transaction_states.first() else { return Code::Unknown };
        match told.error_code {
            0 => {}
            TRANSACTIONAL_ID_NOT_FOUND => return Code::NoError,
            number if is_withheld(code(number)) => return Code::NoError,
            number => return code(number),
        }
        let has_committed = match told.transaction_state.as_str() {
            "PrepareCommit" | "CompleteCommit" => Some(true),
            "Ongoing" | "PrepareAbort" | "CompleteAbort" => Some(false),
            _ => None,
        };
        let (producer, epoch) = (told.producer_id.0, told.producer_epoch);
        self.earlier_producer = Some(EarlierProducer { producer, epoch, has_committed });
        Code::NoError
    }
}
