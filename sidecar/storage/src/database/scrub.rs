//! Reads everything in the database a page at a time, so that damage is found while peers can still
//! mend it. The parts of a [`ScrubPosition`] are the keyspaces, by id.

use std::ops::Bound;

use bytes::Bytes;
use fjall::Keyspace;

use crate::{
    damage::BadPayloads,
    database::parts::Parts,
    engine::ScrubPosition,
    error::{Error, Result},
    payload::PayloadKey,
};

const PAGE_BYTES: usize = 1 << 20;
/// What an item counts for on top of its bytes, since small ones take time too.
const ITEM_OVERHEAD_BYTES: usize = 256;

impl Parts {
    pub(crate) fn scrub(
        &self,
        from: Option<ScrubPosition>,
        bad: &BadPayloads,
    ) -> Result<(usize, Option<ScrubPosition>)> {
        let mut keyspaces = self.keyspaces.all();
        keyspaces.sort_by_key(Keyspace::id);
        let last_part = keyspaces.last().map_or(0, Keyspace::id);
        let from = from.unwrap_or(ScrubPosition { last_part, ..ScrubPosition::default() });
        let unread = from.part..=from.last_part;
        let Some(keyspace) = keyspaces.iter().find(|keyspace| unread.contains(&keyspace.id()))
        else {
            return Ok((0, None));
        };
        let mut bytes = 0;
        let after = from.after.filter(|_| keyspace.id() == from.part);
        let after =
            match self.folder.record_damage(self.read_page(keyspace, after, bad, &mut bytes)) {
                Err(Error::Damaged(_)) => None,
                read => read?,
            };
        let part = keyspace.id() + u64::from(after.is_none());
        Ok((bytes, Some(ScrubPosition { part, after, last_part: from.last_part })))
    }

    /// Returns the last key of the page, or `None` at the keyspace's end.
    fn read_page(
        &self,
        keyspace: &Keyspace,
        after: Option<Bytes>,
        bad: &BadPayloads,
        bytes: &mut usize,
    ) -> Result<Option<Bytes>> {
        let segment = self.segments().with_keyspace(keyspace);
        for item in
            keyspace.range((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded))
        {
            let (key, value_bytes) = match &segment {
                Some(segment) => {
                    let key = item.key()?;
                    let (namespace, payload) = PayloadKey::from_bytes(segment.class, &key)?;
                    let rows = self.segments().get_unless_replaced(segment, namespace, &payload);
                    let rows = bad.note(namespace, &payload, rows);
                    (key, rows.ok().flatten().map_or(0, |rows| rows.len()))
                }
                None => item.into_inner().map(|(key, value)| (key, value.len()))?,
            };
            *bytes += key.len() + value_bytes + ITEM_OVERHEAD_BYTES;
            if *bytes >= PAGE_BYTES {
                return Ok(Some(key.into()));
            }
        }
        Ok(None)
    }
}
