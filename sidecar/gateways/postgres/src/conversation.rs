//! Serves the messages of a client that has logged in.

use std::{collections::HashMap, pin::pin, sync::Arc};

use arrow::{array::ArrayRef, datatypes::DataType};
use bytes::Bytes;
use pgwire::messages::{
    PgWireBackendMessage as Reply, PgWireFrontendMessage as Request,
    data::ParameterDescription,
    extendedquery::{
        Bind, BindComplete, CloseComplete, Parse, ParseComplete, PortalSuspended,
        TARGET_TYPE_BYTE_STATEMENT,
    },
    response::{CommandComplete, EmptyQueryResponse, ReadyForQuery},
    startup::{BackendKeyData, ParameterStatus, SecretKey},
};
use runnel_catalog::Caller;
use runnel_error::{Result, error};
use runnel_listener::STALL_TIMEOUT;
use runnel_query::{Queries, Script};
use runnel_sql::{PostgresType, Session};
use tokio::time::timeout;

use crate::{
    cancel::Registration,
    command::{self, Command},
    failure::Failure,
    portal::{self, Cursor, Portal, Work},
    services::Services,
    state::{Prepared, State},
    values::{Formats, declared_type, decode_parameter},
    wire::{Input, Output},
};

/// The settings that clients keep track of, and so are told of without asking.
const REPORTED: [&str; 10] = [
    "application_name",
    "client_encoding",
    "DateStyle",
    "default_transaction_read_only",
    "integer_datetimes",
    "IntervalStyle",
    "server_encoding",
    "server_version",
    "standard_conforming_strings",
    "TimeZone",
];

pub(crate) struct Conversation<'a> {
    input: &'a mut Input,
    registration: Registration,
    responder: Responder<'a>,
}

struct Responder<'a> {
    queries: &'a Queries,
    caller: Caller,
    output: &'a mut Output,
    state: State,
    /// The value that the client has for each of the [`REPORTED`] settings.
    reported: HashMap<&'static str, String>,
}

impl<'a> Conversation<'a> {
    pub(crate) fn new(
        services: &'a Services,
        caller: Caller,
        session: Session,
        input: &'a mut Input,
        output: &'a mut Output,
    ) -> Self {
        let responder = Responder {
            queries: &services.queries,
            caller,
            output,
            state: State::new(session),
            reported: HashMap::new(),
        };
        Self { input, registration: services.cancellations.add_connection(), responder }
    }

    pub(crate) async fn run(mut self) -> Result<()> {
        let key = self.registration.key;
        self.responder.output.push(Reply::BackendKeyData(BackendKeyData::new(
            key.process,
            SecretKey::I32(key.secret),
        )))?;
        self.responder.ready().await?;
        // After a failure, the rest of an extended query is skipped.
        let mut skips_to_sync = false;
        while let Some(request) = self.next_request().await? {
            let is_last = matches!(request, Request::Sync(_))
                || !skips_to_sync && matches!(request, Request::Query(_));
            if !skips_to_sync {
                let cancelled = pin!(self.registration.cancelled.notified());
                let outcome = tokio::select! {
                    biased;
                    outcome = self.responder.respond(request) => outcome,
                    () = cancelled => Err(Failure::new("57014", "the statement was cancelled")),
                    () = self.input.closed() => return Ok(()),
                };
                if let Err(failure) = outcome {
                    self.responder.state.note_failure();
                    self.responder.output.push(failure.message("ERROR"))?;
                    self.responder.output.flush().await?;
                    skips_to_sync = true;
                }
            }
            if is_last {
                skips_to_sync = false;
                self.responder.ready().await?;
            }
            self.responder.output.flush_if_full().await?;
        }
        Ok(())
    }

    /// A client may leave a result half read, until others are waiting for the memory that it holds.
    async fn next_request(&mut self) -> Result<Option<Request>> {
        while self
            .responder
            .state
            .portals
            .values()
            .any(|portal| matches!(&portal.work, Work::Reading(cursor) if cursor.memory.is_some()))
        {
            match timeout(STALL_TIMEOUT, self.input.next()).await {
                Ok(request) => return request,
                Err(_) if self.responder.queries.env().memory().is_contended() => {
                    return Err(error!(Unavailable, "the client has stopped reading"));
                }
                Err(_) => {}
            }
        }
        self.input.next().await
    }
}

