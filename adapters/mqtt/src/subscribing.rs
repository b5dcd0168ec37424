//! Handles SUBSCRIBE and UNSUBSCRIBE. Each waits until the packets before it are answered, to keep
//! their order, and is itself answered only once it is stored.

use pith_filter::topic::{self, TopicError};
use pith_plugin::{
    Reason, Refusal, RetainHandling, Subscribe, Turn, off_thread_if,
    properties::{self as id, Properties},
    user_properties,
};

use crate::{
    codec::{SubscribeOptions, Violation, code, kind},
    end::{End, Fault},
    inbound::Inbound,
};

/// Checking more topic filters than this takes too long for a thread that serves connections.
const MANY_FILTERS: usize = 10_000;
/// Each subscription is stored with its expression, so a large SUBSCRIBE is stored in parts.
const SAVED_AT_ONCE_BYTES: usize = 2 << 20;

impl Inbound {
    pub async fn subscribe(
        &mut self,
        packet_id: u16,
        properties: Properties<'_>,
        filters: &[(&str, SubscribeOptions)],
        output: &mut Vec<u8>,
    ) -> Result<(), End> {
        let texts = filters.iter().map(|&(filter, _)| filter);
        off_thread_if(filters.len() > MANY_FILTERS, || self.check_filters(texts))?;
        self.settle(output).await?;
        let caught_up = self.context.log().catch_up().await;
        caught_up.map_err(|error| Refusal::new(Reason::Store, error))?;
        let expressions = user_properties(properties.0)
            .filter_map(|(name, value)| (name == "where").then_some(value));
        let expression = match expressions.collect::<Vec<_>>()[..] {
            [] => None,
            [one] => Some(one.to_owned()),
            ref all => Some(format!("({})", all.join(") and ("))),
        };
        let (mut codes, mut why) = (Vec::new(), None);
        let (mut turn, mut unsaved_bytes) = (Turn::begin(), 0);
        for &(filter, options) in filters {
            let request = Subscribe {
                filter,
                expression: expression.as_deref(),
                qos: options.qos,
                // A bridge is never sent back what it brought, and carries the retain flag on.
                no_local: options.no_local || self.identity.is_bridge,
                retain_as_published: options.retain_as_published || self.identity.is_bridge,
                retain_handling: match options.retain_handling {
                    0 => RetainHandling::Always,
                    1 => RetainHandling::IfNew,
                    _ => RetainHandling::Never,
                },
                identifier: properties.number(id::SUBSCRIPTION_ID),
                ..Subscribe::default()
            };
            let outcome = if request.is_pull() {
                self.session.pull(&request).await
            } else {
                self.session.subscribe(&request)
            };
            if outcome.is_ok() {
                unsaved_bytes += filter.len() + request.expression.map_or(0, str::len);
            }
            if unsaved_bytes > SAVED_AT_ONCE_BYTES {
                unsaved_bytes = 0;
                self.save().await?;
            }
            codes.push(match outcome {
                Ok(()) => options.qos,
                Err(refusal) => why.insert(refusal).reason.code(),
            });
            turn.pass_if_over().await;
        }
        let why = why.map(|refusal| refusal.detail);
        (self.confirm(kind::SUBACK, packet_id, &codes, why, output)).await
    }

    pub async fn unsubscribe(
        &mut self,
        id: u16,
        filters: &[&str],
        output: &mut Vec<u8>,
    ) -> Result<(), End> {
        let texts = filters.iter().copied();
        off_thread_if(filters.len() > MANY_FILTERS, || self.check_filters(texts))?;
        self.settle(output).await?;
        let (mut codes, mut turn) = (Vec::with_capacity(filters.len()), Turn::begin());
        for filter in filters {
            codes.push(match self.session.unsubscribe(filter) {
                true => code::SUCCESS,
                false => code::NO_SUBSCRIPTION,
            });
            turn.pass_if_over().await;
        }
        self.confirm(kind::UNSUBACK, id, &codes, None, output).await
    }

    /// A filter that MQTT itself forbids ends the connection. One that only Pith cannot take,
    /// for its length or its content filter, is left to fail alone.
    fn check_filters<'a>(&self, filters: impl Iterator<Item = &'a str>) -> Result<(), Fault> {
        const SHARE_FORM: &str = "write $share/GROUP/FILTER, with no wildcard in GROUP";
        let fault = |why: &str| Fault::new(code::PROTOCOL_ERROR, Reason::Filter, why);
        for mut filter in filters {
            if self.is_v5()
                && let Some(shared) = filter.strip_prefix("$share/")
            {
                filter = match shared.split_once('/') {
                    Some((group, rest)) if !group.is_empty() && !group.contains(['+', '#']) => rest,
                    _ => return Err(fault(SHARE_FORM)),
                };
            }
            match topic::check_filter(filter) {
                Ok(()) | Err(TopicError::TooLong | TopicError::TooDeep) => {}
                Err(_) if topic::is_reserved(filter) => {}
                Err(error) => return Err(fault(&error.to_string())),
            }
        }
        Ok(())
    }

    async fn save(&mut self) -> Result<(), Refusal> {
        (self.session.save().await).map_err(|error| Refusal::new(Reason::Store, error))
    }

    async fn confirm(
        &mut self,
        kind: u8,
        id: u16,
        codes: &[u8],
        why: Option<String>,
        output: &mut Vec<u8>,
    ) -> Result<(), End> {
        self.save().await?;
        // Reading many small packets would otherwise take one long turn.
        tokio::task::yield_now().await;
        let fits = self.encoder.codes(output, kind, id, codes, why.as_deref());
        let detail = "the answer is larger than the client takes";
        Ok(Violation::new(code::TOO_LARGE, detail).unless(fits)?)
    }
}
