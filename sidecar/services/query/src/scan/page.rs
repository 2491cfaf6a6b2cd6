//! What a scan hands to a query.

use runnel_error::Result;
use runnel_language::{Layout, Rows};

/// A page that has been fetched. Calling it decodes the rows, which belongs on a blocking thread.
pub(super) type Page = Box<dyn FnOnce(&Layout) -> Result<Rows> + Send>;
