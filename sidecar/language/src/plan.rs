use std::{fmt, mem};

use runnel_model::{Name, Partitioning, Schema, limits};
use serde::{Deserialize, Serialize};

use crate::{
    Diagnostic, Stage,
    aggregate::Aggregation,
    expression::Scope,
    syntax::{Aggregate, Definition, Item, Located, Operator},
    transform::{Projection, Transform},
};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum StreamKind {
    /// Keeps its rows.
    Stored,
    /// Keeps the last row of each key, and logs its changes until they have been read.
    Table { key: Vec<Name> },
    /// Logs its rows until its children have read them.
    Unstored,
    /// Like `Unstored`, but between two stages, with its rows spread over new partitions.
    Exchange,
}

impl fmt::Display for StreamKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Stored => "stream",
            Self::Table { .. } => "table",
            Self::Unstored | Self::Exchange => "unstored",
        })
    }
}

/// All that a reader needs to know of a stream.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    pub kind: StreamKind,
    pub schema: Schema,
    pub partitioning: Partitioning,
    /// Whether children inherit its offsets. Rows without any are numbered afresh when stored.
    pub has_offsets: bool,
}

impl Layout {
    /// Whether what was stored under this layout means the same under `newer`.
    pub fn grows_into(&self, newer: &Self) -> bool {
        newer.schema.columns().starts_with(self.schema.columns())
            && *newer == Self { schema: newer.schema.clone(), ..self.clone() }
    }

    pub(crate) fn scope(&self) -> Scope {
        Scope { schema: self.schema.clone(), has_offsets: self.has_offsets }
    }
}

/// A definition, checked against its parent and cut into stages wherever rows change partition.
#[derive(Debug, Clone)]
pub struct Plan {
    /// Each reads the output of the one before. The last one's is the definition's.
    pub stages: Vec<Stage>,
    /// What the stored state was computed with. An edit that changes this would reinterpret it.
    pub state_meaning: Vec<String>,
}

impl Plan {
    pub fn new(definition: &Definition, parent: &Layout) -> Result<Self, Diagnostic> {
        let mut planner = Planner {
            scope: parent.scope(),
            partitioning: parent.partitioning.clone(),
            transforms: Vec::new(),
            plan: Self { stages: Vec::new(), state_meaning: Vec::new() },
        };
        let mut operators = definition.operators.iter();
        while let Some(operator) = operators.next() {
            if planner.add(operator)? == Flow::Stored {
                return match operators.next() {
                    None => Ok(planner.plan),
                    Some(next) => Err(Diagnostic::new(
                        next.at,
                        "nothing can follow an operator that stores; define a child of this stream",
                    )),
                };
            }
        }
        planner.end_stage(StreamKind::Unstored, None);
        Ok(planner.plan)
    }
}

#[derive(PartialEq)]
enum Flow {
    Continues,
    Stored,
}

/// Describes the rows as they are after the operators so far.
struct Planner {
    scope: Scope,
    partitioning: Partitioning,
    transforms: Vec<Transform>,
    plan: Plan,
}

impl Planner {
    fn add(
        &mut self,
        Located { at, value: operator }: &Located<Operator>,
    ) -> Result<Flow, Diagnostic> {
        match operator {
            Operator::Filter(condition) => {
                self.transforms.push(Transform::filter(&self.scope, condition)?);
            }
            Operator::Project(items) => self.project(Projection::of(&self.scope, items, *at)?),
            Operator::Partition { key, count } => {
                let in_range = |count: &u16| (1..=limits::PARTITIONS).contains(count);
                let count = u16::try_from(count.value).ok().filter(in_range).ok_or_else(|| {
                    Diagnostic::new(
                        count.at,
                        format_args!("partitions go from 1 to {}", limits::PARTITIONS),
                    )
                })?;
                let key = self.columns(key)?;
                // A constant puts every row in one partition, so the others would stay empty.
                self.exchange(Partitioning { count: if key.is_empty() { 1 } else { count }, key });
            }
            Operator::StoreStream => self.end_stage(StreamKind::Stored, None),
            Operator::StoreTable { key } => {
                let key = self.columns(key)?;
                if !key.is_empty() {
                    self.bring_together(&key);
                }
                self.end_stage(StreamKind::Table { key }, None);
            }
            Operator::Aggregate { aggregates, keys } => self.aggregate(aggregates, keys, *at)?,
            Operator::Limit(_) => return Err(Diagnostic::new(*at, "limit is for queries only")),
        }
        Ok(match operator {
            Operator::StoreStream | Operator::StoreTable { .. } | Operator::Aggregate { .. } => {
                Flow::Stored
            }
            _ => Flow::Continues,
        })
    }

