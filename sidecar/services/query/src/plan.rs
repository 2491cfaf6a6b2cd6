//! Plans both kinds of query.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::{
    execution::TaskContext,
    physical_plan::{ExecutionPlan, execute_stream},
};
use futures::{StreamExt, TryStreamExt, stream};
use runnel_catalog::{Caller, Stream};
use runnel_error::{Error, Result};
use runnel_language::{
    KeyRange, QueryPlan,
    syntax::{Query, Statement},
};
use runnel_proto::Reason;
use runnel_region::RowShape;
use runnel_sql::{Batches, Parallelism, Planned};
use tokio::time::timeout;

use crate::{
    failure::from_engine,
    memory::QueryMemory,
    run::{Running, out_of_time},
    scan::group_by_dictionaries,
    script::{Output, Script},
    service::Queries,
    tables::GrantedTables,
};

/// A query works on no more cores than this, since each holds a page.
const MAX_CORES: usize = 8;
/// The size of the batches that operators make.
const BATCH_BYTES: u64 = 2 << 20;
const MAX_BATCH_ROWS: usize = 8_192;

/// A `get` needs no memory or disk of its own, and setting those up would take longer than it does.
static ONE_ROW_CONTEXT: LazyLock<Arc<TaskContext>> = LazyLock::new(Arc::default);

/// What a statement takes and gives.
#[derive(Debug, Clone, Default)]
pub struct Description {
    pub parameters: Vec<DataType>,
    /// `None` for a statement that gives no rows.
    pub columns: Option<SchemaRef>,
}

impl Queries {
    /// Describes the script's first statement, without making any change. `declared` has the types of
    /// the parameters, as far as they are known.
    pub async fn describe(
        &self,
        caller: &Caller,
        script: &Script,
        declared: Vec<Option<DataType>>,
    ) -> Result<Description> {
        let columns = match script.statements.first() {
            Some(Statement::Select(_)) => {
                let memory = QueryMemory::on_demand(&self.env).into();
                let (planned, _) = self.plan_select(caller, script, 0, declared, memory).await?;
                let describe = move || {
                    Ok(Description {
                        columns: Some(planned.schema().map_err(from_engine)?),
                        parameters: planned.parameter_types,
                    })
                };
                return self.env.compute(describe).await?;
            }
            Some(Statement::Query(query)) => {
                let (plan, _) =
                    self.check_query(&self.granted_tables(caller).await?, script, query)?;
                Some(runnel_sql::result_schema(&plan))
            }
            Some(Statement::Show(_)) => {
                self.execute(caller, script, 0).await?.try_next().await?.map(|rows| rows.schema())
            }
            _ => None,
        };
        Ok(Description { parameters: Vec::new(), columns })
    }

    /// Checks and plans the query at `index`. Its rows are read only as the output is polled.
    /// It has `spent` part of its time limit already.
    pub(crate) async fn start(
        &self,
        caller: &Caller,
        script: &Script,
        index: usize,
        memory: Arc<QueryMemory>,
        spent: Duration,
    ) -> Result<Output> {
        match &script.statements[index] {
            Statement::Query(query) => self.query(caller, script, query, memory).await,
            _ => self.select(caller, script, index, memory, spent).await,
        }
    }

    async fn query(
        &self,
        caller: &Caller,
        script: &Script,
        query: &Query,
        memory: Arc<QueryMemory>,
    ) -> Result<Output> {
        let tables = self.granted_tables(caller).await?;
        let (query, source) = self.check_query(&tables, script, query)?;
        let is_one_row = matches!(query.keys, KeyRange::One(_));
        let context = match is_one_row {
            true => ONE_ROW_CONTEXT.clone(),
            false => {
                let batch_rows = self.batch_rows(&tables, query.cells_per_row());
                let config = runnel_sql::config(Parallelism { partitions: 1, batch_rows });
                runnel_sql::task_context(config, self.workspace.runtime(memory)?).into()
            }
        };
        let rows = tables.source(&source, None).in_order(&query).await?;
        let plan = runnel_sql::compile(query, rows).map_err(from_engine)?;
        let schema = plan.schema();
        let mut running = Running::new(self, caller, &tables, schema, batches_of(plan, context));
        running.is_light = is_one_row;
        Ok(running.output())
    }

