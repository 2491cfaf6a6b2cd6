//! Runs each kind of statement.

use std::{collections::HashSet, sync::Arc, time::Duration};

use arrow::array::RecordBatch;
use futures::{
    StreamExt, TryFutureExt, TryStreamExt,
    stream::{self, BoxStream},
};
use runnel_auth::Direction;
use runnel_catalog::{Caller, Draft};
use runnel_consume::Activities;
use runnel_env::{Purpose, Reservation};
use runnel_error::{Result, error, spawned};
use runnel_language::syntax::{Listing, Statement};
use runnel_model::Label;
use tokio::time::timeout;
use uuid::Uuid;

use crate::{
    listing::list,
    memory::QueryMemory,
    run::{QUERY_BYTES, out_of_time},
    script::{Output, Script},
    service::Queries,
};

impl Queries {
    /// Waits for the memory that the script's queries need. Keep it until their output has been sent.
    pub async fn admit(&self, caller: &Caller, script: &Script) -> Result<Reservation> {
        match script
            .statements
            .iter()
            .any(|statement| matches!(statement, Statement::Query(_) | Statement::Select(_)))
        {
            true => {
                // A user that is over its quota waits without the memory, which others need.
                if let Ok(rights) = self.authorizer.recent_rights(caller) {
                    self.authorizer.meter(&rights, Direction::Read).pace(0).await?;
                }
                Ok(self.env.memory().reserve(Purpose::Query, QUERY_BYTES).await?)
            }
            false => Ok(Reservation::default()),
        }
    }

