//! Subscribes to an MQTT broker at QoS 1, in a session that outlasts the connection.

use std::{sync::Arc, time::Duration};

use anyhow::{Context as _, Result, bail};
use rumqttc::{
    AsyncClient, ConnectionError, Event, EventLoop, MqttOptions, Packet, Publish, QoS,
    SubscribeFilter, SubscribeReasonCode, TlsConfiguration, Transport,
};
use runnel_crds::MqttFeed;
use runnel_model::time;
use runnel_outside::Secret;
use tokio::sync::{
    OwnedSemaphorePermit, Semaphore,
    mpsc::{self, Receiver, Sender},
};
use tokio_util::task::AbortOnDropHandle;
use url::Url;
use uuid::Uuid;

use super::feed::{BATCH_BYTES, BATCH_MESSAGES, Batch, Context, Feed, Received};
use crate::status::Stalled;

const KEEP_ALIVE: Duration = Duration::from_secs(30);
/// The most that MQTT allows. A message that was refused for its size would come again for ever.
const PACKET_BYTES: usize = 268_435_455;
/// No more messages than this can await their acknowledgement, so queueing one never waits.
const PACKET_IDS: usize = 1 << 16;
/// The messages that are read ahead while a batch is being stored.
const QUEUED_PACKETS: usize = 1_024;
const QUEUED_BYTES: usize = 16 << 20;

/// A packet, with its share of [`QUEUED_BYTES`].
type Queued = Result<(Packet, Option<OwnedSemaphorePermit>), ConnectionError>;
type Packets = Receiver<Queued>;

pub(crate) struct Subscriber {
    client: AsyncClient,
    packets: Packets,
    filters: Vec<String>,

    unacknowledged: Vec<Publish>,
    writer: u128,
    sequence: u64,
    _connection: AbortOnDropHandle<()>,
}

impl Feed for Subscriber {
    type Settings = MqttFeed;
    const HAS_MQTT_TOPICS: bool = true;

    async fn open(
        settings: &MqttFeed,
        secret: &Secret,
        Context { job, .. }: Context<'_>,
    ) -> Result<Self> {
        if let Some(filter) = settings.topics.iter().find(|filter| !rumqttc::valid_filter(filter)) {
            bail!(Stalled(format!("{filter:?} is not a topic filter of MQTT")));
        }
        let default_id = format!("runnel.{}.{}", job.owner.namespace, job.owner.name);
        let options =
            options(&settings.url, settings.client_id.clone().unwrap_or(default_id), secret)?;
        let (client, events) = AsyncClient::new(options, PACKET_IDS);
        let (sender, mut packets) = mpsc::channel(QUEUED_PACKETS);
        let connection = AbortOnDropHandle::new(tokio::spawn(forward(events, sender)));
        let Packet::ConnAck(_) = next(&mut packets).await? else {
            bail!("the broker did not greet")
        };
        let filters = settings
            .topics
            .iter()
            .map(|filter| SubscribeFilter::new(filter.clone(), QoS::AtLeastOnce));
        client.subscribe_many(filters).await?;
        Ok(Self {
            client,
            packets,
            filters: settings.topics.clone(),

            unacknowledged: Vec::new(),
            writer: Uuid::new_v4().as_u128(),
            sequence: 0,
            _connection: connection,
        })
    }

    async fn read(&mut self, _: Context<'_>) -> Result<Batch> {
        let mut messages = Vec::new();
        let mut bytes = 0;
        while self.unacknowledged.is_empty()
            || !self.packets.is_empty()
                && self.unacknowledged.len() < BATCH_MESSAGES
                && bytes < BATCH_BYTES
        {
            match next(&mut self.packets).await? {
                Packet::Publish(publish) => {
                    bytes += publish.payload.len();
                    messages.extend(self.receive(&publish));
                    self.unacknowledged.push(publish);
                }
                Packet::SubAck(answer) => {
                    let granted = SubscribeReasonCode::Success(QoS::AtLeastOnce);
                    if let Some((filter, _)) = self
                        .filters
                        .iter()
                        .zip(answer.return_codes)
                        .find(|(_, code)| *code != granted)
                    {
                        bail!("the broker refuses a subscription to {filter:?} at QoS 1");
                    }
                }
                _ => {}
            }
        }
        Ok(Batch { writer: self.writer, messages })
    }

