//! Migrates a backup while it is being restored. The file itself is never changed.

use runnel_consensus::Page;
use runnel_storage::{FORMAT_VERSION, Result};

use crate::format_1;

/// Brings a page of the catalog's state from `format` to the current one. A region's pages need no
/// change.
pub fn migrate_catalog_page(page: &mut Page, format: u32) -> Result<()> {
    if format == FORMAT_VERSION {
        return Ok(());
    }
    for (key, value) in &mut page.records {
        if let Some(rewritten) = format_1::catalog_value(key, value)? {
            *value = rewritten;
        }
    }
    Ok(())
}
