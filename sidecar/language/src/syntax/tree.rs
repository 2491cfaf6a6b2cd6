use std::{ops::Bound, time::Duration};

use runnel_model::{Label, Name, Parameters, StreamName};

use crate::{Diagnostic, diagnostic::Locate};

/// Something with the byte offset at which it was written.
#[derive(Debug, Clone, PartialEq)]
pub struct Located<T> {
    pub at: usize,
    pub value: T,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Statement {
    Define(Definition),
    Delete(StreamRef),
    Query(Query),
    CreateTopic { name: Label, if_not_exists: bool, parameters: Parameters },
    AlterTopic { name: Label, parameters: Parameters },
    DropTopic { name: Label, if_exists: bool },
    DropSubscription { id: String, if_exists: bool },
    Show(Listing),
}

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
    /// `list`, with a pattern for the names.
    Names(Option<Located<String>>),
    /// `show`.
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
    pub fn resolve(&self, default_database: &str) -> Result<StreamName, Diagnostic> {
        StreamName::new(self.database.as_deref().unwrap_or(default_database), &self.table)
            .at(self.at)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Definition {
    pub name: StreamRef,
    pub head: Located<Head>,
    pub operators: Vec<Located<Operator>>,
    /// From its first word to its last.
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
    pub fn parents(&self) -> Vec<&StreamRef> {
        match &self.head.value {
            Head::Stream(parent) => vec![parent],
            Head::Topic { .. } | Head::KafkaIn { .. } => Vec::new(),
            Head::Union(parents) => parents.iter().collect(),
            Head::Join(join) => join.sides.iter().collect(),
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Join {
    pub sides: [StreamRef; 2],
    /// A column of each side, for each condition.
    pub columns: Vec<[Located<Name>; 2]>,
    /// The side whose rows come out even without a match.
    pub outer: Option<Side>,
    pub partner: Partner,
}

/// What a row is matched against.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Partner {
    Table(Side),
    Within(Duration),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Left,
    Right,
}

impl Side {
    pub(crate) fn other(self) -> Self {
        match self {
            Self::Left => Self::Right,
            Self::Right => Self::Left,
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Query {
    pub source: StreamRef,
    pub keys: Keys,
    pub operators: Vec<Located<Operator>>,
}

/// The keys that a query asks for, each by its leading values.
#[derive(Debug, Clone, PartialEq)]
pub enum Keys {
    All,
    Prefix(Vec<Expr>),
    Range(Bound<Vec<Expr>>, Bound<Vec<Expr>>),
}

#[derive(Debug, Clone, PartialEq)]
pub enum Operator {
    Backfill,
    Filter(Expr),
    Project(Vec<Item>),
    /// An empty key is `const`.
    Partition {
        key: Vec<Located<Name>>,
        count: u16,
    },
    Aggregate(Grouping),
    StoreStream {
        /// Whether it was written `kafka out`.
        serves_kafka: bool,
        retention: Option<Duration>,
    },
    StoreTable {
        key: Vec<Located<Name>>,
        retention: Option<Duration>,
    },
    Sort(Vec<SortKey>),
    Limit(u64),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Grouping {
    pub aggregates: Vec<Aggregate>,
    pub keys: Vec<Item>,
    pub windows: Option<Windows>,
    pub stores: bool,
    pub retention: Option<Duration>,
}

/// In nanoseconds.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Windows {
    pub size: i64,
    pub hop: i64,
    pub lateness: i64,
    pub has_columns: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct SortKey {
    pub expr: Expr,
    pub is_descending: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Item {
    pub expr: Expr,
    pub alias: Option<Name>,
    /// The expression as it was written, without spaces.
    pub text: String,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Aggregate {
    pub at: usize,
    pub function: AggregateFunction,
    /// None for `*`.
    pub argument: Option<Expr>,
    pub alias: Option<Name>,
    /// The call as it was written, without spaces.
    pub text: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AggregateFunction {
    Count,
    Sum,
    Min,
    Max,
    Avg,
}

pub type Expr = Located<Term>;

#[derive(Debug, Clone, PartialEq)]
pub enum Term {
    Column(Name),
    Literal(Literal),
    Not(Box<Expr>),
    Negate(Box<Expr>),
    /// Operators of one precedence, from left to right. Flat, so that a long one is not deep.
    Chain(Box<Expr>, Vec<(Located<BinaryOperator>, Expr)>),
    Call(Name, Vec<Expr>),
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
