//! Runs SQL and the stream language.

mod listing;
mod query;
mod streams;

use std::{collections::HashSet, sync::Arc};

use arrow::array::RecordBatch;
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use runnel_language::{
    Diagnostic,
    syntax::{self, Listing, Statement},
};
use runnel_model::{Label, StreamName};

use crate::{
    Node,
    access::Caller,
    catalog::{Catalog, Draft, Stream},
    consume::Activities,
    error::{Error, Result, error, spawned},
};

/// A statement's result: no batch if it has none, and otherwise at least one.
pub(crate) type Output = BoxStream<'static, Result<RecordBatch>>;

/// Statements, with what is needed to resolve their names and to point into their text.
pub(crate) struct Script {
    pub(crate) statements: Vec<Statement>,
    source: String,
    database: String,
}

impl Script {
    pub(crate) fn parse(source: String, database: String) -> Result<Self> {
        let statements = syntax::parse(&source).map_err(|diagnostic| diagnostic.render(&source))?;
        Ok(Self { statements, source, database })
    }

    fn locate<T>(&self, result: Result<T, Diagnostic>) -> Result<T> {
        Ok(result.map_err(|diagnostic| diagnostic.render(&self.source))?)
    }

    /// A name that is missing keeps its reason, and gains its place.
    fn stream<'a>(
        &self,
        catalog: &'a Catalog,
        name: &syntax::StreamRef,
    ) -> Result<&'a Arc<Stream>> {
        catalog.stream(&self.resolve(name)?).map_err(|missing| Error {
            message: Diagnostic::new(name.at, &missing).render(&self.source).0,
            ..missing
        })
    }

    fn resolve(&self, name: &syntax::StreamRef) -> Result<StreamName> {
        self.locate(name.resolve(&self.database))
    }
}

impl Node {
    /// Runs each statement when the one before has been read to its end. Batches come with their statement's place.
    pub(crate) fn execute_all(
        &self,
        caller: Caller,
        script: Script,
    ) -> BoxStream<'static, Result<(u32, RecordBatch)>> {
        let (node, script) = (self.clone(), Arc::new(script));
        let outputs = stream::iter(0..script.statements.len()).then(move |index| {
            let (node, caller, script) = (node.clone(), caller.clone(), script.clone());
            spawned(async move {
                Ok(node
                    .execute(&caller, &script, index)
                    .await?
                    .map_ok(move |batch| (index as u32, batch)))
            })
        });
        outputs.try_flatten().boxed()
    }

    pub(crate) async fn execute(
        &self,
        caller: &Caller,
        script: &Script,
        index: usize,
    ) -> Result<Output> {
        let statement = &script.statements[index];
        if !matches!(statement, Statement::Query(_) | Statement::Show(_)) {
            self.rights(caller, &*self.current_catalog().await?)?.require_system()?;
        }
        match statement {
            Statement::Query(query) => return self.query(caller, script, query).await,
            Statement::Show(listing) => {
                let view = match listing {
                    Listing::Streams | Listing::Details(_) | Listing::Subscriptions { .. } => {
                        self.current_view().await?
                    }
                    // These show no region's figures, so one that is down does not matter.
                    _ => self.recent_view().await?,
                };
                let rights = self.rights(caller, &view.catalog)?;
                return Ok(stream::iter([view.list(script, listing, &rights)]).boxed());
            }
            Statement::Define(_)
                if matches!(script.statements[..index], [.., Statement::Define(_)]) => {}
            Statement::Define(_) => self.define(script, &script.statements[index..]).await?,
            Statement::Delete(name) => {
                self.transact(|draft| draft.delete(&script.resolve(name)?)).await?
            }
            Statement::CreateTopic { name, if_not_exists, parameters } => {
                self.transact(|draft| draft.create_topic(name, parameters.clone(), *if_not_exists))
                    .await?;
                self.start_subscriptions(name).await?;
            }
            Statement::AlterTopic { name, parameters } => {
                self.transact(|draft| draft.alter_topic(name, parameters)).await?;
                self.start_subscriptions(name).await?;
            }
            Statement::DropTopic { name, if_exists } => {
                let activities = self.activities(None).await?;
                self.transact(|draft| drop_topic(draft, name, *if_exists, &activities)).await?;
            }
            Statement::DropSubscription { id, if_exists } => {
                self.transact(|draft| drop_subscription(draft, id, *if_exists)).await?;
            }
        }
        Ok(stream::empty().boxed())
    }

    /// Makes the leading definitions at once, so that a child misses nothing of an unstored parent's backfill.
    async fn define(&self, script: &Script, statements: &[Statement]) -> Result<()> {
        let trees = || {
            statements
                .iter()
                .map_while(|it| if let Statement::Define(tree) = it { Some(tree) } else { None })
        };
        let (before, names) = (
            self.catalog.state(),
            trees().map(|tree| script.resolve(&tree.name)).collect::<Result<HashSet<_>>>()?,
        );
        self.transact(|draft| {
            trees().try_for_each(|tree| draft.define(tree, &script.database, &script.source))
        })
        .await?;
        self.start_definitions(&before, |definition| names.contains(&definition.name)).await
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
    draft.drop_topic(&topic)?;
    draft.check_unsubscribed(&topic, consuming)
}

fn drop_subscription(draft: &mut Draft, id: &str, if_exists: bool) -> Result<()> {
    let found = draft.subscriptions.iter().find(|subscription| subscription.label == id).cloned();
    match found {
        Some(subscription) => draft.drop_subscription(&subscription),
        None if draft.drop_kafka_subscriptions(|subscription| subscription.label == id)
            || if_exists =>
        {
            Ok(())
        }
        None => Err(error!(
            NotFound,
            "there is no subscription {id:?}; SHOW SUBSCRIPTIONS DETAILS lists them"
        )),
    }
}
