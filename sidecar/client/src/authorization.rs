//! Adds the user and password to each call, and follows a password that is rotated.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use parking_lot::Mutex;
use runnel_model::{Invalid, Label, Password, invalid};
use tokio::time::{sleep, timeout};
use tonic::{
    Request, Status,
    metadata::{Ascii, MetadataValue},
    service::Interceptor,
};

use crate::{
    error::Result,
    options::{Login, PasswordSource, read_text},
};

/// How long to wait before trying a refused password again. Each attempt costs the node a password
/// hash.
const SAME_PASSWORD_INTERVAL: Duration = Duration::from_secs(5);
const FILE_CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// An interceptor that sets the `authorization` header, if there is a login.
#[derive(Debug, Clone)]
pub(crate) struct Authorization(Option<Arc<Credentials>>);

#[derive(Debug)]
struct Credentials {
    login: Login,
    /// The last header that could be built. It is used while the password file is unreadable, as
    /// when it is being rewritten.
    last_header: Mutex<MetadataValue<Ascii>>,
    was_accepted: AtomicBool,
}

impl Authorization {
    pub(crate) fn new(login: Option<Login>) -> Result<Self> {
        let Some(login) = login else { return Ok(Self(None)) };
        Label::of_user(&login.user)?;
        let last_header = Mutex::new(header(&login)?);
        Ok(Self(Some(Arc::new(Credentials { login, last_header, was_accepted: false.into() }))))
    }

    /// Records that a node has accepted this login at least once.
    pub(crate) fn note_accepted(&self) {
        self.0
            .iter()
            .for_each(|credentials| credentials.was_accepted.store(true, Ordering::Relaxed));
    }

    /// Whether a refusal may be temporary: during a rotation, the node and the file do not get the
    /// new password at the same moment.
    pub(crate) fn may_be_rotating(&self) -> bool {
        self.0.as_ref().is_some_and(|credentials| {
            matches!(credentials.login.password, PasswordSource::File(_))
                && credentials.was_accepted.load(Ordering::Relaxed)
        })
    }

    /// Waits until the file has another password, but no longer than [`SAME_PASSWORD_INTERVAL`].
    pub(crate) async fn await_new_password(&self) {
        let refused = self.current();
        let changed = async {
            while self.current() == refused {
                sleep(FILE_CHECK_INTERVAL).await;
            }
        };
        let _ = timeout(SAME_PASSWORD_INTERVAL, changed).await;
    }

    fn current(&self) -> Option<MetadataValue<Ascii>> {
        let Credentials { login, last_header, .. } = self.0.as_deref()?;
        let read = header(login);
        let mut last = last_header.lock();
        if let Ok(header) = read {
            *last = header;
        }
        Some(last.clone())
    }
}

impl Interceptor for Authorization {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(header) = self.current() {
            request.metadata_mut().insert("authorization", header);
        }
        Ok(request)
    }
}

fn header(Login { user, password }: &Login) -> Result<MetadataValue<Ascii>> {
    let password: Password = match password {
        PasswordSource::Given(password) => password.clone(),
        PasswordSource::File(file) => {
            read_text(file)?.parse().map_err(|cause| invalid!("cannot use {file:?}: {cause}"))?
        }
    };
    let encoded = BASE64_STANDARD.encode(format!("{user}:{}", password.expose()));
    let mut header = MetadataValue::try_from(format!("Basic {encoded}"))
        .map_err(|cause| Invalid(cause.to_string()))?;
    header.set_sensitive(true);
    Ok(header)
}