impl Responder<'_> {
    async fn ready(&mut self) -> Result<()> {
        if !self.state.is_in_transaction() {
            self.state.portals.clear();
        }
        for (name, value) in self.state.session.all().filter(|(name, _)| REPORTED.contains(name)) {
            if self.reported.insert(name, value.into()).is_none_or(|before| before != value) {
                self.output.push(Reply::ParameterStatus(ParameterStatus::new(
                    name.into(),
                    value.into(),
                )))?;
            }
        }
        self.output.push(Reply::ReadyForQuery(ReadyForQuery::new(self.state.status())))?;
        self.output.flush().await
    }

    async fn respond(&mut self, request: Request) -> Result<(), Failure> {
        match request {
            Request::Query(query) => self.simple_query(&query.query).await?,
            Request::Parse(parse) => self.parse(parse).await?,
            Request::Bind(bind) => self.bind(bind)?,
            Request::Describe(target) if target.target_type == TARGET_TYPE_BYTE_STATEMENT => {
                self.describe_statement(&target.name.unwrap_or_default()).await?
            }
            Request::Describe(target) => {
                let name = target.name.unwrap_or_default();
                let mut portal = self.state.take_portal(&name)?;
                self.describe_portal(&mut portal).await?;
                self.state.open(name, portal)?;
            }
            Request::Execute(execute) => {
                let name = execute.name.unwrap_or_default();
                let mut portal = self.state.take_portal(&name)?;
                self.execute(
                    &mut portal,
                    execute.max_rows.try_into().ok().filter(|rows| *rows > 0),
                )
                .await?;
                self.state.open(name, portal)?;
            }
            Request::Close(target) => {
                let name = target.name.unwrap_or_default();
                match target.target_type {
                    TARGET_TYPE_BYTE_STATEMENT => self.state.forget(&name),
                    _ => drop(self.state.portals.remove(&name)),
                }
                self.output.push(Reply::CloseComplete(CloseComplete::new()))?;
            }
            Request::Flush(_) => self.output.flush().await?,
            Request::Sync(_) => {}
            _ => return Err(Failure::new("08P01", "this message has no place here")),
        }
        Ok(())
    }

    async fn simple_query(&mut self, text: &str) -> Result<(), Failure> {
        let commands = command::split(text)?;
        if commands.is_empty() {
            self.output.push(Reply::EmptyQueryResponse(EmptyQueryResponse::new()))?;
        }
        for command in commands {
            for work in self.work(command, Vec::new())? {
                let mut portal = Portal { work, formats: Formats::default(), described: None };
                if let Some(cursor) = self.start(&mut portal.work).await? {
                    self.output
                        .push(portal::description(Some(&cursor.columns), &portal.formats))?;
                }
                self.execute(&mut portal, None).await?;
            }
        }
        Ok(())
    }

    /// The work of each of the command's statements.
    fn work(&self, command: Command, parameters: Vec<ArrayRef>) -> Result<Vec<Work>> {
        Ok(match command {
            Command::Control(control) => vec![Work::Control(control)],
            Command::Show(name) => vec![Work::Show(name)],
            Command::Script(text) => {
                let mut script = Script::parse_in(text, &self.state.session)?;
                script.parameters = parameters;
                let script = Arc::new(script);
                (0..script.statements.len())
                    .map(|index| Work::Statement(script.clone(), index))
                    .collect()
            }
        })
    }

    async fn parse(&mut self, Parse { name, query, type_oids, .. }: Parse) -> Result<(), Failure> {
        let several = || Failure::new("42601", "a prepared statement can hold only one statement");
        let mut commands = command::split(&query)?;
        if commands.len() > 1 {
            return Err(several());
        }
        let mut declared =
            type_oids.into_iter().map(declared_type).collect::<Result<Vec<_>, _>>()?;
        if let Some(Command::Script(text)) = commands.first() {
            let script = Script::parse_in(text.clone(), &self.state.session)?;
            if script.statements.len() > 1 {
                return Err(several());
            }
            declared.resize(declared.len().max(script.parameter_count()), None);
            if declared.contains(&None) {
                let inferred = self
                    .queries
                    .describe(&self.caller, &script, self.arrow_types(declared.iter().copied()))
                    .await?
                    .parameters;
                for (declared, inferred) in declared.iter_mut().zip(inferred) {
                    declared.get_or_insert(PostgresType::of(&inferred));
                }
            }
        }
        let parameters: Vec<_> =
            declared.into_iter().map(|kind| kind.unwrap_or(PostgresType::Text)).collect();
        let bytes = query.len() + size_of_val(&parameters[..]);
        self.state.prepare(
            name.unwrap_or_default(),
            Prepared { command: commands.pop(), parameters, described: None, bytes },
        )?;
        Ok(self.output.push(Reply::ParseComplete(ParseComplete::new()))?)
    }

    fn bind(&mut self, bind: Bind) -> Result<(), Failure> {
        let Prepared { command, parameters: types, described, .. } =
            self.state.statement(&bind.statement_name.unwrap_or_default())?.clone();
        if bind.parameters.len() != types.len() {
            return Err(Failure::new(
                "08P01",
                format!(
                    "the statement has {} parameters, and was given {}",
                    types.len(),
                    bind.parameters.len()
                ),
            ));
        }
        let formats = Formats::new(bind.parameter_format_codes);
        let time_zone = self.state.session.time_zone();
        let decode = |(index, (value, kind)): (usize, (&Option<Bytes>, PostgresType))| {
            let decoded =
                decode_parameter(value.as_deref(), kind, formats.is_binary(index), &time_zone);
            decoded.map_err(|cause| {
                Failure::new("22P02", format!("parameter ${}: {cause}", index + 1))
            })
        };
        let parameters =
            bind.parameters.iter().zip(types).enumerate().map(decode).collect::<Result<_, _>>()?;
        let work = command
            .map(|command| self.work(command, parameters))
            .transpose()?
            .and_then(|mut work| work.pop())
            .unwrap_or(Work::Nothing);
        self.state.open(
            bind.portal_name.unwrap_or_default(),
            Portal { work, formats: Formats::new(bind.result_column_format_codes), described },
        )?;
        Ok(self.output.push(Reply::BindComplete(BindComplete::new()))?)
    }

    async fn describe_statement(&mut self, name: &str) -> Result<(), Failure> {
        let Prepared { command, parameters, .. } = self.state.statement(name)?.clone();
        let columns = match command {
            Some(Command::Script(text)) => {
                let script = Script::parse_in(text, &self.state.session)?;
                self.queries
                    .describe(
                        &self.caller,
                        &script,
                        self.arrow_types(parameters.iter().copied().map(Some)),
                    )
                    .await?
                    .columns
            }
            Some(Command::Show(name)) => {
                Some(Cursor::of_setting(&self.state.session, &name)?.columns)
            }
            Some(Command::Control(_)) | None => None,
        };
        self.state.statement(name)?.described = columns.as_deref().map(portal::types);
        self.output.push(Reply::ParameterDescription(ParameterDescription::new(
            parameters.iter().map(|kind| *kind as u32).collect(),
        )))?;
        Ok(self.output.push(portal::description(columns.as_deref(), &Formats::default()))?)
    }

    async fn describe_portal(&mut self, portal: &mut Portal) -> Result<(), Failure> {
        let columns = self.start(&mut portal.work).await?.map(|cursor| &*cursor.columns);
        portal.described = None;
        Ok(self.output.push(portal::description(columns, &portal.formats))?)
    }

    /// Starts work that gives rows, unless it has started. Other work is left as it is.
    async fn start<'w>(&mut self, work: &'w mut Work) -> Result<Option<&'w mut Cursor>, Failure> {
        if matches!(work, Work::Show(_) | Work::Statement(..)) {
            self.state.check_not_failed()?;
        }
        let session = &self.state.session;
        match work {
            Work::Show(name) => *work = Work::Reading(Cursor::of_setting(session, name)?.into()),
            Work::Statement(script, index) if script.gives_rows(*index) => {
                *work = Work::Reading(
                    Cursor::open(self.queries, &self.caller, script, *index, session).await?.into(),
                );
            }
            _ => {}
        }
        Ok(if let Work::Reading(cursor) = work { Some(cursor) } else { None })
    }

    async fn execute(&mut self, portal: &mut Portal, max_rows: Option<u64>) -> Result<(), Failure> {
        self.start(&mut portal.work).await?;
        let tag = match &mut portal.work {
            Work::Nothing | Work::Show(_) => {
                return Ok(self
                    .output
                    .push(Reply::EmptyQueryResponse(EmptyQueryResponse::new()))?);
            }
            Work::Control(control) => self.state.apply(control)?.into(),
            Work::Statement(..) if self.state.is_in_transaction() => {
                return Err(Failure::new(
                    "25001",
                    "a change cannot be rolled back, so it cannot be made in a transaction; turn autocommit on",
                ));
            }
            Work::Statement(script, index) => {
                portal::make_change(self.queries, &self.caller, script, *index)
                    .await
                    .map(|()| "OK".into())?
            }
            Work::Reading(cursor) => {
                if portal
                    .described
                    .as_ref()
                    .is_some_and(|described| *described != portal::types(&cursor.columns))
                {
                    // Drivers know this text, and prepare the statement again.
                    return Err(Failure::unsupported("cached plan must not change result type"));
                }
                let mut sent = 0;
                while let Some(row) = cursor.next_row(self.queries, &portal.formats).await? {
                    self.output.push(Reply::DataRow(row))?;
                    self.output.flush_if_full().await?;
                    sent += 1;
                    if Some(sent) == max_rows {
                        return Ok(self
                            .output
                            .push(Reply::PortalSuspended(PortalSuspended::new()))?);
                    }
                }
                cursor.memory = None;
                format!("SELECT {sent}")
            }
        };
        Ok(self.output.push(Reply::CommandComplete(CommandComplete::new(tag)))?)
    }

    fn arrow_types(
        &self,
        types: impl Iterator<Item = Option<PostgresType>>,
    ) -> Vec<Option<DataType>> {
        let time_zone = self.state.session.time_zone();
        types.map(|kind| Some(kind?.arrow(&time_zone))).collect()
    }
}
