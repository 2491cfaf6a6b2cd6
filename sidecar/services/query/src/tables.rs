//! The streams and tables that a caller may query.

use std::sync::Arc;

use datafusion::{catalog::TableProvider, common::Result as PlanResult};
use parking_lot::Mutex;
use runnel_catalog::{Caller, Catalog, Rights, Stream};
use runnel_error::{Result, error};
use runnel_language::StreamKind;
use runnel_model::{Privilege, StreamName};
use runnel_sql::{Listed, TableOptions, Tables};
use tokio::runtime::Handle;

use crate::{failure::into_engine, scan::Source, service::Queries};

/// One caller's view of the catalog, for one statement.
pub(crate) struct GrantedTables {
    queries: Queries,
    foreground: Handle,
    catalog: Arc<Catalog>,
    rights: Rights,
    /// As in [`Script`](crate::Script).
    pub(crate) last_rows: Option<u64>,

    /// Those that the statement reads.
    pub(crate) opened: Mutex<Vec<Arc<Stream>>>,
}

impl Queries {
    pub(crate) async fn granted_tables(&self, caller: &Caller) -> Result<GrantedTables> {
        let catalog = self.catalog.current().await?;
        let rights = self.authorizer.rights(caller, &catalog)?;
        Ok(GrantedTables {
            queries: self.clone(),
            foreground: Handle::current(),
            catalog,
            rights,
            last_rows: None,
            opened: Mutex::default(),
        })
    }

    /// The streams and tables that the caller may query.
    pub async fn tables(&self, caller: &Caller) -> Result<Vec<Listed>> {
        Ok(self.granted_tables(caller).await?.list())
    }
}

impl GrantedTables {
    pub(crate) fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// If there is no such stream, the error has a hint that names only those that the caller may know of.
    pub(crate) fn find(&self, name: &StreamName) -> Result<Arc<Stream>> {
        self.rights.require(Privilege::Select, name)?;
        let stream = match self.catalog.streams.find(name) {
            Some(stream) => stream.clone(),
            None => self.catalog.visible_to(&self.rights).stream(name)?.clone(),
        };
        self.opened.lock().push(stream.clone());
        Ok(stream)
    }

    /// Without `options`, it has the columns that the stream language sees.
    pub(crate) fn source(&self, stream: &Arc<Stream>, options: Option<&TableOptions>) -> Source {
        Source::new(&self.queries, &self.foreground, &self.catalog, stream, options)
    }
}

impl Tables for GrantedTables {
    fn open(
        &self,
        name: &StreamName,
        options: &TableOptions,
    ) -> PlanResult<Arc<dyn TableProvider>> {
        let stream = self.find(name).map_err(into_engine)?;
        if !is_stored(&stream) {
            return Err(into_engine(error!(
                Invalid,
                "{name} is not stored; end its definition with (store stream)"
            )));
        }
        Ok(Arc::new(self.source(&stream, Some(options)).with_last_rows(self.last_rows)))
    }

    fn list(&self) -> Vec<Listed> {
        let readable = self.catalog.streams.iter().filter(|stream| {
            is_stored(stream) && self.rights.require(Privilege::Select, &stream.name).is_ok()
        });
        readable
            .map(|stream| Listed {
                id: stream.id,
                name: stream.name.clone(),
                schema: stream.layout.query_schema(),
            })
            .collect()
    }
}

fn is_stored(stream: &Stream) -> bool {
    matches!(stream.layout.kind, StreamKind::Stored | StreamKind::Table { .. })
}
