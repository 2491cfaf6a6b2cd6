//! The generated messages and services, with the formatting that is written by hand.

use std::fmt;

tonic::include_proto!("runnel.v1");

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.kind, self.namespace, self.name)
    }
}

/// Leaves out the password, so that it cannot reach a log.
impl fmt::Debug for UserDeclaration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UserDeclaration")
            .field("name", &self.name)
            .field("system", &self.system)
            .field("grants", &self.grants)
            .field("metrics", &self.metrics)
            .finish_non_exhaustive()
    }
}
