//! The syntax trees. Every field named `at` is a byte offset into the text that was parsed.

use std::{ops::Bound, time::Duration};

use runnel_model::{Label, Name, Parameters, StreamName, Zone};

use crate::diagnostic::{Diagnostic, Locate};

/// A value with the byte offset at which it was written.
#[derive(Debug, Clone, PartialEq)]
pub struct Located<T> {
    pub at: usize,
    pub value: T,
}

/// One statement, of SQL or of the stream language.
#[derive(Debug, Clone, PartialEq)]
pub enum Statement {
    Define(Definition),
    Delete(StreamRef),
    Query(Query),
    /// The text of a `SELECT`, or of another statement of standard SQL, which `runnel-sql` parses.
    Select(String),
    CreateTopic {
        name: Label,
        if_not_exists: bool,
        parameters: Parameters,
    },
    AlterTopic {
        name: Label,
        parameters: Parameters,
    },
    DropTopic {
        name: Label,
        if_exists: bool,
    },
    DropSubscription {
        id: String,
        if_exists: bool,
    },
    Show(Listing),
}

/// What a `SHOW`, `DESCRIBE`, `list` or `show` statement asks for.
#[derive(Debug, Clone, PartialEq)]
pub enum Listing {
    Topics(Option<Label>),
    CreateTopic(Label),
    Subscriptions {
        topic: Option<Label>,
        details: bool,
    },
    Streams,
    Users,
    Columns(StreamRef),
    /// `list(…)`, with an optional regular expression for the streams' names.
    Names(Option<Located<String>>),
    /// `show(…)`, which describes one stream.
    Details(StreamRef),
}

/// A stream's name as it was written, perhaps without its database.
#[derive(Debug, Clone, PartialEq)]
pub struct StreamRef {
    pub at: usize,
    pub database: Option<String>,
    pub table: String,
}

impl StreamRef {
    /// Validates the name, and supplies `default_database` if it has none.
    pub fn resolve(&self, default_database: &str) -> Result<StreamName, Diagnostic> {
        StreamName::new(self.database.as_deref().unwrap_or(default_database), &self.table)
            .at(self.at)
    }
}

/// `name := head -> (operator) -> …`, which defines a stream or a table.
#[derive(Debug, Clone, PartialEq)]
pub struct Definition {
    pub name: StreamRef,
    pub head: Located<Head>,
    pub operators: Vec<Located<Operator>>,
    /// The definition's source text.
    pub text: String,
}

/// Where a definition's rows come from.
#[derive(Debug, Clone, PartialEq)]
pub enum Head {
    Stream(StreamRef),
    Topic { partitions: u16, retention: Option<Duration> },
    KafkaIn { partitions: u16 },
    Union(Vec<StreamRef>),
    Join(Join),
}

impl Definition {
    /// The streams that the definition reads, in the order in which it names them.
    pub fn parents(&self) -> Vec<&StreamRef> {
        match &self.head.value {
            Head::Stream(parent) => vec![parent],
            Head::Topic { .. } | Head::KafkaIn { .. } => Vec::new(),
            Head::Union(parents) => parents.iter().collect(),
            Head::Join(join) => join.sides.iter().collect(),
        }
    }
}

/// `(join left with right by …)`.
#[derive(Debug, Clone, PartialEq)]
pub struct Join {
    pub sides: [StreamRef; 2],
    /// The left and the right column of each equality condition.
    pub columns: Vec<[Located<Name>; 2]>,
    /// For an outer join, the side whose rows are output even without a match.
    pub outer: Option<Side>,
    pub kind: JoinKind,
    pub late: Late,
}

/// What an aggregate or a join does with a row that the watermark has passed.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Late {
    /// The row corrects the result. The duration is `correct_for`, if that was given.
    Correct(Option<Duration>),
    Drop,
}

/// What a join matches a row against.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum JoinKind {
    /// A lookup join: this side is a table, and the other side's rows match its current rows.
    Table(Side),
    /// An interval join: rows of two streams match if their event times are at most this far apart.
    Within(Duration),
}

/// A side of a join. As a number, it is an index into [`Join::sides`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Left,
    Right,
}

impl Side {
    pub fn other(self) -> Self {
        match self {
            Self::Left => Self::Right,
            Self::Right => Self::Left,
        }
    }
}

/// `(get …)` or `(scan …)`, with the operators that follow it.
#[derive(Debug, Clone, PartialEq)]
pub struct Query {
    pub source: StreamRef,
    pub keys: Keys,
    pub operators: Vec<Located<Operator>>,
}

/// The table keys that a query reads. A prefix or a bound gives values for the key's first columns.
#[derive(Debug, Clone, PartialEq)]
pub enum Keys {
    All,
    Prefix(Vec<Expr>),
    Range(Bound<Vec<Expr>>, Bound<Vec<Expr>>),
}

