//! Connecting, and the calls of a client.

use std::{path::PathBuf, time::Duration};

use arrow_pyarrow::{PyArrowType, Table};
use futures::TryStreamExt;
use pyo3::prelude::*;
use runnel_client::{ConnectSettings, ConsumerOptions};

use crate::{
    consumer::Consumer,
    runtime::{PyFuture, Runtime},
    write::{Settings, Writers},
};

#[pyclass(frozen)]
pub(crate) struct Client {
    runtime: Runtime,
    client: runnel_client::Client,
    writers: Writers,
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct Login {
    address: Option<String>,
    credentials: Option<PathBuf>,
    user: Option<String>,
    password: Option<String>,
    ca: Option<PathBuf>,
}

#[pyfunction]
pub(crate) fn connect(py: Python<'_>, login: Login, retry_timeout: Duration) -> PyFuture<'_> {
    let runtime = Runtime::of_this_process()?;
    runtime.start(py, async move {
        // A Secret that is named says where its password may go, whatever the variables say.
        let mut settings = match login.credentials {
            Some(_) => ConnectSettings::default(),
            None => ConnectSettings::from_env(),
        };
        settings.address = login.address.or(settings.address);
        settings.credentials = login.credentials.or(settings.credentials);
        settings.user = login.user.or(settings.user);
        settings.password = login.password.map(|password| password.parse()).transpose()?;
        settings.ca = login.ca.or(settings.ca);
        let client = runnel_client::Client::connect_with(settings.options()?)
            .await?
            .with_retry_timeout(retry_timeout);
        Ok(Client { runtime, writers: Writers::new(client.clone()), client })
    })
}

#[pymethods]
impl Client {
    fn write<'py>(
        &self,
        py: Python<'py>,
        stream: String,
        rows: PyArrowType<Table>,
        settings: Settings,
    ) -> PyFuture<'py> {
        let (batches, _) = rows.0.into_inner();
        self.runtime.start(py, self.writers.clone().write(stream, batches, settings))
    }

    /// Gives the batches of the last statement that has any.
    fn sql<'py>(
        &self,
        py: Python<'py>,
        statements: String,
        database: Option<String>,
    ) -> PyFuture<'py> {
        let client = self.client.clone();
        self.runtime.start(py, async move {
            let outputs: Vec<_> =
                client.execute(&statements, database.as_deref()).await?.try_collect().await?;
            let last = outputs.last().map(|output| output.statement);
            let of_last = outputs.into_iter().filter(|output| Some(output.statement) == last);
            Ok(PyArrowType(of_last.map(|output| output.rows).collect::<Vec<_>>()))
        })
    }

    fn consumer<'py>(
        &self,
        py: Python<'py>,
        topics: Vec<String>,
        group: String,
        name: Option<String>,
        max_poll_bytes: u32,
    ) -> PyFuture<'py> {
        let mut options = ConsumerOptions::new(group, topics);
        options.name = name.unwrap_or(options.name);
        options.max_poll_bytes = max_poll_bytes;
        let (runtime, client) = (self.runtime, self.client.clone());
        runtime
            .start(py, async move { Ok(Consumer::new(runtime, client.consumer(options).await?)) })
    }
}
