//! Which versions of a node can form a cluster together.

/// The RPCs that a node uses with its peers. Nodes with different protocols refuse each other's
/// calls.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum PeerProtocol {
    /// The protocol of 0.1.0.
    Legacy,
    /// The protocol of 0.2.0 and later, which stays compatible from one version to the next.
    Current,
}

impl PeerProtocol {
    /// Returns the protocol of a node that reports `version`, or `None` if that is not a version
    /// number.
    pub(crate) fn of(version: &str) -> Option<Self> {
        let mut numbers = version.split('.').map(str::parse::<u64>);
        let major = numbers.next()?.ok()?;
        let minor = numbers.next()?.ok()?;
        Some(if (major, minor) < (0, 2) { Self::Legacy } else { Self::Current })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_versions_before_0_2_are_legacy() {
        for version in ["0.1.0", "0.1.7"] {
            assert_eq!(PeerProtocol::of(version), Some(PeerProtocol::Legacy), "{version}");
        }
        for version in ["0.2.0", "0.2.0-rc.1", "0.10.0", "1.0.0", "1.1.0"] {
            assert_eq!(PeerProtocol::of(version), Some(PeerProtocol::Current), "{version}");
        }
        for text in ["", "0", "latest"] {
            assert_eq!(PeerProtocol::of(text), None, "{text}");
        }
    }
}
