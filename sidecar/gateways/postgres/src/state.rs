//! What a connection keeps between statements: its settings, its transaction and its prepared statements.

use std::collections::HashMap;

use pgwire::messages::response::TransactionStatus;
use runnel_model::limits;
use runnel_sql::{PostgresType, Session};

use crate::{
    command::{Command, Control},
    failure::Failure,
    portal::Portal,
};

pub(crate) struct State {
    pub(crate) session: Session,
    /// The settings that the connection began with.
    first_session: Session,
    transaction: Option<Transaction>,
    /// By name. The unnamed one has the empty name, as does the unnamed portal.
    statements: HashMap<String, Prepared>,
    pub(crate) portals: HashMap<String, Portal>,
}

/// Drivers open one by habit. It holds no lock and no snapshot, and can change no data.
struct Transaction {
    /// The settings that a rollback goes back to.
    session_before: Session,
    has_failed: bool,
}

#[derive(Clone)]
pub(crate) struct Prepared {
    /// `None` if its text is empty.
    pub(crate) command: Option<Command>,
    pub(crate) parameters: Vec<PostgresType>,
    /// The types of the columns, once the client has been told them.
    pub(crate) described: Option<Vec<PostgresType>>,
    pub(crate) bytes: usize,
}

impl State {
    pub(crate) fn new(session: Session) -> Self {
        Self {
            first_session: session.clone(),
            session,
            transaction: None,
            statements: HashMap::new(),
            portals: HashMap::new(),
        }
    }

    pub(crate) fn status(&self) -> TransactionStatus {
        match &self.transaction {
            None => TransactionStatus::Idle,
            Some(Transaction { has_failed: false, .. }) => TransactionStatus::Transaction,
            Some(_) => TransactionStatus::Error,
        }
    }

    pub(crate) fn is_in_transaction(&self) -> bool {
        self.transaction.is_some()
    }

    pub(crate) fn note_failure(&mut self) {
        self.portals.clear();
        if let Some(transaction) = &mut self.transaction {
            transaction.has_failed = true;
        }
    }

    pub(crate) fn check_not_failed(&self) -> Result<(), Failure> {
        match self.status() {
            TransactionStatus::Error => Err(Failure::new(
                "25P02",
                "a statement of this transaction has failed; end it with ROLLBACK",
            )),
            _ => Ok(()),
        }
    }

    /// Returns the tag that tells the client what was done.
    pub(crate) fn apply(&mut self, control: &Control) -> Result<&'static str, Failure> {
        if !matches!(control, Control::Commit | Control::Rollback | Control::RollbackToSavepoint) {
            self.check_not_failed()?;
        }
        Ok(match control {
            Control::Begin => {
                self.transaction.get_or_insert_with(|| Transaction {
                    session_before: self.session.clone(),
                    has_failed: false,
                });
                "BEGIN"
            }
            Control::Commit | Control::Rollback => {
                self.portals.clear();
                match self.transaction.take() {
                    Some(ended) if ended.has_failed || *control == Control::Rollback => {
                        self.session = ended.session_before;
                        "ROLLBACK"
                    }
                    _ if *control == Control::Rollback => "ROLLBACK",
                    _ => "COMMIT",
                }
            }
            Control::Savepoint => "SAVEPOINT",
            Control::Release => "RELEASE",
            Control::RollbackToSavepoint => {
                if let Some(transaction) = &mut self.transaction {
                    transaction.has_failed = false;
                }
                "ROLLBACK"
            }
            Control::SetTransaction => "SET",
            Control::Set(name, value) => {
                self.session
                    .set(name, value.as_deref().unwrap_or(self.first_session.get(name)?.1))?;
                "SET"
            }
            Control::ResetAll => {
                self.session = self.first_session.clone();
                "RESET"
            }
            Control::DiscardAll => {
                *self = Self::new(self.first_session.clone());
                "DISCARD ALL"
            }
            Control::Deallocate(Some(name)) => {
                self.forget(name);
                "DEALLOCATE"
            }
            Control::Deallocate(None) => {
                self.statements.clear();
                "DEALLOCATE ALL"
            }
        })
    }

    pub(crate) fn statement(&mut self, name: &str) -> Result<&mut Prepared, Failure> {
        self.statements.get_mut(name).ok_or_else(|| {
            Failure::new("26000", format!("there is no prepared statement {name:?}"))
        })
    }

    pub(crate) fn forget(&mut self, name: &str) {
        self.statements.remove(name);
    }

    pub(crate) fn prepare(&mut self, name: String, statement: Prepared) -> Result<(), Failure> {
        self.forget(&name);
        let bytes: usize = self
            .statements
            .iter()
            .chain([(&name, &statement)])
            .map(|(name, kept)| name.len() + kept.bytes)
            .sum();
        if self.statements.len() >= limits::PREPARED_STATEMENTS || bytes > limits::PREPARED_BYTES {
            let size = limits::size(limits::PREPARED_BYTES);
            return Err(Failure::over_limit(format!(
                "a connection may have {} prepared statements, of {size} in all",
                limits::PREPARED_STATEMENTS
            )));
        }
        self.statements.insert(name, statement);
        Ok(())
    }

    pub(crate) fn open(&mut self, name: String, portal: Portal) -> Result<(), Failure> {
        self.portals.remove(&name);
        if self.portals.len() >= limits::PORTALS {
            return Err(Failure::over_limit(format!(
                "a connection may have {} open portals",
                limits::PORTALS
            )));
        }
        self.portals.insert(name, portal);
        Ok(())
    }

    /// Takes a portal out, to work on it.
    pub(crate) fn take_portal(&mut self, name: &str) -> Result<Portal, Failure> {
        self.portals
            .remove(name)
            .ok_or_else(|| Failure::new("34000", format!("there is no portal {name:?}")))
    }
}
