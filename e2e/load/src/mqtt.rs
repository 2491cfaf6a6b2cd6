//! A fleet of devices that publish readings at QoS 1, to Runnel or to any broker.

use std::{num::NonZeroU16, time::Instant};

use anyhow::{Result, bail};
use futures::{SinkExt, TryStreamExt, future::try_join_all};
use rmqtt_codec::{
    types::{Publish, QoS},
    v3::{Codec, Connect, Packet},
};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_util::codec::Framed;

use crate::target::Target;

const DEVICES: usize = 200;
const START_MS: usize = 1_790_000_000_000;

type Link = Framed<TcpStream, Codec>;

/// Publishes this many messages in all. Each device keeps `target.depth` of them in flight.
pub(crate) async fn publish(target: &Target, messages: usize) -> Result<Value> {
    let links = try_join_all((0..DEVICES).map(|device| connect(&target.address, device))).await?;
    let began = Instant::now();
    let devices = links
        .into_iter()
        .enumerate()
        .map(|(device, link)| run(link, device, messages / DEVICES, target.depth));
    try_join_all(devices).await?;
    Ok(json!({ "seconds": began.elapsed().as_secs_f64() }))
}

async fn connect(address: &str, device: usize) -> Result<Link> {
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    let mut link = Framed::new(socket, Codec::default());
    let connect = Connect { clean_session: true, ..Connect::default() };
    link.send(connect.client_id(format!("sensor-{device:05}")).into()).await?;
    link.try_next().await?;
    Ok(link)
}

async fn run(mut link: Link, device: usize, count: usize, depth: usize) -> Result<()> {
    let topic = format!("plant/site-{}/sensor-{device:05}/telemetry", device / 20);
    for number in 0..count + depth {
        if number >= depth
            && !matches!(link.try_next().await?, Some((Packet::PublishAck { .. }, _)))
        {
            bail!("a message was not acknowledged");
        }
        if number < count {
            let payload = format!(
                r#"{{"ts":{},"temperature":{}.5,"humidity":{},"state":"running"}}"#,
                START_MS + number,
                (device + number) % 90,
                number % 100
            );
            let packet_id = NonZeroU16::new((number % 60_000 + 1) as u16);
            let message = Publish {
                dup: false,
                retain: false,
                qos: QoS::AtLeastOnce,
                topic: topic.as_str().into(),
                packet_id,
                payload: payload.into(),
                properties: None,
            };
            link.send(message.into()).await?;
        }
    }
    Ok(())
}
