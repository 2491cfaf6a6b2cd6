//! An authority as a Secret holds it.

use k8s_openapi::jiff::Timestamp;

use super::Authority;
use crate::{
    controller::Failure,
    secrets::{Fate, Found, Kept},
    status::Problem,
};

impl Found {
    pub(crate) fn authority(&self) -> Result<Authority, Problem> {
        let own = self.key_pair("ca.crt", "ca.key")?;
        Ok(Authority { own, previous: self.text("previous.crt"), bridge: self.text("bridge.crt") })
    }
}

impl Kept {
    /// The authority in the Secret. It is replaced when it is due, or when `renewal` is a new text.
    pub(crate) async fn authority(
        self,
        renewal: Option<&str>,
        fate: Fate,
        now: Timestamp,
    ) -> Result<Authority, Failure> {
        let done = self.found.text("renewal");
        let asked = renewal.filter(|it| !it.is_empty()).unwrap_or(&done);
        let authority = match self.found.get("ca.key").map(|_| self.found.authority()).transpose() {
            Ok(Some(current)) if asked == done && now < current.own.renewal_time() => current,
            Ok(earlier) => Authority::new(earlier.as_ref(), now)?,
            Err(unusable) => return Err(Failure::Refused(unusable)),
        };
        let values = [
            ("ca.crt", &*authority.own.chain.concat()),
            ("ca.key", &authority.own.key),
            ("previous.crt", &authority.previous),
            ("bridge.crt", &authority.bridge),
            ("renewal", asked),
        ];
        self.write(&values, fate).await?;
        Ok(authority)
    }
}
