use std::{
    env,
    ffi::OsString,
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    path::{Path, PathBuf},
    process::{self, Child, Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use arrow::{
    array::{ArrayRef, AsArray, BinaryArray, Int64Array, RecordBatch, StringArray},
    datatypes::{Int64Type, Schema},
};
use rand::{Rng, SeedableRng, rngs::SmallRng};
use runnel_client::{Client, Column, ConnectOptions, Consumer, ConsumerOptions, Message, Polled};
use runnel_model::time;
use serde_json::Value;
use tempfile::TempDir;

/// Far longer than anything should take. It only keeps a broken test from hanging.
pub(crate) const WAIT_LIMIT: Duration = Duration::from_mins(1);

/// A node in a process of its own, which keeps its address when it is restarted.
pub(crate) struct TestNode {
    pub(crate) address: String,
    process: Child,
    folder: TempDir,
    /// For the next start.
    pub(crate) flags: Vec<String>,
    /// The folder of those that its commands and clients use.
    pub(crate) credentials: Option<PathBuf>,
}

/// How a command ended.
#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) succeeded: bool,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Ran {
    pub(crate) fn of(command: &mut Command, input: impl Into<Vec<u8>>) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut stdin = child.stdin.take().unwrap();
        let input = input.into();
        thread::spawn(move || stdin.write_all(&input));
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            succeeded: output.status.success(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    #[track_caller]
    pub(crate) fn rows(self) -> Vec<Value> {
        assert!(self.succeeded, "{}", self.stderr);
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    pub(crate) fn fails_with(self, message: &str) {
        assert!(
            !self.succeeded && self.stderr.contains(message),
            "expected {message:?} in {self:?}"
        );
    }
}

impl TestNode {
    pub(crate) fn start() -> Self {
        Self::start_with(Vec::new())
    }

    pub(crate) fn start_with(flags: Vec<String>) -> Self {
        let scheme = if flags.iter().any(|flag| flag == "--tls-cert") { "https" } else { "http" };
        let folder = tempfile::tempdir().unwrap();
        let address = format!("{scheme}://127.0.0.1:{}", free_port());
        let mut node = Self {
            process: serve_command(folder.path(), &address, &flags).spawn().unwrap(),
            address,
            folder,
            flags,
            credentials: None,
        };
        node.await_serving();
        node
    }

    /// With a stream `db.rows` of so many partitions, whose columns are those of [`numbers`].
    pub(crate) fn with_stream(partitions: u16) -> Self {
        let node = Self::start();
        node.declare_rows(&format!("partitions: {partitions}"));
        node
    }

    /// Declares `db.rows`, with these further fields.
    pub(crate) fn declare_rows(&self, fields: &str) {
        let columns = "[{name: device, type: string, category: tag}, {name: n, type: int64}]";
        self.apply(
            "Stream",
            "rows",
            &format!("database: db, table: rows, columns: {columns}, {fields}"),
        )
        .rows();
    }

    pub(crate) fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub(crate) fn pid(&self) -> u32 {
        self.process.id()
    }

    /// The most resident memory that it has had.
    pub(crate) fn peak_megabytes(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let peak = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
        peak.parse::<u64>().unwrap() / 1_000
    }

    /// Sends SIGTERM, and waits for a clean exit.
    pub(crate) fn terminate(&mut self) {
        self.ask_to_stop();
        assert!(self.exits_well());
    }

    /// Sends SIGTERM.
    pub(crate) fn ask_to_stop(&self) {
        let kill = format!("kill -TERM {}", self.pid());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    pub(crate) fn exits_well(&mut self) -> bool {
        eventually(|| self.process.try_wait().unwrap().is_some());
        self.process.wait().unwrap().success()
    }

    /// Sends SIGKILL.
    pub(crate) fn stop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }

    /// Stops the process, and starts another without waiting for it to serve.
    pub(crate) fn crash(&mut self) {
        self.stop();
        self.process = self.serve_command().spawn().unwrap();
    }

    /// Does what Kubernetes would, and does not wait for the node to serve.
    pub(crate) fn restart_if_exited(&mut self) {
        if self.process.try_wait().unwrap().is_some() {
            self.process = self.serve_command().spawn().unwrap();
        }
    }

    /// Copies the folder of a node that is stopped.
    pub(crate) fn copy_folder(&self) -> TempDir {
        let copy = tempfile::tempdir().unwrap();
        let mut command = Command::new("cp");
        assert!(
            command
                .args(["--archive", "--no-target-directory"])
                .args([self.folder(), copy.path()])
                .status()
                .unwrap()
                .success()
        );
        copy
    }

    /// Gives a node that is stopped another folder.
    pub(crate) fn replace_folder(&mut self, folder: TempDir) {
        self.folder = folder;
    }

    pub(crate) fn serve_command(&self) -> Command {
        serve_command(self.folder.path(), &self.address, &self.flags)
    }

    pub(crate) fn await_serving(&mut self) {
        let mut line = String::new();
        BufReader::new(self.process.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert_eq!(line.trim(), self.address, "the node did not start");
    }

    pub(crate) fn restart(&mut self) {
        self.crash();
        self.await_serving();
    }

    pub(crate) fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(runnel());
        command.args(arguments).env("RUNNEL_ADDRESS", &self.address);
        command.envs(self.credentials.iter().map(|folder| ("RUNNEL_CREDENTIALS", folder)));
        command
    }

    pub(crate) fn run(&self, arguments: &[&str], input: impl Into<Vec<u8>>) -> Ran {
        Ran::of(&mut self.command(arguments), input)
    }

    pub(crate) fn try_sql(&self, statements: &str) -> Ran {
        self.run(&["sql", "--database", "db"], statements)
    }

    #[track_caller]
    pub(crate) fn sql(&self, statements: &str) -> Vec<Value> {
        self.try_sql(statements).rows()
    }

    /// `spec` is the inside of a YAML mapping.
    pub(crate) fn apply(&self, kind: &str, name: &str, spec: &str) -> Ran {
        self.run(&["apply", "-f", "-"], manifest(kind, name, spec))
    }

    pub(crate) fn delete(&self, kind: &str, name: &str, spec: &str) -> Ran {
        self.run(&["delete", "-f", "-"], manifest(kind, name, spec))
    }

    pub(crate) async fn client(&self) -> Client {
        let mut options = self.credentials.as_ref().map_or(ConnectOptions::new(""), |folder| {
            ConnectOptions::from_credentials(folder).unwrap()
        });
        options.address.clone_from(&self.address);
        Client::connect_with(options).await.unwrap()
    }

    /// Writes each batch to `db.rows`, and returns once all are durable.
    pub(crate) async fn write(&self, batches: impl IntoIterator<Item = RecordBatch>) {
        let mut writer = self.client().await.writer();
        for batch in batches {
            writer.send("db.rows", &batch).await.unwrap();
        }
        writer.flush().await.unwrap();
    }

    pub(crate) async fn consumer(&self, group: &str, topic: &str) -> Consumer {
        self.consumer_with(group, topic, |_| {}).await
    }

    pub(crate) async fn consumer_with(
        &self,
        group: &str,
        topic: &str,
        adjust: impl FnOnce(&mut ConsumerOptions),
    ) -> Consumer {
        let mut options = ConsumerOptions::new(group, [topic]);
        adjust(&mut options);
        self.client().await.consumer(options).await.unwrap()
    }

    pub(crate) async fn used_bytes(&self) -> u64 {
        self.client().await.survey().await.unwrap().unwrap().used_bytes
    }

    /// The row of `SHOW SUBSCRIPTIONS DETAILS` for a group that has one subscription.
    pub(crate) fn subscription(&self, group: &str) -> Value {
        self.sql("SHOW SUBSCRIPTIONS DETAILS")
            .into_iter()
            .find(|row| row["ConsumerGroupName"] == group)
            .unwrap()
    }

    pub(crate) fn stored(&self) -> Vec<i64> {
        column(&self.sql("(scan all from rows) -> (project n)"), "n")
    }

    /// Declares the Pipeline of this name in `db`, with these further fields.
    pub(crate) fn pipeline(&self, name: &str, definition: &str, fields: &str) -> Ran {
        self.apply(
            "Pipeline",
            name,
            &format!("database: db, definition: {}, {fields}", Value::from(definition)),
        )
    }

    /// Declares a stream in `db` with the columns `id`, `site` and `n`, and these further fields.
    pub(crate) fn declare_source(&self, table: &str, fields: &str) {
        let columns = "[{name: id, type: string, category: tag}, {name: site, type: string}, {name: n, type: int64}]";
        self.apply(
            "Stream",
            table,
            &format!("database: db, table: {table}, columns: {columns}, {fields}"),
        )
        .rows();
    }

    /// Writes one batch of `time,id,site,n`, with spaces between the rows.
    pub(crate) fn write_source(&self, table: &str, rows: &str) {
        self.run(
            &["write", &format!("db.{table}")],
            format!("time,id,site,n\n{}\n", rows.replace(' ', "\n")),
        )
        .rows();
    }

    /// A query's rows in the same form, with times in milliseconds.
    pub(crate) fn lines(&self, query: &str) -> Vec<String> {
        let cell = |value: &Value| match value.as_str() {
            Some(text) => time::parse_calendar(text)
                .map_or(text.to_owned(), |nanos| (nanos / 1_000_000).to_string()),
            None => value.to_string(),
        };
        self.sql(query)
            .iter()
            .map(|row| itertools::join(row.as_object().unwrap().values().map(cell), ","))
            .collect()
    }

    #[track_caller]
    pub(crate) fn await_lines(&self, query: &str, expected: &str) {
        let deadline = Instant::now() + WAIT_LIMIT;
        while let seen = self.lines(query).join(" ")
            && seen != expected
        {
            assert!(Instant::now() < deadline, "{query} gave {seen:?}, and never {expected:?}");
            thread::sleep(Duration::from_millis(20));
        }
    }

    /// One of the columns of `show`.
    pub(crate) fn shown(&self, name: &str, column: &str) -> Value {
        self.sql(&format!("show({name})"))[0][column].clone()
    }

    pub(crate) fn await_pipelines(&self) {
        eventually(|| {
            self.sql("SHOW STREAMS").iter().all(|row| row["LagRows"].as_u64().unwrap_or(0) == 0)
        });
    }
}

impl Drop for TestNode {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// `RUNNEL` names another build to test, such as an optimised one.
pub(crate) fn runnel() -> OsString {
    env::var_os("RUNNEL").unwrap_or_else(|| env!("CARGO_BIN_EXE_runnel").into())
}

fn serve_command(folder: &Path, address: &str, flags: &[String]) -> Command {
    let listen = address.split_once("://").unwrap().1;
    let mut command = Command::new(runnel());
    command.args(["serve", "--listen", listen, "--data"]).arg(folder).args(flags);
    if !flags.iter().any(|flag| flag == "--http") {
        command.args(["--http", "127.0.0.1:0"]);
    }
    command.env("RUST_LOG", "error").stdout(Stdio::piped());
    command
}

/// Below the ephemeral range, so that no connection can take the port while its node is down.
pub(crate) fn free_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let candidate =
        || 10_000 + ((process::id() * 101 + TAKEN.fetch_add(1, Ordering::Relaxed)) % 20_000) as u16;
    std::iter::repeat_with(candidate)
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

pub(crate) fn manifest(kind: &str, name: &str, spec: &str) -> String {
    format!(
        "apiVersion: runnel.dev/v1alpha1\nkind: {kind}\nmetadata: {{name: {name}}}\nspec: {{{spec}}}\n"
    )
}

#[track_caller]
pub(crate) fn eventually(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + WAIT_LIMIT;
    while !condition() {
        assert!(Instant::now() < deadline, "the condition never held");
        thread::sleep(Duration::from_millis(20));
    }
}

/// A row for each `n`: at `n` milliseconds, from the device `d<n % 7>`.
pub(crate) fn numbers(range: impl IntoIterator<Item = i64>) -> RecordBatch {
    let n = Int64Array::from_iter_values(range);
    let devices = StringArray::from_iter_values(n.values().iter().map(|n| format!("d{}", n % 7)));
    let columns = [("time", "int64", ""), ("device", "string", "tag"), ("n", "int64", "")];
    let fields =
        columns.map(|(name, kind, category)| Column::parse(name, kind, category).unwrap().arrow());
    let columns: Vec<ArrayRef> = vec![Arc::new(n.clone()), Arc::new(devices), Arc::new(n)];
    RecordBatch::try_new(Arc::new(Schema::new(fields.to_vec())), columns).unwrap()
}

/// One row that takes so many bytes wherever it goes, since it does not compress.
pub(crate) fn ballast(bytes: usize) -> RecordBatch {
    let mut noise = vec![0_u8; bytes];
    SmallRng::seed_from_u64(0).fill(&mut noise[..]);
    let blob: ArrayRef = Arc::new(BinaryArray::from_iter_values([noise]));
    RecordBatch::try_from_iter([("ballast", blob)]).unwrap()
}

/// [`numbers`] from 0, ten in a batch.
pub(crate) fn tens(count: i64) -> impl Iterator<Item = RecordBatch> {
    (0..count).map(|batch| numbers(batch * 10..batch * 10 + 10))
}

pub(crate) fn numbers_in(messages: &[Message]) -> Vec<i64> {
    messages
        .iter()
        .flat_map(|message| {
            message.rows().unwrap()["n"].as_primitive::<Int64Type>().values().to_vec()
        })
        .collect()
}

pub(crate) fn column(rows: &[Value], name: &str) -> Vec<i64> {
    rows.iter().map(|row| row[name].as_i64().unwrap()).collect()
}

pub(crate) fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    itertools::sorted(items).collect()
}

/// Waits for the next messages.
pub(crate) async fn poll(consumer: &mut Consumer) -> Vec<Message> {
    let messages = consumer.poll(WAIT_LIMIT).await.unwrap().unwrap().messages;
    assert!(!messages.is_empty(), "no message came");
    messages
}

/// Commits all that there is right now, and returns it.
pub(crate) async fn drain(consumer: &mut Consumer) -> Vec<Message> {
    let mut all = Vec::new();
    while let Some(polled) = poll_now(consumer).await.filter(|polled| !polled.is_idle()) {
        consumer.commit(&polled.messages).await.unwrap();
        all.extend(polled.messages);
    }
    all
}

/// Waits only for rows that the node says are on their way.
pub(crate) async fn poll_now(consumer: &mut Consumer) -> Option<Polled> {
    let mut wait = Duration::ZERO;
    loop {
        match consumer.poll(wait).await.unwrap() {
            Some(polled)
                if polled.more_soon && polled.messages.is_empty() && polled.gaps.is_empty() =>
            {
                wait = Duration::from_millis(50);
            }
            polled => return polled,
        }
    }
}

pub(crate) fn one_message(options: &mut ConsumerOptions) {
    options.max_poll_bytes = 1;
}
