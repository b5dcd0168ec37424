//! The members of share groups at all gateways of a cluster, as each gateway mirrors them.
//!
//! The publisher's gateway names one member of each group in the message. So exactly one member
//! gets the message, whichever gateways read it from the log and whenever they do.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use foldhash::HashMap;
use pith_access::Identity;
use pith_filter::{Filter, Index, Matcher, Subject, UNDECIDED};
use pith_plugin::{GatewayId, Key, Space};
use slab::Slab;
use tokio::sync::watch;

use super::route::{Matched, RouteKey, SubscriberKind};
use crate::message::RouteId;

/// One member of a share group, stored under its route id.
#[derive(Clone, prost::Message)]
pub(crate) struct ShareMember {
    #[prost(message, required, tag = "1")]
    pub group: GroupKey,
    #[prost(bytes = "vec", tag = "2")]
    pub identity: Vec<u8>,
    #[prost(fixed64, tag = "3")]
    pub gateway: GatewayId,
    #[prost(bool, tag = "4")]
    pub is_online: bool,
    /// The member's session outlives its connection, and its gateway.
    #[prost(bool, tag = "5")]
    pub is_durable: bool,
}

#[derive(Clone, PartialEq, Eq, Hash, prost::Message)]
pub(crate) struct GroupKey {
    #[prost(string, tag = "1")]
    share: String,
    #[prost(string, tag = "2")]
    topic_filter: String,
    #[prost(string, optional, tag = "3")]
    expression: Option<String>,
    #[prost(string, optional, tag = "4")]
    format: Option<String>,
    #[prost(bool, tag = "5")]
    is_notified: bool,
}

impl From<&RouteKey> for GroupKey {
    fn from(key: &RouteKey) -> Self {
        Self {
            share: key.share.clone().unwrap_or_default(),
            topic_filter: key.topic_filter.clone(),
            expression: key.expression.as_deref().map(str::to_owned),
            format: key.format.map(|format| format.name().to_owned()),
            is_notified: key.kind == SubscriberKind::Notified,
        }
    }
}

impl ShareMember {
    pub fn key(route: RouteId) -> Key {
        Space::Seats.key(route.to_be_bytes().to_vec())
    }
}

#[derive(Default)]
pub(crate) struct ShareMembers {
    groups: Slab<Group>,
    by_key: HashMap<GroupKey, usize>,
    by_route: HashMap<RouteId, usize>,
    index: Index,
}

struct Group {
    key: GroupKey,
    filter: Arc<Filter>,
    members: Vec<(RouteId, ShareMember, Identity)>,
    next: AtomicUsize,
}

impl ShareMembers {
    pub fn set(&mut self, route: RouteId, member: ShareMember) -> Option<()> {
        let (key, identity) = (&member.group, Identity::from_bytes(&member.identity)?);
        if !self.by_key.contains_key(key) {
            let filter = Filter::compile(&key.topic_filter, key.expression.as_deref()).ok()?;
            let filter = Arc::new(filter);
            let slot = self.groups.insert(Group {
                key: key.clone(),
                filter: filter.clone(),
                members: Vec::new(),
                next: AtomicUsize::new(0),
            });
            self.by_key.insert(key.clone(), slot);
            self.index.insert(slot as u32, filter);
        }
        let slot = self.by_key[key];
        self.by_route.insert(route, slot);
        let members = &mut self.groups[slot].members;
        match members.iter_mut().find(|member| member.0 == route) {
            Some(known) => *known = (route, member, identity),
            None => members.push((route, member, identity)),
        }
        Some(())
    }

    pub fn remove(&mut self, route: RouteId) -> Option<()> {
        let slot = self.by_route.remove(&route)?;
        self.groups[slot].members.retain(|member| member.0 != route);
        if self.groups[slot].members.is_empty() {
            self.by_key.remove(&self.groups.remove(slot).key);
            self.index.remove(slot as u32);
        }
        Some(())
    }

    /// Adds a member of each group that matches: the next in turn that may see the message, and
    /// is connected if any is.
    pub fn choose(
        &self,
        gateways: &watch::Receiver<Vec<GatewayId>>,
        may_see: impl Fn(&Identity) -> bool,
        subject: &Subject<'_>,
        is_announcement: bool,
        matched: &mut Matched,
    ) {
        self.index.matches(subject, &mut matched.slots);
        for place in 0..matched.slots.len() {
            let slot = matched.slots[place];
            let group = &self.groups[(slot & !UNDECIDED) as usize];
            if is_announcement && !group.key.is_notified {
                continue;
            }
            let Group { members, next, .. } = group;
            let (first, gateways) = (next.load(Ordering::Relaxed), gateways.borrow());
            let first_that = |is_fit: &dyn Fn(&ShareMember) -> bool| {
                let mut places = (first..first + members.len()).map(|at| at % members.len());
                places.find(|&at| is_fit(&members[at].1) && may_see(&members[at].2))
            };
            let chosen =
                first_that(&|member| member.is_online && gateways.contains(&member.gateway))
                    .or_else(|| first_that(&|member| member.is_durable));
            if let Some(place) = chosen {
                next.store(place + 1, Ordering::Relaxed);
                matched.routes.push(members[place].0);
                if slot & UNDECIDED != 0 {
                    matched.postpone(matched.routes.len() - 1, &group.filter);
                }
            }
        }
    }
}
