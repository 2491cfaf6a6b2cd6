//! Type-checks a join, and works out its output columns and its partitioning.

use itertools::Itertools;
use runnel_expression::TypedExpr;
use runnel_model::{
    Column, Name, Partitioning, Schema,
    time::{self, Precision},
};
use runnel_rows::StreamKind;
use runnel_stateless::Projection;
use runnel_syntax::{Diagnostic, Join, JoinKind, Locate, Side};

use super::{interval::IntervalJoin, lookup::LookupJoin};
use crate::{expiry::LateRule, operator::StatefulOperator, parent::Parent};

/// A type-checked join.
pub(crate) struct CheckedJoin {
    pub(crate) schema: Schema,
    /// For each side that is a stream, the projection that gives its rows the output's columns.
    pub(crate) inputs: Vec<(Side, Projection)>,
    /// How those rows must be partitioned, so that rows that match are in the same partition.
    pub(crate) partitioning: Partitioning,
    pub(crate) operator: StatefulOperator,
}

/// Maps the output's columns to those of the two sides.
struct JoinColumns<'a> {
    parents: [&'a Parent; 2],
    /// For each join condition, the index of its column in the left and in the right side.
    pairs: Vec<[usize; 2]>,
    /// For each output column after `event_time`, its side and its index in that side.
    origins: Vec<(Side, usize)>,
}

impl CheckedJoin {
    pub(crate) fn check(
        join: &Join,
        parents: [&Parent; 2],
        precision: Precision,
        at: usize,
    ) -> Result<Self, Diagnostic> {
        let pairs = pairs(join, parents, precision)?;
        let shows_left_time = matches!(join.kind, JoinKind::Within(_));
        let left = (usize::from(!shows_left_time)..parents[0].width)
            .map(|position| (Side::Left, position));
        let is_shown =
            |position: &usize| *position == 0 || pairs.iter().all(|pair| pair[1] != *position);
        let origins = left
            .chain((0..parents[1].width).filter(is_shown).map(|position| (Side::Right, position)))
            .collect();
        let columns = JoinColumns { parents, pairs, origins };
        let streams = [Side::Left, Side::Right]
            .into_iter()
            .filter(|side| join.kind != JoinKind::Table(*side));
        let inputs: Vec<_> =
            streams.map(|side| Ok((side, columns.projection(side, at)?))).try_collect()?;
        let schema = inputs[0].1.schema.clone();
        let names = |positions: &[usize]| {
            positions.iter().map(|position| schema.columns()[*position].name.clone()).collect()
        };
        let (partitioning, operator) = match join.kind {
            JoinKind::Within(within) => {
                let key =
                    columns.pairs.iter().map(|pair| columns.position_of_key(pair)).collect_vec();
                let count =
                    parents.iter().map(|parent| parent.layout.partitioning.count).fold(1, u16::max);
                let partitioning = Partitioning { count, key: names(&key) };
                let within = time::nanos(within);
                let right_start = parents[0].width + 1;
                (
                    partitioning,
                    StatefulOperator::Interval(IntervalJoin {
                        schema: schema.clone(),
                        key,
                        right_start,
                        within,
                        outer: join.outer,
                        late: LateRule::new(join.late, Parent::shortest_retention(parents)),
                    }),
                )
            }
            JoinKind::Table(side) => {
                let lookup = columns.lookup(join, side, &schema)?;
                let of_table = &parents[side as usize].layout.partitioning;
                let key = columns.positions_of(side, &of_table.key).unwrap_or_default();
                (
                    Partitioning { count: of_table.count, key: names(&key) },
                    StatefulOperator::Lookup(Box::new(lookup)),
                )
            }
        };
        Ok(Self { schema, inputs, partitioning, operator })
    }
}