    /// Runs the statements in order, each once the output of the one before has been read to its end.
    /// Each batch comes with the index of its statement.
    pub fn execute_all(
        &self,
        caller: Caller,
        script: Script,
    ) -> BoxStream<'static, Result<(u32, RecordBatch)>> {
        let queries = self.clone();
        let script = Arc::new(script);
        let outputs = stream::iter(0..script.statements.len()).then(move |index| {
            let queries = queries.clone();
            let caller = caller.clone();
            let script = script.clone();
            // On a task of its own, a change runs to its end even if the client leaves.
            spawned(async move {
                let output = queries.execute(&caller, &script, index).await?;
                Ok(output.map_ok(move |batch| (index as u32, batch)))
            })
        });
        outputs.try_flatten().boxed()
    }

    /// Runs the statement at `index`. Anything but a query or a listing needs the SYSTEM privilege.
    #[tracing::instrument(level = "debug", skip_all, fields(user = %caller.user, index = index))]
    pub async fn execute(&self, caller: &Caller, script: &Script, index: usize) -> Result<Output> {
        let statement = &script.statements[index];
        if !script.gives_rows(index) {
            self.authorizer.rights(caller, &*self.catalog.current().await?)?.require_system()?;
        }
        let request_id = script.request_id.unwrap_or_else(|| self.env.new_uuid());
        let id = Uuid::from_u128(request_id.as_u128().wrapping_add(index as u128));
        match statement {
            Statement::Query(_) | Statement::Select(_) => {
                return self.read(caller, script, index).await;
            }
            Statement::Show(listing) => return self.show(caller, script, listing).await,
            // This definition was made together with the one before it.
            Statement::Define(_)
                if matches!(script.statements[..index], [.., Statement::Define(_)]) => {}
            Statement::Define(_) => self.define(id, script, &script.statements[index..]).await?,
            Statement::Delete(name) => {
                self.catalog.transact_once(id, |draft| draft.delete(&script.resolve(name)?)).await?
            }
            Statement::CreateTopic { name, if_not_exists, parameters } => {
                self.catalog
                    .transact_once(id, |draft| {
                        draft.create_topic(name, parameters.clone(), *if_not_exists)
                    })
                    .await?;
                self.partitions.start_subscriptions(name).await?;
            }
            Statement::AlterTopic { name, parameters } => {
                self.catalog.transact_once(id, |draft| draft.alter_topic(name, parameters)).await?;
                self.partitions.start_subscriptions(name).await?;
            }
            Statement::DropTopic { name, if_exists } => {
                let activities = self.consumer_groups.activities(None).await?;
                self.catalog
                    .transact_once(id, |draft| drop_topic(draft, name, *if_exists, &activities))
                    .await?;
            }
            Statement::DropSubscription { id: label, if_exists } => {
                self.catalog
                    .transact_once(id, |draft| drop_subscription(draft, label, *if_exists))
                    .await?;
            }
        }
        Ok(stream::empty().boxed())
    }

    /// Runs a query. Operators cannot wait for memory, so if other queries leave it too little, it
    /// waits for all that it may take, and begins again.
    async fn read(&self, caller: &Caller, script: &Script, index: usize) -> Result<Output> {
        let memory = Arc::new(QueryMemory::on_demand(&self.env));
        let output = self.start(caller, script, index, memory.clone(), Duration::ZERO).await?;
        let queries = self.clone();
        let caller = caller.clone();
        let script = script.only(index);
        let output = async move {
            let began = queries.env.now();
            match output.into_future().await {
                (Some(Err(_)), rest) if memory.was_crowded_out() => {
                    drop((rest, memory));
                    let limit = script.time_limit();
                    let left = limit.saturating_sub(queries.env.elapsed(began));
                    let memory = timeout(left, QueryMemory::in_advance(&queries.env))
                        .await
                        .map_err(|_| out_of_time(limit))??;
                    queries
                        .start(&caller, &script, 0, memory.into(), queries.env.elapsed(began))
                        .await
                }
                (first, rest) => Ok(stream::iter(first).chain(rest).boxed()),
            }
        };
        Ok(output.try_flatten_stream().boxed())
    }

    async fn show(&self, caller: &Caller, script: &Script, listing: &Listing) -> Result<Output> {
        let view = match listing {
            Listing::Streams | Listing::Details(_) | Listing::Subscriptions { .. } => {
                self.reporter.current_view().await?
            }
            // These show only what is in the catalog, so they work while a region is unavailable.
            _ => self.reporter.recent_view().await?,
        };
        let rights = self.authorizer.rights(caller, &view.catalog)?;
        Ok(stream::iter([list(view, script, listing, &rights)]).boxed())
    }

    /// Makes all the definitions at the start of `statements` in one transaction. Otherwise an unstored
    /// parent could run its backfill before its child existed, and the child would miss those rows.
    async fn define(&self, id: Uuid, script: &Script, statements: &[Statement]) -> Result<()> {
        let trees = || {
            statements.iter().map_while(|statement| match statement {
                Statement::Define(tree) => Some(tree),
                _ => None,
            })
        };
        let before = self.catalog.local();
        let names =
            trees().map(|tree| script.resolve(&tree.name)).collect::<Result<HashSet<_>>>()?;
        self.catalog
            .transact_once(id, |draft| {
                trees().try_for_each(|tree| draft.define(tree, &script.database, &script.source))
            })
            .await?;
        self.partitions
            .start_definitions(&before, |definition| names.contains(&definition.name))
            .await
    }
}

fn drop_topic(
    draft: &mut Draft,
    name: &Label,
    if_exists: bool,
    activities: &Activities,
) -> Result<()> {
    let topic = match draft.topic(name) {
        Err(_) if if_exists => return Ok(()),
        found => found?.clone(),
    };
    let consuming = activities.groups_consuming(draft, &topic);
    // If the topic both has an owner and is in use, the error names the owner.
    draft.drop_topic(&topic)?;
    draft.check_unsubscribed(&topic, consuming)
}

fn drop_subscription(draft: &mut Draft, id: &str, if_exists: bool) -> Result<()> {
    let found = draft.subscriptions.iter().find(|subscription| subscription.label == id).cloned();
    if let Some(subscription) = found {
        return draft.drop_subscription(&subscription);
    }
    let has_dropped = draft.drop_kafka_subscriptions(|subscription| subscription.label == id);
    if has_dropped || if_exists {
        return Ok(());
    }
    Err(error!(NotFound, "there is no subscription {id:?}; SHOW SUBSCRIPTIONS DETAILS lists them"))
}
