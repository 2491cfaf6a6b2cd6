/// The format of the data folders and backups that this version writes.
///
/// A folder of an older format opens, so that it can be migrated. A newer one is refused, because
/// its records would look damaged.
pub const FORMAT_VERSION: u32 = 2;
