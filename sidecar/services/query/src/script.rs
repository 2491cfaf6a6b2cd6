//! The parsed statements of one call.

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::stream::BoxStream;
use runnel_catalog::{Catalog, Stream};
use runnel_error::{Error, Result};
use runnel_language::{
    Diagnostic,
    syntax::{self, Statement},
};
use runnel_model::StreamName;
use uuid::Uuid;

/// A statement's result. A query or a listing gives at least one batch, and a change gives none.
pub(crate) type Output = BoxStream<'static, Result<RecordBatch>>;

/// The statements of one call.
pub struct Script {
    pub statements: Vec<Statement>,
    /// The text that they were parsed from, which errors point into.
    pub(crate) source: String,
    /// The database of the names that do not give one.
    pub(crate) database: String,
    /// The same in each attempt at the call, if its client retries.
    pub request_id: Option<Uuid>,
}

impl Script {
    /// Parses all the statements, so that a syntax error in any of them keeps all from running.
    pub fn parse(source: String, database: String) -> Result<Self> {
        let statements = syntax::parse(&source).map_err(|diagnostic| diagnostic.render(&source))?;
        Ok(Self { statements, source, database, request_id: None })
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
        catalog.stream(&self.resolve(name)?).map_err(|missing| Error {
            message: Diagnostic::new(name.at, &missing).render(&self.source).0,
            ..missing
        })
    }

    /// Completes a name with the script's database.
    pub(crate) fn resolve(&self, name: &syntax::StreamRef) -> Result<StreamName> {
        self.locate(name.resolve(&self.database))
    }
}
