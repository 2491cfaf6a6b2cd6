//! Loads a certificate authority from a Secret, and stores it there.

use k8s_openapi::jiff::Timestamp;
use runnel_certificates::authority::Authority;
use runnel_crds::DeletionPolicy;

use super::{managed::ManagedSecret, reader::SecretReader};
use crate::{error::Failure, status::problem::Problem};

impl SecretReader {
    pub(crate) fn authority(&self) -> Result<Authority, Problem> {
        let own = self.key_pair("ca.crt", "ca.key")?;
        Ok(Authority {
            own,
            previous: self.text("previous.crt"),
            cross_signed: self.text("bridge.crt"),
        })
    }
}

impl ManagedSecret {
    /// Returns the authority in the Secret, after creating or replacing it if need be. It is
    /// replaced when its renewal time has come, or when `renewal` (`tls.renewAuthority`) has a new
    /// value.
    pub(crate) async fn ensure_authority(
        self,
        renewal: Option<&str>,
        policy: DeletionPolicy,
        now: Timestamp,
    ) -> Result<Authority, Failure> {
        let last_renewal = self.current.text("renewal");
        let requested = renewal.filter(|text| !text.is_empty()).unwrap_or(&last_renewal);
        let authority =
            match self.current.get("ca.key").map(|_| self.current.authority()).transpose() {
                Ok(Some(current))
                    if requested == last_renewal && now < current.own.renewal_time() =>
                {
                    current
                }
                Ok(previous) => Authority::new(previous.as_ref(), now)?,
                Err(unusable) => return Err(Failure::Refused(unusable)),
            };
        let values = [
            ("ca.crt", &*authority.own.chain.concat()),
            ("ca.key", &authority.own.key),
            ("previous.crt", &authority.previous),
            ("bridge.crt", &authority.cross_signed),
            ("renewal", requested),
        ];
        self.write(&values, policy).await?;
        Ok(authority)
    }
}