    async fn select(
        &self,
        caller: &Caller,
        script: &Script,
        index: usize,
        memory: Arc<QueryMemory>,
        spent: Duration,
    ) -> Result<Output> {
        let time_limit = script.time_limit();
        let presence = Arc::new(());
        let prepare = async {
            let (planned, tables) =
                self.plan_select(caller, script, index, script.parameter_types(), memory).await?;
            let parallelism = Parallelism {
                partitions: self.env.cores().min(MAX_CORES),
                batch_rows: self.batch_rows(&tables, 0),
            };
            let parameters = script.parameters.clone();
            let owner = Arc::downgrade(&presence);
            let bound = self
                .env
                .in_background(async move {
                    planned.bind(&parameters, parallelism, owner, group_by_dictionaries).await
                })
                .await?;
            Ok::<_, Error>((bound.map_err(from_engine)?, tables))
        };
        let ((plan, output, context), tables) = timeout(time_limit.saturating_sub(spent), prepare)
            .await
            .map_err(|_| out_of_time(time_limit))??;
        let schema = output.schema.clone();
        let batches = batches_of(plan, context.into());
        let mut running = Running::new(
            self,
            caller,
            &tables,
            schema,
            batches.map(move |batch| output.show(&batch?)).boxed(),
        );
        running.time_limit = Some(time_limit);
        running.worked = spent;
        running.presence = presence;
        Ok(running.output())
    }

    fn check_query(
        &self,
        tables: &GrantedTables,
        script: &Script,
        query: &Query,
    ) -> Result<(QueryPlan, Arc<Stream>)> {
        let source =
            tables.find(&script.resolve(&query.source)?).map_err(|refusal| {
                match refusal.reason {
                    Reason::NotFound => script.point_at(&query.source, refusal),
                    _ => refusal,
                }
            })?;
        let plan = QueryPlan::new(
            query,
            &source.layout,
            tables.catalog().cluster().precision,
            self.env.unix_nanos(),
        );
        Ok((script.locate(plan)?, source))
    }

    async fn plan_select(
        &self,
        caller: &Caller,
        script: &Script,
        index: usize,
        declared: Vec<Option<DataType>>,
        memory: Arc<QueryMemory>,
    ) -> Result<(Planned, GrantedTables)> {
        let mut tables = self.granted_tables(caller).await?;
        tables.last_rows = script.last_rows;
        let select = script.select(index)?;
        let session = script.session.clone();
        let user = caller.user.clone();
        let runtime = self.workspace.runtime(memory)?;
        let plan = async move {
            Ok((
                select.plan(&tables, &session, &user, &declared, runtime).map_err(from_engine)?,
                tables,
            ))
        };
        self.env.in_background(plan).await?
    }

    /// As many rows as make [`BATCH_BYTES`] in the widest of the tables that are read.
    fn batch_rows(&self, tables: &GrantedTables, added_cells: usize) -> usize {
        let fitting = |stream: &Arc<Stream>| {
            let row_bytes = stream.partitions().filter_map(|partition| {
                let replica = self
                    .regions
                    .following_replica(tables.catalog().region_of(stream, partition.index))?;
                Some(replica.state().log(partition).mean_row_bytes())
            });
            let by_cells =
                RowShape { schema: &stream.layout.schema, added_cells }.rows_per_page() / 4;
            by_cells.min((BATCH_BYTES / row_bytes.max().unwrap_or(0).max(1)) as usize)
        };
        tables.opened.lock().iter().map(fitting).fold(MAX_BATCH_ROWS, usize::min).max(1)
    }
}

/// The plan starts when its batches are first polled, so that its tasks run where they are polled.
fn batches_of(plan: Arc<dyn ExecutionPlan>, context: Arc<TaskContext>) -> Batches {
    stream::once(async move { execute_stream(plan, context) }).try_flatten().boxed()
}
