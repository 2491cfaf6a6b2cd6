use itertools::Itertools;
use runnel_model::{
    Column, Name, Partitioning, Schema,
    time::{self, Precision},
};

use super::{IntervalJoin, Lookup};
use crate::{
    Diagnostic, Parent, StreamKind,
    diagnostic::Locate,
    expression::Typed,
    stage::Stateful,
    syntax::{Join, Partner, Side},
    transform::Projection,
};

/// A join whose types have been checked.
pub(crate) struct Joined {
    pub(crate) schema: Schema,
    /// For each side that is a stream: what gives its rows the result's columns.
    pub(crate) entries: Vec<(Side, Projection)>,
    /// How those rows must be spread to meet their matches.
    pub(crate) partitioning: Partitioning,
    pub(crate) operator: Stateful,
}

/// The result's columns after `event_time`, each as a position in one side.
struct Shape<'a> {
    parents: [&'a Parent; 2],
    /// For each condition, its position in each side.
    pairs: Vec<[usize; 2]>,
    origins: Vec<(Side, usize)>,
}

impl Joined {
    pub(crate) fn check(
        join: &Join,
        parents: [&Parent; 2],
        precision: Precision,
        at: usize,
    ) -> Result<Self, Diagnostic> {
        let pairs = pairs(join, parents, precision)?;
        let shows_left_time = matches!(join.partner, Partner::Within(_));
        let left = (usize::from(!shows_left_time)..parents[0].width).map(|it| (Side::Left, it));
        let is_shown =
            |position: &usize| *position == 0 || pairs.iter().all(|pair| pair[1] != *position);
        let origins = left
            .chain((0..parents[1].width).filter(is_shown).map(|it| (Side::Right, it)))
            .collect();
        let shape = Shape { parents, pairs, origins };
        let streams = [Side::Left, Side::Right]
            .into_iter()
            .filter(|side| join.partner != Partner::Table(*side));
        let entries: Vec<_> =
            streams.map(|side| Ok((side, shape.entry(side, at)?))).try_collect()?;
        let schema = entries[0].1.schema.clone();
        let names = |positions: &[usize]| {
            positions.iter().map(|it| schema.columns()[*it].name.clone()).collect()
        };
        let (partitioning, operator) = match join.partner {
            Partner::Within(within) => {
                let key = shape.pairs.iter().map(|pair| shape.position_of_key(pair)).collect_vec();
                let count = parents.iter().map(|it| it.layout.partitioning.count).fold(1, u16::max);
                let partitioning = Partitioning { count, key: names(&key) };
                let (within, right_start) = (time::nanos(within), parents[0].width + 1);
                (
                    partitioning,
                    Stateful::Interval(IntervalJoin {
                        schema: schema.clone(),
                        key,
                        right_start,
                        within,
                        outer: join.outer,
                    }),
                )
            }
            Partner::Table(side) => {
                let lookup = shape.lookup(join, side, &schema)?;
                let spread = &parents[side as usize].layout.partitioning;
                let key = shape.positions_of(side, &spread.key).unwrap_or_default();
                (Partitioning { count: spread.count, key: names(&key) }, Stateful::Lookup(lookup))
            }
        };
        Ok(Self { schema, entries, partitioning, operator })
    }
}

fn pairs(
    join: &Join,
    parents: [&Parent; 2],
    precision: Precision,
) -> Result<Vec<[usize; 2]>, Diagnostic> {
    let scopes = parents.map(|parent| parent.fixed_scope(precision));
    let mut pairs: Vec<[usize; 2]> = Vec::new();
    for [left, right] in &join.columns {
        let pair = [
            scopes[0].position(left.at, &left.value)?,
            scopes[1].position(right.at, &right.value)?,
        ];
        let [one, other] = [0, 1].map(|side| scopes[side].schema.columns()[pair[side]].kind);
        let fault = if pair.contains(&0) {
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
        return Err(Diagnostic::new(left.at, fault));
    }
    Ok(pairs)
}

impl Shape<'_> {
    /// The right side's key is not shown, so its rows carry it in the left side's columns.
    fn entry(&self, side: Side, at: usize) -> Result<Projection, Diagnostic> {
        let column = |&(origin, position): &(Side, usize)| {
            let source = &self.parents[origin as usize].layout.schema.columns()[position];
            let pair =
                || self.pairs.iter().find(|pair| origin == Side::Left && pair[0] == position);
            let own = if origin == side { Some(position) } else { pair().map(|pair| pair[1]) };
            let prefix = if origin == Side::Left { "l" } else { "r" };
            let name = format!("{prefix}_{}", source.name).parse().at(at)?;
            let value =
                own.map_or_else(|| Typed::null(source.kind), |it| Typed::column(it, source.kind));
            Ok((Column { name, ..source.clone() }, value))
        };
        Projection::new(self.origins.iter().map(column).try_collect()?).at(at)
    }

    fn position_of_key(&self, pair: &[usize; 2]) -> usize {
        1 + self.origins.iter().take_while(|it| **it != (Side::Left, pair[0])).count()
    }

    /// Where the result has these columns of a side. None unless each is in a condition.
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

    fn lookup(&self, join: &Join, side: Side, schema: &Schema) -> Result<Lookup, Diagnostic> {
        let (layout, name) = (&self.parents[side as usize].layout, &join.sides[side as usize]);
        let StreamKind::Table { key } = &layout.kind else {
            return Err(Diagnostic::new(
                name.at,
                "this is not a table; define one with (store table by …)",
            ));
        };
        let positions = self
            .positions_of(side, key)
            .filter(|it| it.len() == self.pairs.len())
            .ok_or_else(|| {
                let at = join.columns[0][side as usize].at;
                Diagnostic::new(
                    at,
                    format_args!("a table is joined by exactly its key, which is {key:?}"),
                )
            })?;
        let is_filled = |(place, (origin, _)): &(usize, &(Side, usize))| {
            *origin == side && !positions.contains(place)
        };
        let fills = (1..)
            .zip(&self.origins)
            .filter(is_filled)
            .map(|(place, (_, position))| (place, *position))
            .collect();
        Ok(Lookup {
            schema: schema.clone(),
            table_side: side,
            table: layout.schema.clone(),
            key: positions,
            fills,
            is_outer: join.outer.is_some(),
        })
    }
}
