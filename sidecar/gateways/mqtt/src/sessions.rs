//! What a node remembers of a client between its connections: its messages of QoS 2 that it may send again.

use std::{
    collections::{BTreeMap, HashMap},
    num::NonZeroU16,
    sync::Arc,
    time::Duration,
};

use futures::{channel::oneshot::Receiver, future::Shared};
use indexmap::IndexMap;
use parking_lot::Mutex;
use runnel_env::Instant;
use runnel_error::Result;
use runnel_model::{Label, limits};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::{publication::Stored, wire::MAX_IN_FLIGHT};

/// Each user has its own clients' ids, so that none can end another's connections.
pub(crate) type ClientId = (Label, String);
pub(crate) type Outcome = Shared<Receiver<Result<Stored>>>;

/// One connection's hold on a session.
#[derive(Clone)]
pub(crate) struct Session {
    /// Cancelled when another connection takes the session, or it is forgotten.
    pub(crate) ended: CancellationToken,
    /// The messages of QoS 2 that have not been released, each with a digest. The oldest comes first.
    unreleased: Arc<Mutex<IndexMap<NonZeroU16, (Uuid, Outcome)>>>,
}

impl Session {
    /// The outcome of an earlier copy of this message, unless that has failed.
    pub(crate) fn earlier(&self, id: NonZeroU16, digest: Uuid) -> Option<Outcome> {
        let (known, outcome) = self.unreleased.lock().get(&id).cloned()?;
        (known == digest && matches!(outcome.peek(), None | Some(Ok(Ok(_))))).then_some(outcome)
    }

    pub(crate) fn hold(&self, id: NonZeroU16, digest: Uuid, outcome: Outcome) {
        let mut unreleased = self.unreleased.lock();
        unreleased.insert(id, (digest, outcome));
        if unreleased.len() > 2 * usize::from(MAX_IN_FLIGHT) {
            unreleased.shift_remove_index(0);
        }
    }

    pub(crate) fn release(&self, id: NonZeroU16) {
        self.unreleased.lock().shift_remove(&id);
    }
}

#[derive(Default)]
pub(crate) struct Sessions {
    /// Each with its place in `detached`, if it has no connection.
    all: HashMap<ClientId, (Session, Option<Expiry>)>,
    detached: BTreeMap<Expiry, ClientId>,
    detachments: u64,
}

/// When a session expires, and a number that makes this unique.
type Expiry = (Instant, u64);

impl Sessions {
    /// Ends the client's other connection, if it has one. Also returns whether its session goes on.
    pub(crate) fn attach(
        &mut self,
        client: ClientId,
        starts_clean: bool,
        now: Instant,
    ) -> (Session, bool) {
        self.forget_old(now);
        let earlier = self.remove(&client).filter(|_| !starts_clean);
        let goes_on = earlier.is_some();
        let unreleased = earlier.map(|earlier| earlier.unreleased).unwrap_or_default();
        let session = Session { ended: CancellationToken::new(), unreleased };
        self.all.insert(client, (session.clone(), None));
        (session, goes_on)
    }

    /// Keeps the session of a connection that has ended for `expiry`.
    pub(crate) fn detach(
        &mut self,
        client: &ClientId,
        session: &Session,
        expiry: Duration,
        now: Instant,
    ) {
        if let Some((_, place)) = self.all.get_mut(client).filter(|_| !session.ended.is_cancelled())
        {
            self.detachments += 1;
            self.detached.insert(*place.insert((now + expiry, self.detachments)), client.clone());
        }
        self.forget_old(now);
    }

    fn forget_old(&mut self, now: Instant) {
        while let Some(((expiry, _), client)) = self.detached.first_key_value()
            && (*expiry <= now || self.detached.len() > limits::MQTT_CONNECTIONS)
        {
            self.remove(&client.clone());
        }
    }

    fn remove(&mut self, client: &ClientId) -> Option<Session> {
        let (session, place) = self.all.remove(client)?;
        session.ended.cancel();
        place.and_then(|place| self.detached.remove(&place));
        Some(session)
    }
}

#[cfg(test)]
mod tests {
    use runnel_env::Env;

    use super::*;

    #[tokio::test]
    async fn a_session_passes_to_the_next_connection_until_it_expires() {
        const MINUTE: Duration = Duration::from_mins(1);
        let now = Env::seeded(0).now();
        let client = || (Label::root_user(), "pump".to_owned());
        let mut sessions = Sessions::default();
        let (first, _) = sessions.attach(client(), false, now);
        let (second, goes_on) = sessions.attach(client(), false, now);
        assert!(goes_on && first.ended.is_cancelled());

        sessions.detach(&client(), &first, Duration::ZERO, now);
        assert!(!second.ended.is_cancelled());
        sessions.detach(&client(), &second, MINUTE, now);
        let (third, goes_on) = sessions.attach(client(), false, now + MINUTE / 2);
        assert!(goes_on);
        sessions.detach(&client(), &third, MINUTE, now);
        assert!(!sessions.attach(client(), false, now + MINUTE).1);
    }
}
