//! Removes what only takes room in the state's stream: tombstones that every mirror has seen, and
//! the leases of gateways that are gone. Every gateway runs this task, but only the leader acts.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use futures_util::{StreamExt, stream};
use pith_store::Space;
use tokio::time::sleep;

use crate::{failover::Failover, leases::holder, member::Member, reader::Reader, state::Entry};

/// A tombstone stays for at least this long, which is longer than a gateway stays cut off.
const ROUND: Duration = Duration::from_secs(60);
const AT_ONCE: usize = 16;
const MOST_LISTED: usize = 10_000;

pub async fn tidy(member: Arc<Member>, failover: Arc<Failover>) {
    let (mut from, mut gateways) = (1, member.gateways.subscribe());
    gateways.mark_changed();
    loop {
        let until = member.state.stream.sequences().await.end;
        sleep(ROUND).await;
        // Finishing a dead gateway's journal relies on tombstones, or it would restore deleted
        // keys.
        if gateways.borrow().first() != Some(&member.id) || failover.has_dead() {
            continue;
        }
        remove_tombstones(&member, from, until).await;
        from = until;
        if gateways.has_changed().unwrap_or(false) {
            gateways.mark_unchanged();
            remove_stale_leases(&member).await;
        }
    }
}

async fn remove_tombstones(member: &Member, from: u64, until: u64) {
    let stream = &member.state.stream;
    let mut reader = Reader::new(stream, vec![format!("{}>", stream.prefix)], from);
    let mut tombstones = Vec::new();
    while let Some(stored) = reader.before(until).await {
        let entry = Entry::read(&stored);
        if entry.value.is_none() && entry.locked_by.is_none() {
            tombstones.push(stored.sequence);
        }
        if tombstones.len() == MOST_LISTED {
            remove(member, std::mem::take(&mut tombstones)).await;
        }
    }
    remove(member, tombstones).await;
}

async fn remove_stale_leases(member: &Member) {
    let mut by_holder = HashMap::<_, Vec<u64>>::default();
    for (sequence, value) in member
        .state
        .scan(&Space::Claims.key(""))
        .await
        .into_values()
    {
        let holder = holder(Some(value)).unwrap_or_default();
        by_holder.entry(holder).or_default().push(sequence);
    }
    for (holder, sequences) in by_holder {
        if member.is_gone(holder).await {
            remove(member, sequences).await;
        }
    }
}

/// Deletes by sequence, so that a key that has been written again is spared.
async fn remove(member: &Member, sequences: Vec<u64>) {
    let delete = |sequence| member.state.stream.delete(sequence);
    stream::iter(sequences)
        .for_each_concurrent(AT_ONCE, delete)
        .await;
}
