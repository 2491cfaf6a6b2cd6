//! Runs the client's calls, and hands their outcomes to Python.

use std::{panic::AssertUnwindSafe, process};

use futures::FutureExt;
use parking_lot::Mutex;
use pyo3::{IntoPyObjectExt, exceptions::PyRuntimeError, prelude::*, types::PyCFunction};
use runnel_client::{Error, Reason, Result};
use tokio::task::spawn_blocking;

pub(crate) type PyFuture<'py> = PyResult<Bound<'py, PyAny>>;

/// The threads of one process. They are never stopped, since a child of `fork` has only their memory.
#[derive(Clone, Copy)]
pub(crate) struct Runtime {
    threads: &'static tokio::runtime::Runtime,
    process: u32,
}

impl Runtime {
    pub(crate) fn of_this_process() -> PyResult<Self> {
        static LAST: Mutex<Option<Runtime>> = Mutex::new(None);
        let mut last = LAST.lock();
        if let Some(own) = last.filter(|last| last.process == process::id()) {
            return Ok(own);
        }
        let threads =
            tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
        Ok(*last.insert(Self { threads: Box::leak(threads.into()), process: process::id() }))
    }

    /// Starts the `call`. Cancelling the future that this returns stops it.
    pub(crate) fn start<T>(
        self,
        py: Python<'_>,
        call: impl Future<Output = Result<T>> + Send + 'static,
    ) -> PyFuture<'_>
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        if self.process != process::id() {
            return Err(PyRuntimeError::new_err(
                "this client is from before a fork; connect again in this process",
            ));
        }
        let future = py.import("concurrent.futures")?.call_method0("Future")?;
        let panicked = |_| {
            Err(Error::Refused {
                reason: Reason::Internal,
                message: "the client has panicked".into(),
            })
        };
        let call = AssertUnwindSafe(call).catch_unwind();
        let mut call = call.map(move |outcome| outcome.unwrap_or_else(panicked)).boxed();
        // A call that need not wait is spared the way through two other threads.
        let _entered = self.threads.enter();
        if let Some(outcome) = (&mut call).now_or_never() {
            return settle(&future, outcome).map(|()| future);
        }
        let promise = future.clone().unbind();
        let task = self.threads.spawn(async move {
            let outcome = call.await;
            // A thread that waits for the GIL must not be one that sends heartbeats.
            spawn_blocking(move || {
                Python::try_attach(|py| settle(promise.bind(py), outcome).is_ok())
            });
        });
        let task = task.abort_handle();
        future.call_method1(
            "add_done_callback",
            (PyCFunction::new_closure(py, None, None, move |_, _| task.abort())?,),
        )?;
        Ok(future)
    }
}

/// Fails if the future has been cancelled meanwhile.
fn settle<'py>(
    future: &Bound<'py, PyAny>,
    outcome: Result<impl IntoPyObject<'py>>,
) -> PyResult<()> {
    let py = future.py();
    let value = outcome
        .map_err(|error| exception(py, &error))
        .and_then(|value| value.into_bound_py_any(py));
    match value {
        Ok(value) => future.call_method1("set_result", (value,)),
        Err(error) => future.call_method1("set_exception", (error,)),
    }
    .map(drop)
}

fn exception(py: Python<'_>, error: &Error) -> PyErr {
    let class = match error.reason() {
        Reason::Invalid => "InvalidError",
        Reason::NotFound => "NotFoundError",
        Reason::NameConflict | Reason::IncompatibleChange | Reason::InUse => "ConflictError",
        Reason::Stale => "StaleError",
        Reason::Unavailable | Reason::QuorumLost | Reason::WaitingForNodes => "UnavailableError",
        Reason::DiskFull => "DiskFullError",
        Reason::Unauthenticated => "LoginError",
        Reason::PermissionDenied => "PermissionDeniedError",
        _ => "Error",
    };
    let made = py
        .import("runnel._errors")
        .and_then(|errors| errors.call_method1(class, (error.to_string(),)));
    made.map_or_else(|cause| cause, PyErr::from_value)
}
