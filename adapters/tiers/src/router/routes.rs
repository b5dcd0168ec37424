//! The ways to other gateways, as a path vector.
//!
//! An offer names every gateway on its way, and none is made to a gateway that is on it, so a
//! withdrawn way cannot live on in a loop. A parent is told only of ways that lead down: a way
//! climbs and then descends, and a child never carries traffic between its parents.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use pith_plugin::Name;

use crate::frame::{Frame, Interests, MAX_GATEWAYS, MAX_WAY, Offer, Way};

/// What a linked gateway is to this one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Parent,
    Child,
}

struct Peer {
    role: Role,
    told: BTreeMap<Name, Offer>,
    /// The gateways of which it may need to be told again. Changes pile up here, not on the link.
    stale: BTreeSet<Name>,
}

pub struct Routes {
    own: Name,
    interests: Arc<Interests>,
    peers: BTreeMap<Name, Peer>,
    /// For each gateway, what each peer offers.
    offers: BTreeMap<Name, BTreeMap<Name, Offer>>,
}

impl Routes {
    pub fn new(own: Name, interests: Interests) -> Self {
        Self {
            own,
            interests: interests.into(),
            peers: BTreeMap::new(),
            offers: BTreeMap::new(),
        }
    }

    pub fn role(&self, peer: &Name) -> Option<Role> {
        self.peers.get(peer).map(|peer| peer.role)
    }

    /// Sets this gateway's filters, and returns whether they have changed.
    pub fn set_filters(&mut self, filters: BTreeSet<String>) -> bool {
        let has_changed = filters != self.interests.filters;
        if has_changed {
            self.interests = Interests {
                store: self.interests.store,
                version: self.interests.version + 1,
                filters,
            }
            .into();
            self.note_change(&self.own.clone());
        }
        has_changed
    }

    pub fn join(&mut self, peer: Name, role: Role) {
        let stale = self.offers.keys().chain([&self.own]).cloned().collect();
        let told = BTreeMap::new();
        self.peers.insert(peer, Peer { role, told, stale });
    }

    /// Forgets a peer, and returns the gateways to which it had offered ways.
    pub fn leave(&mut self, peer: &Name) -> Vec<Name> {
        self.peers.remove(peer);
        let offered = self.offers.iter().filter(|(_, it)| it.contains_key(peer));
        let offered: Vec<_> = offered.map(|(gateway, _)| gateway.clone()).collect();
        offered.iter().for_each(|it| self.withdraw(peer, it));
        offered
    }

    /// Notes a peer's offer, and returns the gateway to which it leads.
    pub fn accept(&mut self, peer: &Name, offer: Offer) -> Result<Name, &'static str> {
        let gateway = offer.way[offer.way.len() - 1].clone();
        if offer.way[0] != *peer || offer.way.contains(&self.own) || offer.way.len() >= MAX_WAY {
            return Err("it offered a way that cannot be taken");
        }
        if self.offers.len() >= MAX_GATEWAYS && !self.offers.contains_key(&gateway) {
            return Err("the tiers hold more than 4096 gateways; split them with a bridge");
        }
        let offers = self.offers.entry(gateway.clone()).or_default();
        offers.insert(peer.clone(), offer);
        self.note_change(&gateway);
        Ok(gateway)
    }

    pub fn withdraw(&mut self, peer: &Name, gateway: &Name) {
        let Some(offers) = self.offers.get_mut(gateway) else {
            return;
        };
        offers.remove(peer);
        if offers.is_empty() {
            self.offers.remove(gateway);
        }
        self.note_change(gateway);
    }

    fn note_change(&mut self, gateway: &Name) {
        for peer in self.peers.values_mut() {
            peer.stale.insert(gateway.clone());
        }
    }

    /// The shortest way, starting here.
    pub fn way(&self, gateway: &Name) -> Option<Way> {
        self.shortest(gateway, |_| true).map(|offer| offer.way)
    }

    /// A gateway's newest filters that any peer has offered.
    pub fn interests(&self, gateway: &Name) -> Option<&Arc<Interests>> {
        let all = self
            .offers
            .get(gateway)?
            .values()
            .map(|offer| &offer.interests);
        all.max_by_key(|interests| interests.version)
    }

    fn shortest(&self, gateway: &Name, is_allowed: impl Fn(&Way) -> bool) -> Option<Offer> {
        let offers = self.offers.get(gateway)?.values();
        let allowed = offers.filter(|offer| is_allowed(&offer.way));
        let Offer { way, interests } = allowed.min_by_key(|offer| offer.way.len())?;
        Some(Offer {
            way: [&self.own].into_iter().chain(&**way).cloned().collect(),
            interests: interests.clone(),
        })
    }

    fn offer_for(&self, peer: &Name, gateway: &Name) -> Option<Offer> {
        if *gateway == self.own {
            return Some(Offer {
                way: [self.own.clone()].into(),
                interests: self.interests.clone(),
            });
        }
        let is_child = |name: &Name| self.role(name) == Some(Role::Child);
        self.shortest(gateway, |way| {
            (is_child(peer) || is_child(&way[0])) && !way.contains(peer) && way.len() + 1 < MAX_WAY
        })
    }

    /// The next thing that the peer does not know yet.
    pub fn tell(&mut self, peer: &Name) -> Option<Frame> {
        loop {
            let gateway = self.peers.get_mut(peer)?.stale.pop_first()?;
            let offer = self.offer_for(peer, &gateway);
            let told = &mut self.peers.get_mut(peer)?.told;
            match offer {
                Some(offer)
                    if told.insert(gateway.clone(), offer.clone()).as_ref() != Some(&offer) =>
                {
                    return Some(Frame::Offer(offer));
                }
                None if told.remove(&gateway).is_some() => return Some(Frame::Withdraw(gateway)),
                _ => {}
            }
        }
    }
}
