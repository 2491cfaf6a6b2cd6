//! Plans a `SELECT`.

use std::sync::{Arc, Weak};

use arrow::{
    array::ArrayRef,
    datatypes::{DataType, Field, SchemaRef},
};
use datafusion::{
    common::{Result, ScalarValue, config::ConfigNonZeroUsize, plan_err},
    execution::{
        SessionState, SessionStateBuilder, SessionStateDefaults, TaskContext,
        runtime_env::RuntimeEnv,
    },
    logical_expr::LogicalPlan,
    physical_plan::ExecutionPlan,
    prelude::SessionConfig,
    sql::planner::PlannerContext,
};
use itertools::Itertools;

use crate::{
    context::{AGGREGATE_FUNCTIONS, Context, SCALAR_FUNCTIONS},
    growth, macros,
    names::{self, ShownNames},
    output::Output,
    parse::Select,
    postgres,
    semantics::Semantics,
    session::Session,
    stopping,
    tables::{TableOptions, Tables},
};

/// What each sort sets aside for merging what it has spilled. DataFusion's default is ten times this.
const SORT_MERGE_BYTES: usize = 1 << 20;

/// How a query divides its work.
#[derive(Debug, Clone, Copy)]
pub struct Parallelism {
    /// The streams of rows that are worked on at once.
    pub partitions: usize,
    /// The rows in each batch that an operator makes.
    pub batch_rows: usize,
}

/// DataFusion's settings for any query.
pub fn config(Parallelism { partitions, batch_rows }: Parallelism) -> SessionConfig {
    let config =
        SessionConfig::new().with_target_partitions(partitions).with_batch_size(batch_rows.max(1));
    config
        .with_sort_spill_reservation_bytes(SORT_MERGE_BYTES)
        .with_create_default_catalog_and_schema(false)
}

/// What a plan runs in. Its functions are resolved already, so this has none.
pub fn task_context(config: SessionConfig, runtime: Arc<RuntimeEnv>) -> TaskContext {
    TaskContext::new(
        None,
        String::new(),
        config,
        [].into(),
        [].into(),
        [].into(),
        [].into(),
        runtime,
    )
}

/// A statement whose names are resolved, and whose parameters have types.
pub struct Planned {
    plan: LogicalPlan,
    state: SessionState,
    names: ShownNames,
    pub parameter_types: Vec<DataType>,
}

impl Select {
    /// `declared` has the types of the first parameters, as far as the client gives them. Any other
    /// takes the type that its place calls for, or else is text.
    pub fn plan(
        &self,
        tables: &dyn Tables,
        session: &Session,
        user: &str,
        declared: &[Option<DataType>],
        runtime: Arc<RuntimeEnv>,
    ) -> Result<Planned> {
        let mut statement = self.statement.clone();
        let names = names::rewrite(&mut statement);
        postgres::rewrite(&mut statement, tables, session, user)?;
        macros::rewrite(&mut statement);
        names::resolve_time(&mut statement);

        let state = new_state(session, runtime)?;
        let options =
            TableOptions { time_zone: session.time_zone(), has_offsets: self.names_offset };
        let context = Context { state: &state, tables, session, options };
        let plan_with = |types: &[Option<DataType>]| {
            let fields = types.iter().map(|kind| Some(Field::new("", kind.clone()?, true).into()));
            let mut parameters =
                PlannerContext::new().with_prepare_param_data_types(fields.collect());
            context.planner().sql_statement_to_plan_with_context(statement.clone(), &mut parameters)
        };
        let mut types = declared.to_vec();
        types.resize(self.parameter_count.max(declared.len()), None);
        let inferred = match types.contains(&None) {
            // Some functions cannot be planned until their arguments have types.
            true => {
                plan_with(&types).and_then(|plan| plan.get_parameter_types()).unwrap_or_default()
            }
            false => Default::default(),
        };
        let type_of = |(declared, number): (Option<DataType>, usize)| {
            let inferred =
                || inferred.get(&format!("${number}"))?.clone().filter(|kind| !kind.is_null());
            declared.or_else(inferred).unwrap_or(DataType::Utf8)
        };
        let parameter_types = types.into_iter().zip(1..).map(type_of).collect_vec();
        let plan = plan_with(&parameter_types.iter().cloned().map(Some).collect_vec())?;
        growth::check_terms(&plan)?;
        Ok(Planned { plan, state, names, parameter_types })
    }
}

impl Planned {
    /// The result's columns.
    pub fn schema(&self) -> Result<SchemaRef> {
        let analyzed = self.state.analyzer().execute_and_check(
            self.plan.clone(),
            self.state.config_options(),
            |_, _| (),
        )?;
        Ok(Output::new(analyzed.schema().as_arrow(), &self.names).schema)
    }

    /// Optimizes the plan for the `parameters`, each of which is an array of one value. A join or a
    /// window fails once `owner` is gone. `adapt` may fit the optimized plan to its tables.
    pub async fn bind(
        mut self,
        parameters: &[ArrayRef],
        parallelism: Parallelism,
        owner: Weak<()>,
        adapt: fn(LogicalPlan) -> Result<LogicalPlan>,
    ) -> Result<(Arc<dyn ExecutionPlan>, Output, TaskContext)> {
        if parameters.len() != self.parameter_types.len() {
            return plan_err!(
                "the statement has {} parameters, and was given {}",
                self.parameter_types.len(),
                parameters.len()
            );
        }
        let execution = &mut self.state.config_mut().options_mut().execution;
        execution.target_partitions = parallelism.partitions;
        execution.batch_size = ConfigNonZeroUsize::try_new(parallelism.batch_rows)?;
        let values: Vec<_> =
            parameters.iter().map(|value| ScalarValue::try_from_array(value, 0)).try_collect()?;
        let plan =
            if values.is_empty() { self.plan } else { self.plan.with_param_values(values)? };
        let plan = stopping::add_checks(adapt(self.state.optimize(&plan)?)?, &owner)?;
        let plan = self.state.query_planner().create_physical_plan(&plan, &self.state).await?;
        let plan = stopping::yield_after_joins(plan)?;
        let output = Output::new(&plan.schema(), &self.names);
        Ok((
            plan,
            output,
            task_context(self.state.config().clone(), self.state.runtime_env().clone()),
        ))
    }
}

fn new_state(session: &Session, runtime: Arc<RuntimeEnv>) -> Result<SessionState> {
    let mut config = config(Parallelism { partitions: 1, batch_rows: 1 });
    config.options_mut().execution.time_zone = Some(session.time_zone().parse()?);
    let mut state = SessionStateBuilder::new()
        .with_session_id(String::new())
        .with_config(config)
        .with_runtime_env(runtime)
        .with_scalar_functions(SCALAR_FUNCTIONS.clone())
        .with_aggregate_functions(AGGREGATE_FUNCTIONS.clone())
        .with_window_functions(SessionStateDefaults::default_window_functions())
        .with_table_function_list(SessionStateDefaults::default_table_functions())
        .with_expr_planners(SessionStateDefaults::default_expr_planners())
        .with_analyzer_rule(Arc::new(Semantics))
        .build();
    state.mark_start_execution();
    Ok(state)
}
