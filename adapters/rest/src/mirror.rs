//! Fills the tables from the store: once, or in a cluster with every change at any gateway.

use std::sync::Arc;

use bytes::Bytes;
use pith_plugin::Space;

use crate::{Api, StartError, subscriptions, table::Copied};

pub async fn start(api: &Arc<Api>) -> Result<(), StartError> {
    let Some(cluster) = api.context.cluster() else {
        for (name, stored) in api.context.state().scan(Space::Rest).await? {
            copy(api, &name, Some(stored))?;
        }
        api.publications.restore(&api.context);
        return subscriptions::restore(api).await;
    };
    let api = Arc::downgrade(api);
    let mirror = move |name: Bytes, stored| {
        if let Some(api) = api.upgrade()
            && let Err(StartError::Unreadable(kind)) = follow(&api, &name, stored)
        {
            tracing::error!(
                kind,
                "a record of the REST API cannot be read, and is ignored"
            );
        }
    };
    Ok(cluster.mirror(Space::Rest, Box::new(mirror)).await?)
}

struct Changed<'a> {
    kind: &'static str,
    key: &'a str,
    is_new: bool,
}

fn follow(api: &Arc<Api>, name: &[u8], stored: Option<Bytes>) -> Result<(), StartError> {
    let Some(Changed { kind, key, is_new }) = copy(api, name, stored)? else {
        return Ok(());
    };
    api.publications.follow(&api.context, kind, key, is_new);
    subscriptions::follow(api, kind, key)
}

fn copy<'a>(
    api: &Api,
    name: &'a [u8],
    stored: Option<Bytes>,
) -> Result<Option<Changed<'a>>, StartError> {
    let own: [&dyn Copied; 2] = [&api.settings, &api.tokens];
    let mut tables = (own.into_iter())
        .chain(api.publications.tables())
        .chain(api.subscriptions.tables())
        .chain(api.outbox.tables());
    let found = tables.find_map(|table| {
        let rest = name.strip_prefix(table.kind().as_bytes())?;
        Some((table, rest.strip_prefix(b"/")?))
    });
    let Some((table, key)) = found else {
        return Ok(None);
    };
    let kind = table.kind();
    let key = str::from_utf8(key).map_err(|_| StartError::Unreadable(kind))?;
    let old = table.copy(key, stored.clone())?;
    let is_new = old.is_none();
    Ok((old != stored).then_some(Changed { kind, key, is_new }))
}
