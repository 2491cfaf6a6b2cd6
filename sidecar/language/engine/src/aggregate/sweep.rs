//! Removes the records that no row can need any more.

use std::collections::HashSet;

use itertools::Itertools;
use runnel_accumulator::Effect;
use runnel_model::{Invalid, invalid, time};
use runnel_rows::{
    RowId,
    state::Record,
    table_value::{decode_rows, written_nanos},
};

use super::{
    aggregation::{Aggregation, Storage},
    batch::Batch,
    group::{CLOSED_PREFIX, ENTRY_PREFIX, EntryOwner, closed_end},
    updates::{REMEMBERED_PREFIX, Update, Updates},
};
use crate::{budget::AGGREGATED_BYTES, context::OperatorContext};

impl Aggregation {
    /// Does a part of whichever sweeps are due.
    pub(crate) fn sweep(&self, context: &mut OperatorContext<'_>) -> Result<(), Invalid> {
        let now_nanos = context.now_nanos;
        if self.windows.is_some() && self.storage != Storage::EveryGroup {
            for (key, _) in
                context.state.sweep(CLOSED_PREFIX, self.late.lifetime_nanos, now_nanos)?
            {
                if closed_end(&key)? <= context.expiry.expired {
                    context.state.remove(key);
                }
            }
        }

        let lifetime = self.group_lifetime_nanos();
        let expires_readings = self.expires_readings().then_some(self.late.lifetime_nanos);
        let has_entries = self.reads.has_ids || self.measures.iter().any(|measure| measure.grows());
        if let Some(lifetime) = shorter(lifetime, expires_readings).filter(|_| has_entries) {
            let entries = context.state.sweep(ENTRY_PREFIX, lifetime, now_nanos)?;
            self.sweep_entries(entries, context)?;
        }
        if let Some(lifetime) = shorter(lifetime, self.reads.id_lifetime_nanos())
            && self.reads.has_ids
        {
            let remembered = context.state.sweep(REMEMBERED_PREFIX, lifetime, now_nanos)?;
            self.sweep_remembered(remembered, context)?;
        }
        Ok(())
    }

    /// About how long a group can be updated, if that is not for ever.
    fn group_lifetime_nanos(&self) -> Option<i64> {
        let is_kept = self.storage == Storage::EveryGroup && !self.state_grows && !self.late.drops;
        let correct_for = (self.windows.is_some() && !is_kept).then_some(self.late.lifetime_nanos);
        shorter(correct_for, self.retention.map(time::nanos))
    }

    /// A group without windows never closes, so its old readings expire one by one. Those that may be
    /// taken back must stay.
    fn expires_readings(&self) -> bool {
        self.windows.is_none()
            && !self.reads.has_ids
            && self.measures.iter().any(|measure| measure.keeps_readings())
    }

    fn sweep_entries(
        &self,
        entries: Vec<Record>,
        context: &mut OperatorContext<'_>,
    ) -> Result<(), Invalid> {
        let last_fired = context.state.last_fired()?.map(|(key, _)| key);
        let oldest_nanos = context.reached_nanos.saturating_sub(self.late.lifetime_nanos);
        let expires_readings = self.expires_readings();
        let owners: Vec<_> = entries.iter().map(|(key, _)| EntryOwner::of(key)).try_collect()?;
        let by_group = owners.iter().zip(&entries).chunk_by(|(owner, _)| (owner.end, owner.key));
        for ((end, key), entries) in &by_group {
            let group = self.find(end, key, last_fired.as_ref(), context)?;
            let incarnation = group.and_then(|group| group.stored.map(|_| group.state.incarnation));
            for (owner, (key, value)) in entries {
                let is_old_reading = expires_readings
                    && self
                        .measures
                        .get(owner.measure)
                        .is_some_and(|measure| measure.keeps_readings())
                    && written_nanos(value) < oldest_nanos;
                if is_old_reading || incarnation != Some(owner.incarnation) {
                    context.state.remove(key.clone());
                }
            }
        }
        Ok(())
    }

    /// Forgets the rows that their parent can no longer change, and those whose groups are all gone.
    fn sweep_remembered(
        &self,
        records: Vec<Record>,
        context: &mut OperatorContext<'_>,
    ) -> Result<(), Invalid> {
        let lifetime = self.reads.id_lifetime_nanos().unwrap_or(i64::MAX);
        let oldest_nanos = context.reached_nanos.saturating_sub(lifetime);
        let (settled, recent): (Vec<_>, Vec<_>) =
            records.into_iter().partition(|(_, value)| written_nanos(value) < oldest_nanos);
        self.sweep_rows(&settled, true, context)?;
        self.sweep_rows(&recent, false, context)
    }

    fn sweep_rows(
        &self,
        records: &[Record],
        are_settled: bool,
        context: &mut OperatorContext<'_>,
    ) -> Result<(), Invalid> {
        // What does not fit in this run is left for the next sweep.
        let Some(max_bytes) =
            AGGREGATED_BYTES.checked_sub(context.state.bytes + context.table.bytes)
        else {
            return Ok(());
        };
        if records.is_empty() {
            return Ok(());
        }
        let updates = self.settlements(records)?;
        let Some(mut batch) = Batch::gather(self, &updates, max_bytes, context)? else {
            let halves = records.chunks(records.len().div_ceil(2)).filter(|_| records.len() > 1);
            return halves
                .into_iter()
                .try_for_each(|half| self.sweep_rows(half, are_settled, context));
        };
        let mut in_use: HashSet<u32> = batch.members.iter().map(|(row, _)| *row).collect();
        if are_settled {
            in_use.clear();
            batch.apply(context)?;
            for group in batch.groups.iter().filter(|group| group.stored.is_some()) {
                self.store_state(group, context)?;
            }
        }
        for (_, (key, _)) in (0..).zip(records).filter(|(row, _)| !in_use.contains(row)) {
            context.state.remove(key.clone());
        }
        Ok(())
    }

    fn settlements(&self, records: &[Record]) -> Result<Updates, Invalid> {
        let update = |(key, value): &Record| {
            let id =
                RowId::from_bytes(&key[1..]).ok_or_else(|| invalid!("a stored id is damaged"))?;
            Update::of_remembered(Effect::Settle(id), 0, value)
        };
        let values = records.iter().map(|(_, value)| value.clone()).collect_vec();
        Ok(Updates {
            rows: decode_rows(&self.input, &[], &values)?,
            updates: records.iter().map(update).try_collect()?,
            refusals: Vec::new(),
        })
    }
}

fn shorter(one: Option<i64>, other: Option<i64>) -> Option<i64> {
    one.into_iter().chain(other).min()
}