/// One operator of a definition or a query.
#[derive(Debug, Clone, PartialEq)]
pub enum Operator {
    Backfill,
    Filter(Expr),
    Project(Vec<Item>),
    /// `partition by`. The key is empty for `partition by const`.
    Partition {
        key: Vec<Located<Name>>,
        count: u16,
    },
    Aggregate(Grouping),
    /// It is also written `kafka out`.
    StoreStream {
        retention: Option<Duration>,
    },
    StoreTable(Table),
    Dedupe {
        key: Vec<Located<Name>>,
        within: Duration,
    },
    Alert(Alert),
    Sort(Vec<SortKey>),
    Limit(u64),
}

/// The arguments of `store table`.
#[derive(Debug, Clone, PartialEq)]
pub struct Table {
    pub key: Vec<Located<Name>>,
    pub retention: Option<Duration>,
    /// Whether the table keeps each key's newest row, and not the last to arrive.
    pub keeps_newest: bool,
    /// Whether a null leaves the key's earlier value.
    pub merges: bool,
    pub delete_when: Option<Expr>,
}

/// The arguments of the `alert` operator.
#[derive(Debug, Clone, PartialEq)]
pub struct Alert {
    /// `None` for `when silent`.
    pub condition: Option<Expr>,
    pub key: Vec<Located<Name>>,
    /// How long the condition or the silence must last before the alert fires.
    pub duration: Duration,
}

/// The arguments of the `aggregate` operator.
#[derive(Debug, Clone, PartialEq)]
pub struct Grouping {
    pub aggregates: Vec<Aggregate>,
    pub keys: Vec<Item>,
    pub windows: Option<Windows>,
    /// Whether the result is stored as a table. It is, unless `store = false` is given.
    pub stores: bool,
    pub retention: Option<Duration>,
    pub late: Late,
}

/// The tumbling or hopping windows of an aggregate. All lengths are in nanoseconds.
#[derive(Debug, Clone, PartialEq)]
pub struct Windows {
    pub size: i64,
    /// The distance between the starts of successive windows. It is at most `size`.
    pub hop: i64,
    /// How long a window stays open after the watermark has reached its end.
    pub lateness: i64,
    /// Whether the output has the window's start and end as the columns `ws` and `we`.
    pub has_columns: bool,
    /// The zone whose clocks the windows follow. `None` is UTC.
    pub zone: Option<Zone>,
}

impl Windows {
    /// The greatest number of windows that one row can fall in.
    pub fn per_row(&self) -> i64 {
        (self.size - 1) / self.hop + 1
    }
}

/// One key of `sort by`.
#[derive(Debug, Clone, PartialEq)]
pub struct SortKey {
    pub expr: Expr,
    pub is_descending: bool,
}

/// An output column of `project`, or a key of `aggregate`.
#[derive(Debug, Clone, PartialEq)]
pub struct Item {
    pub expr: Expr,
    pub alias: Option<Name>,
    /// The expression's text, in lower case and without spaces, except inside quotes.
    pub text: String,
}

/// A call of an aggregate function, like `sum(n) as total`.
#[derive(Debug, Clone, PartialEq)]
pub struct Aggregate {
    pub at: usize,
    pub function: AggregateFunction,
    /// The argument, or `None` for `*`.
    pub argument: Option<Expr>,
    pub alias: Option<Name>,
    /// The call's text, normalized like [`Item::text`].
    pub text: String,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum AggregateFunction {
    Count,
    Sum,
    Min,
    Max,
    Avg,
    First,
    Last,
    Stddev,
    Variance,
    CountDistinct,
    /// With the fraction of the values that lie at or below the result.
    Percentile(f64),
    TimeWeightedAvg,
    Increase,
}

/// An expression, with its position.
pub type Expr = Located<Term>;

/// A node of an expression's tree.
#[derive(Debug, Clone, PartialEq)]
pub enum Term {
    Column(Name),
    Literal(Literal),
    Not(Box<Expr>),
    Negate(Box<Expr>),
    /// Binary operators of equal precedence, applied from left to right. The list is flat so that a
    /// long chain does not make a deep tree, which could overflow the stack.
    Chain(Box<Expr>, Vec<(Located<BinaryOperator>, Expr)>),
    Call(Name, Vec<Expr>),
}

impl Term {
    /// The expressions directly inside this one.
    pub fn operands_mut(&mut self) -> Vec<&mut Expr> {
        match self {
            Self::Column(_) | Self::Literal(_) => Vec::new(),
            Self::Not(operand) | Self::Negate(operand) => vec![operand],
            Self::Chain(first, rest) => {
                [&mut **first].into_iter().chain(rest.iter_mut().map(|(_, right)| right)).collect()
            }
            Self::Call(_, arguments) => arguments.iter_mut().collect(),
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Literal {
    Null,
    Boolean(bool),
    Integer(i64),
    Float(f64),
    String(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BinaryOperator {
    Or,
    And,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl BinaryOperator {
    pub fn is_arithmetic(self) -> bool {
        matches!(self, Self::Add | Self::Subtract | Self::Multiply | Self::Divide | Self::Remainder)
    }
}