    async fn acknowledge(&mut self, _: Context<'_>) -> Result<()> {
        for publish in self.unacknowledged.drain(..) {
            // This fails only if the connection has ended, whose cause the next read gives.
            let _ = self.client.ack(&publish).await;
        }
        Ok(())
    }
}

impl Subscriber {
    /// Leaves out a message of a filter that the spec no longer has.
    fn receive(&mut self, Publish { topic, payload, .. }: &Publish) -> Option<Received> {
        self.filters.iter().any(|filter| matches(filter, topic)).then(|| {
            self.sequence += 1;
            Received {
                topic: topic.clone(),
                payload: payload.clone(),
                time_nanos: time::now(),
                sequence: self.sequence,
            }
        })
    }
}

fn options(url: &str, client_id: String, secret: &Secret) -> Result<MqttOptions> {
    let url = Url::parse(url)?;
    let has_tls = url.scheme() == "mqtts";
    let host = url.host_str().context("the URL names no host")?;
    let mut options =
        MqttOptions::new(client_id, host, url.port().unwrap_or(if has_tls { 8883 } else { 1883 }));
    options
        .set_clean_session(false)
        .set_manual_acks(true)
        .set_keep_alive(KEEP_ALIVE)
        .set_max_packet_size(PACKET_BYTES, PACKET_BYTES);
    if let Some(user) = secret.get("username") {
        options.set_credentials(user, secret.get("password").unwrap_or_default());
    }
    if has_tls {
        options.set_transport(Transport::Tls(TlsConfiguration::Rustls(Arc::new(secret.tls()?))));
    }
    Ok(options)
}

/// It never reconnects, since an acknowledgement of the old connection could name another message on the new one.
async fn forward(mut events: EventLoop, packets: Sender<Queued>) {
    let room = Arc::new(Semaphore::new(QUEUED_BYTES));
    loop {
        match events.poll().await {
            Ok(Event::Outgoing(_)) => {}
            Ok(Event::Incoming(packet)) => {
                let share = room
                    .clone()
                    .acquire_many_owned(packet.size().min(QUEUED_BYTES) as u32)
                    .await
                    .ok();
                drop(packets.send(Ok((packet, share))).await);
            }
            Err(error) => return drop(packets.send(Err(error)).await),
        }
    }
}

async fn next(packets: &mut Packets) -> Result<Packet> {
    packets
        .recv()
        .await
        .context("the connection has ended")?
        .map(|(packet, _)| packet)
        .context("cannot read from the MQTT broker")
}

/// The library's own function matches no topic that starts with `$`, and knows no shared subscription.
fn matches(filter: &str, topic: &str) -> bool {
    let shared = filter.strip_prefix("$share/").and_then(|rest| Some(rest.split_once('/')?.1));
    let mut levels = topic.split('/');
    for wanted in shared.or(filter.strip_prefix("$queue/")).unwrap_or(filter).split('/') {
        match (wanted, levels.next()) {
            ("#", _) => return true,
            (_, Some(level)) if wanted == "+" || wanted == level => {}
            _ => return false,
        }
    }
    levels.next().is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_matches_as_a_broker_would_have_it() {
        for (filter, topic) in
            [("a/#", "a"), ("a/+/c", "a//c"), ("$SYS/#", "$SYS/up"), ("$share/g/a/+", "a/b")]
        {
            assert!(matches(filter, topic), "{filter}");
        }
        for (filter, topic) in [("a/+", "a"), ("a/+", "a/b/c"), ("a/#", "b")] {
            assert!(!matches(filter, topic), "{filter}");
        }
    }
}
