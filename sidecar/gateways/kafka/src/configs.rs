//! The configs of a topic, as Kafka names them.

use itertools::Itertools;
use runnel_catalog::TopicConfig;
use runnel_model::{Invalid, Retention, invalid, limits};

const CLEANUP_POLICY: &str = "cleanup.policy";
const RETENTION_MS: &str = "retention.ms";
const RETENTION_BYTES: &str = "retention.bytes";

/// One config, and whether it can be changed.
pub(crate) struct Entry {
    pub(crate) name: &'static str,
    pub(crate) value: String,
    pub(crate) is_fixed: bool,
}

/// The configs of a topic with this many partitions. Kafka's limit in bytes is for each, and Runnel's for all.
pub(crate) fn describe(
    TopicConfig { retention, is_compacted, deletes }: TopicConfig,
    partitions: u16,
) -> [Entry; 6] {
    let policy = match is_compacted {
        true if !deletes => "compact",
        true => "compact,delete",
        false => "delete",
    };
    let limit = |limit: Option<u64>| limit.map_or_else(|| "-1".into(), |limit| limit.to_string());
    let entry = |name, value: String, is_fixed| Entry { name, value, is_fixed };
    [
        entry(CLEANUP_POLICY, policy.into(), false),
        entry(RETENTION_MS, limit(retention.ms), false),
        entry(
            RETENTION_BYTES,
            limit(retention.bytes.map(|bytes| bytes.div_ceil(partitions.into()))),
            false,
        ),
        entry("compression.type", "gzip".into(), true),
        entry("max.message.bytes", limits::ROW_BYTES.to_string(), true),
        entry("message.timestamp.type", "CreateTime".into(), true),
    ]
}

/// Applies `changes` to a topic's config. One without a value goes back to its default.
pub(crate) fn change<'a>(
    mut config: TopicConfig,
    partitions: u16,
    changes: impl IntoIterator<Item = (&'a str, Option<&'a str>)>,
) -> Result<TopicConfig, Invalid> {
    for (name, value) in changes {
        match name {
            CLEANUP_POLICY => {
                let policies = value.unwrap_or("delete").split(',').map(str::trim).collect_vec();
                if !policies.iter().all(|policy| ["compact", "delete"].contains(policy)) {
                    return Err(invalid!("{CLEANUP_POLICY} must be compact, delete or both"));
                }
                config.is_compacted = policies.contains(&"compact");
                config.deletes = policies.contains(&"delete");
            }
            RETENTION_MS => {
                config.retention = config.retention.with(None::<&str>, value.or(Some("-1")))?
            }
            RETENTION_BYTES => {
                let each = Retention::UNLIMITED.with(value, None::<&str>)?.bytes;
                config.retention.bytes = each.map(|bytes| bytes.saturating_mul(partitions.into()));
            }
            _ => match describe(config, partitions).into_iter().find(|entry| entry.name == name) {
                Some(entry) if value.is_none_or(|value| value == entry.value) => {}
                Some(entry) => return Err(invalid!("{name} is always {}", entry.value)),
                None => {
                    let name = &name[..name.floor_char_boundary(limits::NAME_BYTES)];
                    return Err(invalid!(
                        "{name:?} would have no effect; a topic has {CLEANUP_POLICY}, {RETENTION_MS} and {RETENTION_BYTES}"
                    ));
                }
            },
        }
    }
    Ok(config)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changed(changes: &[(&str, &str)]) -> Result<String, Invalid> {
        let changes = changes.iter().map(|(name, value)| (*name, Some(*value)));
        let entries = describe(change(TopicConfig::default(), 4, changes)?, 4);
        Ok(entries.iter().filter(|entry| !entry.is_fixed).map(|entry| &entry.value).join(" "))
    }

    #[test]
    fn configs_are_described_as_they_were_set() {
        let limits = [(RETENTION_MS, "5"), (RETENTION_BYTES, "7")];
        assert_eq!(changed(&limits).unwrap(), "delete 5 7");
        assert_eq!(
            changed(&[limits[0], (CLEANUP_POLICY, "compact"), limits[1]]).unwrap(),
            "compact 5 7"
        );
        assert_eq!(
            changed(&[limits[0], (CLEANUP_POLICY, "delete, compact")]).unwrap(),
            "compact,delete 5 -1"
        );
    }

    #[test]
    fn a_config_that_would_have_no_effect_is_refused() {
        for change in [
            ("segment.ms", "1"),
            ("compression.type", "zstd"),
            (CLEANUP_POLICY, "none"),
            (RETENTION_MS, "soon"),
        ] {
            assert!(changed(&[change]).is_err(), "{change:?}");
        }
    }
}