    fn columns(&self, names: &[Located<Name>]) -> Result<Vec<Name>, Diagnostic> {
        let column = |Located { at, value: name }: &Located<Name>| {
            self.scope
                .position(*at, name)
                .map(|position| self.scope.schema.columns()[position].name.clone())
        };
        let mut columns = Vec::new();
        for name in names {
            match column(name)? {
                twice if columns.contains(&twice) => {
                    return Err(Diagnostic::new(
                        name.at,
                        format_args!("column {twice:?} appears twice"),
                    ));
                }
                column => columns.push(column),
            }
        }
        Ok(columns)
    }

    fn project(&mut self, projection: Projection) {
        let renamed = |name: &Name| projection.name_of_input(self.scope.schema.position(name)?);
        let key: Option<Vec<Name>> = self.partitioning.key.iter().map(renamed).collect();
        self.partitioning.key = key.unwrap_or_default();
        self.scope.schema = projection.schema.clone();
        self.transforms.push(Transform::Project(projection));
    }

    fn aggregate(
        &mut self,
        aggregates: &[Aggregate],
        keys: &[Item],
        at: usize,
    ) -> Result<(), Diagnostic> {
        let (projection, aggregation) = Aggregation::check(&self.scope, aggregates, keys, at)?;
        self.project(projection);
        // Only keys come out as they went in: an argument's column now holds the aggregate.
        if !self.partitioning.key.iter().all(|name| aggregation.key.contains(name)) {
            self.partitioning.key.clear();
        }
        self.bring_together(&aggregation.key);
        let texts = keys.iter().map(|key| &key.text).chain(aggregates.iter().map(|it| &it.text));
        let types = aggregation.input.columns().iter().map(|column| column.kind.to_string());
        self.plan.state_meaning = texts.cloned().chain(types).collect();
        self.scope.schema = aggregation.schema.clone();
        self.end_stage(StreamKind::Table { key: aggregation.key.clone() }, Some(aggregation));
        Ok(())
    }

    /// Repartitions, unless rows that are equal in `key` already share a partition.
    fn bring_together(&mut self, key: &[Name]) {
        if !self.partitioning.keeps_together(key) {
            let count = if key.is_empty() { 1 } else { self.partitioning.count };
            self.exchange(Partitioning { count, key: key.to_vec() });
        }
    }

    fn exchange(&mut self, partitioning: Partitioning) {
        self.partitioning = partitioning;
        self.end_stage(StreamKind::Exchange, None);
    }

    fn end_stage(&mut self, kind: StreamKind, aggregation: Option<Aggregation>) {
        self.scope.has_offsets = match kind {
            StreamKind::Stored => true,
            StreamKind::Unstored => self.scope.has_offsets,
            StreamKind::Table { .. } | StreamKind::Exchange => false,
        };
        let Scope { schema, has_offsets } = self.scope.clone();
        let output = Layout { kind, schema, partitioning: self.partitioning.clone(), has_offsets };
        let transforms = mem::take(&mut self.transforms);
        self.plan.stages.push(Stage { output, transforms, aggregation });
    }
}
