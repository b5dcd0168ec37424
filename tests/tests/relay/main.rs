//! Bridges and tiers, between real gateways and a real Mosquitto.

mod bridge;
mod bridge_faults;
mod support;
mod tier_outcomes;
mod tiers;
mod tiers_access;
