//! Tells DataFusion's planner which tables, functions and types there are.

use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, Field, FieldRef, SchemaRef};
use datafusion::{
    catalog::{TableFunctionArgs, TableProvider, cte_worktable::CteWorkTable},
    common::{
        DFSchema, Result, TableReference, config::ConfigOptions, plan_datafusion_err, plan_err,
    },
    datasource::{ViewTable, provider_as_source},
    execution::{SessionState, SessionStateDefaults},
    logical_expr::{
        AggregateUDF, Expr, HigherOrderUDF, ScalarUDF, TableSource, WindowUDF,
        planner::{ContextProvider, ExprPlanner, TypePlanner},
        simplify::SimplifyContext,
    },
    optimizer::simplify_expressions::ExprSimplifier,
    sql::planner::{ParserOptions, SqlToRel},
};
use runnel_model::StreamName;
use sqlparser::ast;

use crate::{
    aggregates,
    functions::{self, failed},
    semantics,
    session::Session,
    tables::{TableOptions, Tables},
    views,
};

/// These tell of files, or of DataFusion itself.
const LEFT_OUT: [&str; 3] = ["file_row_index", "input_file_name", "version"];

pub(crate) static SCALAR_FUNCTIONS: LazyLock<Vec<Arc<ScalarUDF>>> = LazyLock::new(|| {
    let library = SessionStateDefaults::default_scalar_functions().into_iter();
    library
        .filter(|function| !LEFT_OUT.contains(&function.name()))
        .chain(functions::all())
        .collect()
});

pub(crate) static AGGREGATE_FUNCTIONS: LazyLock<Vec<Arc<AggregateUDF>>> = LazyLock::new(|| {
    [SessionStateDefaults::default_aggregate_functions(), aggregates::all()].concat()
});

pub(crate) struct Context<'a> {
    pub(crate) state: &'a SessionState,
    pub(crate) tables: &'a dyn Tables,
    pub(crate) session: &'a Session,
    pub(crate) options: TableOptions,
}

impl Context<'_> {
    pub(crate) fn planner(&self) -> SqlToRel<'_, Self> {
        SqlToRel::new_with_options(
            self,
            ParserOptions::new().with_map_string_types_to_utf8view(false),
        )
    }

    fn table(&self, name: &TableReference) -> Result<Arc<dyn TableProvider>> {
        if let Some(other) =
            name.catalog().filter(|catalog| !catalog.eq_ignore_ascii_case(&self.session.catalog))
        {
            return plan_err!("there is no catalog {other:?}; name a table as database.table");
        }
        if let Some(query) = views::definition(name.schema(), name.table()) {
            let plan = self
                .planner()
                .sql_statement_to_plan(ast::Statement::Query(query.clone().into()))?;
            return Ok(Arc::new(ViewTable::new(plan, None)));
        }
        if name.schema() == Some(views::BASE_SCHEMA) {
            return views::base_table(name.table(), self.tables, self.session);
        }
        let database = name.schema().unwrap_or(self.session.database());
        self.tables.open(&StreamName::new(database, name.table()).map_err(failed)?, &self.options)
    }
}

impl ContextProvider for Context<'_> {
    fn get_table_source(&self, name: TableReference) -> Result<Arc<dyn TableSource>> {
        self.table(&name).map(provider_as_source)
    }

    fn get_table_function_source(
        &self,
        name: &str,
        arguments: Vec<Expr>,
    ) -> Result<Arc<dyn TableSource>> {
        let function = self
            .state
            .table_functions()
            .get(name)
            .ok_or_else(|| plan_datafusion_err!("there is no table function {name:?}"))?;
        let context = SimplifyContext::builder()
            .with_config_options(self.state.config_options().clone())
            .with_query_execution_start_time(
                self.state.execution_props().query_execution_start_time,
            );
        let simplifier = ExprSimplifier::new(context.build());
        let evaluate = |argument| {
            simplifier.simplify(semantics::rewrite_all(
                simplifier.coerce(argument, &DFSchema::empty())?,
                &DFSchema::empty(),
            )?)
        };
        let arguments = arguments.into_iter().map(evaluate).collect::<Result<Vec<_>>>()?;
        function
            .create_table_provider_with_args(TableFunctionArgs::new(&arguments, self.state))
            .map(provider_as_source)
    }

    fn create_cte_work_table(&self, name: &str, schema: SchemaRef) -> Result<Arc<dyn TableSource>> {
        Ok(provider_as_source(Arc::new(CteWorkTable::new(name, schema))))
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        self.state.expr_planners()
    }

    fn get_type_planner(&self) -> Option<Arc<dyn TypePlanner>> {
        Some(Arc::new(PostgresTypes))
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        self.state.scalar_functions().get(name).cloned()
    }

    fn get_higher_order_meta(&self, _: &str) -> Option<Arc<HigherOrderUDF>> {
        None
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        self.state.aggregate_functions().get(name).cloned()
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        self.state.window_functions().get(name).cloned()
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        self.state.config_options()
    }

    fn udf_names(&self) -> Vec<String> {
        self.state.scalar_functions().keys().cloned().collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn udaf_names(&self) -> Vec<String> {
        self.state.aggregate_functions().keys().cloned().collect()
    }

    fn udwf_names(&self) -> Vec<String> {
        self.state.window_functions().keys().cloned().collect()
    }
}

/// The types that DataFusion lacks, or reads otherwise than PostgreSQL.
#[derive(Debug)]
struct PostgresTypes;

impl TypePlanner for PostgresTypes {
    fn plan_type_field(&self, kind: &ast::DataType) -> Result<Option<FieldRef>> {
        let kind = match kind {
            ast::DataType::Float(ast::ExactNumberInfo::None) => DataType::Float64,
            ast::DataType::Custom(name, _) => match crate::ast::builtin_name(name) {
                Some("oid" | "int8") => DataType::Int64,
                Some("int4") => DataType::Int32,
                Some("int2") => DataType::Int16,
                Some("bool") => DataType::Boolean,
                Some("name" | "text" | "char" | "bpchar" | "varchar") => DataType::Utf8,
                _ => return Ok(None),
            },
            _ => return Ok(None),
        };
        Ok(Some(Field::new("", kind, true).into()))
    }
}
