//! The stateless operators, `filter` and `project`, and how they run on changes.

use arrow::array::{Array, AsArray, BooleanArray};
use runnel_expression::{Frame, Scope, TypedExpr};
use runnel_model::{Invalid, Name, Schema, ipc};
use runnel_rows::{Action, Changes, Rows};
use runnel_syntax::{Diagnostic, Expr};

use crate::{
    budget::CHUNK_ROWS,
    projection::{Projection, check_condition},
    refusal::Refusal,
};

#[derive(Debug, Clone)]
pub enum Transform {
    Filter(TypedExpr),
    Project(Projection),
}

impl Transform {
    pub fn filter(scope: &Scope, condition: &Expr) -> Result<Self, Diagnostic> {
        check_condition(scope, condition, "a filter").map(Self::Filter)
    }
}

/// Transforms that run one after another.
#[derive(Debug, Clone)]
pub struct Transforms {
    /// The schema of the output rows.
    schema: Schema,
    steps: Vec<Transform>,
    /// Whether a tombstone passes a filter whose condition is null, as any condition on its missing
    /// value is, and keeps its time if the new one is null. That is so on the way to a table, where it must delete its key.
    pub spares_tombstones: bool,
}

/// The result of some transforms.
pub struct Transformed {
    pub changes: Changes,
    /// For each change, the index of the input row that it came from.
    pub origins: Vec<u32>,
    /// How many of the input's first rows were used.
    pub taken: usize,
    pub failures: Vec<Refusal>,
}

/// Rows on their way through the transforms, and the index of each in the input.
#[derive(Clone)]
struct Part {
    rows: Rows,
    origins: Vec<u32>,
}

impl Transforms {
    pub fn none(schema: &Schema) -> Self {
        Self { schema: schema.clone(), steps: Vec::new(), spares_tombstones: false }
    }

    pub fn push(&mut self, transform: Transform) {
        if let Transform::Project(projection) = &transform {
            self.schema = projection.schema.clone();
        }
        self.steps.push(transform);
    }

    /// The columns of the output.
    pub fn schema(&self) -> &Schema {
        &self.schema
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    /// Estimates how many 8-byte cells the projections compute for each row, not counting text that
    /// is passed through.
    pub fn cells_per_row(&self) -> usize {
        self.projections()
            .map(|projection| projection.expressions.len() + projection.constant_bytes() / 8)
            .sum()
    }

    pub fn has_filter(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Transform::Filter(_)))
    }

    pub fn sets_time(&self) -> bool {
        self.projections().any(Projection::sets_time)
    }

    /// Whether any of these output columns depends on `now()`.
    pub fn depends_on_clock(&self, names: &[Name]) -> bool {
        let columns = self.projections().fold(Vec::new(), |columns, projection| {
            projection
                .expressions
                .iter()
                .map(|expression| expression.reads_clock(&columns))
                .collect()
        });
        names.iter().any(|name| {
            self.schema.position(name).is_some_and(|index| columns.get(index) == Some(&true))
        })
    }

    /// Transforms `input` chunk by chunk, until the output reaches `max_bytes`.
    pub fn run(
        &self,
        input: &Changes,
        now_nanos: i64,
        max_bytes: usize,
    ) -> Result<Transformed, Invalid> {
        let mut failures = Vec::new();
        if self.is_empty() {
            let origins = (0..input.count() as u32).collect();
            return Ok(Transformed {
                changes: input.clone(),
                origins,
                taken: input.count(),
                failures,
            });
        }
        let mut parts: Vec<Part> = Vec::new();
        let mut taken = 0;
        let mut bytes = 0;
        while taken < input.count() && bytes < max_bytes {
            let count = CHUNK_ROWS.min(input.count() - taken);
            let origins = (taken as u32..(taken + count) as u32).collect();
            let mut chunk = Part { rows: input.rows.slice(taken, count), origins };
            if let Some(marks) = &input.marks {
                let marks = marks[taken..][..count].iter();
                chunk =
                    chunk.filter(&marks.map(|mark| mark.action != Action::Withdraw).collect())?;
            }
            let earlier_parts = parts.len();
            self.run_isolating(chunk, input, now_nanos, &mut parts, &mut failures);
            let new_parts = parts[earlier_parts..].iter();
            bytes += new_parts.map(|part| ipc::data_bytes(&part.rows.batch)).sum::<usize>();
            taken += count;
        }
        // The row that a deletion repeats was reported when it came.
        failures.retain(|failure| !input.mark(failure.row as usize).action.is_removal());
        let rows = Rows::concat(&self.schema, parts.iter().map(|part| &part.rows))?;
        let origins = parts.into_iter().flat_map(|part| part.origins).collect();
        let (changes, origins) = input.slice(0, taken).derive(rows, origins)?;
        Ok(Transformed { changes, origins, taken, failures })
    }

    /// Transforms `part`, and skips the rows that fail. An Arrow kernel fails for a whole column, so
    /// those are found by bisecting the batch.
    fn run_isolating(
        &self,
        part: Part,
        input: &Changes,
        now_nanos: i64,
        passed: &mut Vec<Part>,
        failures: &mut Vec<Refusal>,
    ) {
        let frame = Frame::new(&part.rows, now_nanos);
        let run = |part: Part, step| self.run_step(step, part, &frame, input);
        match (self.steps.iter().try_fold(part.clone(), run), &part.origins[..]) {
            (Ok(part), _) => passed.push(part),
            (Err(_), []) => {}
            (Err(cause), [origin]) => failures.push(Refusal::failed(*origin as usize, cause)),
            (Err(_), origins) => {
                let (first, second) = origins.split_at(origins.len() / 2);
                for (start, half) in [(0, first), (first.len(), second)] {
                    let half =
                        Part { rows: part.rows.slice(start, half.len()), origins: half.into() };
                    self.run_isolating(half, input, now_nanos, passed, failures);
                }
            }
        }
    }

    fn run_step(
        &self,
        step: &Transform,
        part: Part,
        frame: &Frame<'_>,
        input: &Changes,
    ) -> Result<Part, Invalid> {
        let frame = frame.with_rows(&part.rows);
        let is_spared = |row: usize| {
            self.spares_tombstones
                && input.mark(part.origins[row] as usize).action == Action::Tombstone
        };
        match step {
            Transform::Project(projection) => {
                Ok(Part { rows: projection.run(&frame, is_spared)?, ..part })
            }
            Transform::Filter(condition) => {
                let truth = condition.evaluate(&frame)?;
                if !self.spares_tombstones || input.marks.is_none() {
                    return part.filter(truth.as_boolean());
                }
                let truths = truth.as_boolean().iter().enumerate();
                part.filter(&truths.map(|(row, truth)| truth.unwrap_or(is_spared(row))).collect())
            }
        }
    }

    fn projections(&self) -> impl Iterator<Item = &Projection> {
        self.steps.iter().filter_map(|step| match step {
            Transform::Project(projection) => Some(projection),
            Transform::Filter(_) => None,
        })
    }
}

impl Part {
    fn filter(&self, keep: &BooleanArray) -> Result<Self, Invalid> {
        let kept = keep.values().set_indices().filter(|row| keep.is_valid(*row));
        let origins = kept.map(|row| self.origins[row]).collect();
        Ok(Self { rows: self.rows.filter(keep)?, origins })
    }
}
