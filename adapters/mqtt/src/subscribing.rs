//! Handles SUBSCRIBE and UNSUBSCRIBE. Each waits until the packets before it are answered, to keep
//! their order, and is itself answered only once it is stored.

use pith_filter::topic::{self, TopicError};
use pith_plugin::{
    Reason, Refusal, RetainHandling, Subscribe,
    properties::{self as id, Properties},
    user_properties,
};

use crate::{
    codec::{SubscribeOptions, Violation, code, kind},
    end::{End, Fault},
    inbound::Inbound,
};

impl Inbound {
    pub async fn subscribe(
        &mut self,
        packet_id: u16,
        properties: Properties<'_>,
        filters: &[(&str, SubscribeOptions)],
        output: &mut Vec<u8>,
    ) -> Result<(), End> {
        self.check_filters(filters.iter().map(|&(filter, _)| filter))?;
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
            codes.push(match outcome {
                Ok(()) => options.qos,
                Err(refusal) => why.insert(refusal).reason.code(),
            });
            tokio::task::coop::consume_budget().await;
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
        self.check_filters(filters.iter().copied())?;
        self.settle(output).await?;
        let unsubscribe = |filter: &&str| match self.session.unsubscribe(filter) {
            true => code::SUCCESS,
            false => code::NO_SUBSCRIPTION,
        };
        let codes: Vec<u8> = filters.iter().map(unsubscribe).collect();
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

    async fn confirm(
        &mut self,
        kind: u8,
        id: u16,
        codes: &[u8],
        why: Option<String>,
        output: &mut Vec<u8>,
    ) -> Result<(), End> {
        (self.session.save().await).map_err(|error| Refusal::new(Reason::Store, error))?;
        let fits = self.encoder.codes(output, kind, id, codes, why.as_deref());
        let detail = "the answer is larger than the client takes";
        Ok(Violation::new(code::TOO_LARGE, detail).unless(fits)?)
    }
}
