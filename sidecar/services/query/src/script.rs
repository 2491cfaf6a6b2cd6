//! The parsed statements of one call.

use std::{collections::HashMap, sync::Arc, time::Duration};

use arrow::{
    array::{ArrayRef, RecordBatch},
    datatypes::DataType,
};
use futures::stream::BoxStream;
use runnel_catalog::{Catalog, Stream};
use runnel_error::{Error, Result, error};
use runnel_language::{
    Diagnostic,
    syntax::{self, Statement},
};
use runnel_model::{StreamName, limits};
use runnel_sql::{Select, Session};
use uuid::Uuid;

/// A statement's result. A query or a listing gives at least one batch, and a change gives none.
pub type Output = BoxStream<'static, Result<RecordBatch>>;

/// The statements of one call.
pub struct Script {
    pub statements: Vec<Statement>,
    /// The text that they were parsed from, which errors point into.
    pub(crate) source: Arc<str>,
    /// The database of the names that do not give one.
    pub(crate) database: String,
    /// The same in each attempt at the call, if its client retries.
    pub request_id: Option<Uuid>,
    /// The values of a `SELECT`'s parameters, each as an array of one.
    pub parameters: Vec<ArrayRef>,
    /// If set, a `SELECT` sees only this many of the rows that came last to each partition of a stream.
    pub last_rows: Option<u64>,
    pub(crate) session: Session,
    /// The syntax tree of each `SELECT`, by its index among the statements.
    pub(crate) selects: HashMap<usize, Arc<Select>>,
}

impl Script {
    /// Parses all the statements, so that a syntax error in any of them keeps all from running.
    pub fn parse(source: String, database: String) -> Result<Self> {
        let statements = syntax::parse(&source).map_err(|diagnostic| diagnostic.render(&source))?;
        let mut selects = HashMap::new();
        for (index, statement) in statements.iter().enumerate() {
            if let Statement::Select(text) = statement {
                selects.insert(index, Select::parse(text)?.into());
            }
        }
        let session = Session::in_database(&database);
        Ok(Self {
            statements,
            source: source.into(),
            database,
            request_id: None,
            parameters: Vec::new(),
            last_rows: None,
            session,
            selects,
        })
    }

    /// Like [`Self::parse`], with the settings of a connection.
    pub fn parse_in(source: String, session: &Session) -> Result<Self> {
        Ok(Self { session: session.clone(), ..Self::parse(source, session.database().into())? })
    }

    /// The same call with only the statement at `index`.
    pub(crate) fn only(&self, index: usize) -> Self {
        Self {
            statements: vec![self.statements[index].clone()],
            source: self.source.clone(),
            database: self.database.clone(),
            request_id: self.request_id,
            parameters: self.parameters.clone(),
            last_rows: self.last_rows,
            session: self.session.clone(),
            selects: self
                .selects
                .get(&index)
                .map(|select| (0, select.clone()))
                .into_iter()
                .collect(),
        }
    }

    /// Whether the statement at `index` gives rows. If not, it makes a change.
    pub fn gives_rows(&self, index: usize) -> bool {
        matches!(
            self.statements.get(index),
            Some(Statement::Query(_) | Statement::Select(_) | Statement::Show(_))
        )
    }

    /// How many parameters its statements have.
    pub fn parameter_count(&self) -> usize {
        self.selects.values().map(|select| select.parameter_count).max().unwrap_or(0)
    }

    /// The type of each of its `parameters`, unless that is a null without one.
    pub fn parameter_types(&self) -> Vec<Option<DataType>> {
        self.parameters
            .iter()
            .map(|value| Some(value.data_type().clone()).filter(|kind| !kind.is_null()))
            .collect()
    }

    /// How long a `SELECT` may work.
    pub(crate) fn time_limit(&self) -> Duration {
        self.session.statement_timeout().unwrap_or(limits::QUERY_TIME).min(limits::QUERY_TIME)
    }

    pub(crate) fn select(&self, index: usize) -> Result<Arc<Select>> {
        self.selects
            .get(&index)
            .cloned()
            .ok_or_else(|| error!(Internal, "the statement is no SELECT"))
    }

    /// Turns a diagnostic into an error that gives its line and column.
    pub(crate) fn locate<T>(&self, result: Result<T, Diagnostic>) -> Result<T> {
        Ok(result.map_err(|diagnostic| diagnostic.render(&self.source))?)
    }

    /// Finds a stream. If there is none, the error is `NotFound` and gives the name's line and column.
    pub(crate) fn stream<'a>(
        &self,
        catalog: &'a Catalog,
        name: &syntax::StreamRef,
    ) -> Result<&'a Arc<Stream>> {
        catalog.stream(&self.resolve(name)?).map_err(|missing| self.point_at(name, missing))
    }

    /// Adds the name's line and column to an error about it.
    pub(crate) fn point_at(&self, name: &syntax::StreamRef, error: Error) -> Error {
        Error { message: Diagnostic::new(name.at, &error).render(&self.source).0, ..error }
    }

    /// Completes a name with the script's database.
    pub(crate) fn resolve(&self, name: &syntax::StreamRef) -> Result<StreamName> {
        self.locate(name.resolve(&self.database))
    }
}