/// Resolves each join condition to the index of its column in the left and in the right side.
fn pairs(
    join: &Join,
    parents: [&Parent; 2],
    precision: Precision,
) -> Result<Vec<[usize; 2]>, Diagnostic> {
    let scopes = parents.map(|parent| parent.original_scope(precision));
    let mut pairs: Vec<[usize; 2]> = Vec::new();
    for [left, right] in &join.columns {
        let pair = [
            scopes[0].position(left.at, &left.value)?,
            scopes[1].position(right.at, &right.value)?,
        ];
        let [one, other] = [0, 1].map(|side| scopes[side].schema.columns()[pair[side]].kind);
        let message = if pair.contains(&0) {
            "event_time cannot be a join's key; use within, or project it under another name"
                .to_owned()
        } else if pairs.iter().any(|known| known[0] == pair[0] || known[1] == pair[1]) {
            "a column can be in only one of a join's conditions".to_owned()
        } else if one != other {
            format!(
                "{:?} is {one} but {:?} is {other}; project one side to the other's type first",
                left.value, right.value
            )
        } else {
            pairs.push(pair);
            continue;
        };
        return Err(Diagnostic::new(left.at, message));
    }
    Ok(pairs)
}

impl JoinColumns<'_> {
    /// Builds the projection for one side's rows, with nulls in the other side's columns. The
    /// output omits the right side's key, so right rows carry their key in the left side's key
    /// columns.
    fn projection(&self, side: Side, at: usize) -> Result<Projection, Diagnostic> {
        let column = |&(origin, position): &(Side, usize)| {
            let source = &self.parents[origin as usize].layout.schema.columns()[position];
            let pair =
                || self.pairs.iter().find(|pair| origin == Side::Left && pair[0] == position);
            let own = if origin == side { Some(position) } else { pair().map(|pair| pair[1]) };
            let prefix = if origin == Side::Left { "l" } else { "r" };
            let name = format!("{prefix}_{}", source.name).parse().at(at)?;
            let value = own.map_or_else(
                || TypedExpr::null(source.kind),
                |own| TypedExpr::column(own, source.kind),
            );
            Ok((Column { name, ..source.clone() }, value))
        };
        Projection::new(self.origins.iter().map(column).try_collect()?).at(at)
    }

    /// Returns the index of the output column that holds a condition's key.
    fn position_of_key(&self, pair: &[usize; 2]) -> usize {
        1 + self.origins.iter().take_while(|origin| **origin != (Side::Left, pair[0])).count()
    }

    /// Returns the output indices of these columns of a side, or `None` if one of them is not in a
    /// join condition.
    fn positions_of(&self, side: Side, names: &[Name]) -> Option<Vec<usize>> {
        let position =
            |name: &Name| {
                let position = self.parents[side as usize].layout.schema.position(name)?;
                Some(self.position_of_key(
                    self.pairs.iter().find(|pair| pair[side as usize] == position)?,
                ))
            };
        names.iter().map(position).collect()
    }

    fn lookup(&self, join: &Join, side: Side, schema: &Schema) -> Result<LookupJoin, Diagnostic> {
        let layout = &self.parents[side as usize].layout;
        let name = &join.sides[side as usize];
        let StreamKind::Table { key } = &layout.kind else {
            return Err(Diagnostic::new(
                name.at,
                "this is not a table; define one with (store table by …)",
            ));
        };
        let positions = self
            .positions_of(side, key)
            .filter(|positions| positions.len() == self.pairs.len())
            .ok_or_else(|| {
                let at = join.columns[0][side as usize].at;
                Diagnostic::new(
                    at,
                    format_args!("a table is joined by exactly its key, which is {key:?}"),
                )
            })?;
        let is_filled = |(index, (origin, _)): &(usize, &(Side, usize))| {
            *origin == side && !positions.contains(index)
        };
        let fills = (1..)
            .zip(&self.origins)
            .filter(is_filled)
            .map(|(index, (_, position))| (index, *position))
            .collect();
        Ok(LookupJoin {
            schema: schema.clone(),
            table_side: side,
            table: layout.clone(),
            key: positions,
            fills,
            is_outer: join.outer.is_some(),
        })
    }
}
