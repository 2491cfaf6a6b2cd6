//! Picks the connector that a spec asks for.

use anyhow::Result;
use runnel_client::{Client, Consumer};
use runnel_crds::{Connector, Feed, Sink, Source, Target};

use crate::{
    job::Job,
    sink::{self, delivery::deliver, mysql::Mysql, postgres::Postgres, sql::table::SqlTable},
    source::{self, intake::take_in},
    status::Stalled,
};

pub(crate) trait Runnable: Connector {
    /// The other system's name, and the topic or stream on Runnel's side.
    fn ends(&self) -> (&'static str, &str);

    /// Moves rows until something fails, or until it has to start over.
    async fn attempt(&self, job: &Job<'_>, client: &Client, consumer: &mut Consumer) -> Result<()>;
}

impl Runnable for Sink {
    fn ends(&self) -> (&'static str, &str) {
        let system = self.spec.target().map_or("", |target| match target {
            Target::Postgres(_) => "postgres",
            Target::Mysql(_) => "mysql",
            Target::ObjectStore(_) => "objectStore",
            Target::Kafka(_) => "kafka",
            Target::Http(_) => "http",
        });
        (system, &self.spec.topic)
    }

    async fn attempt(&self, job: &Job<'_>, client: &Client, consumer: &mut Consumer) -> Result<()> {
        let spec = &self.spec;
        match spec.target().map_err(Stalled)? {
            Target::Postgres(to) => {
                deliver::<SqlTable<Postgres>>(to, spec, job, client, consumer).await
            }
            Target::Mysql(to) => deliver::<SqlTable<Mysql>>(to, spec, job, client, consumer).await,
            Target::ObjectStore(to) => {
                deliver::<sink::object_store::Archive>(to, spec, job, client, consumer).await
            }
            Target::Kafka(to) => {
                deliver::<sink::kafka::Producer>(to, spec, job, client, consumer).await
            }
            Target::Http(to) => {
                deliver::<sink::http::Endpoint>(to, spec, job, client, consumer).await
            }
        }
    }
}

impl Runnable for Source {
    fn ends(&self) -> (&'static str, &str) {
        let system = self.spec.feed().map_or("", |feed| match feed {
            Feed::Mqtt(_) => "mqtt",
            Feed::Kafka(_) => "kafka",
        });
        (system, &self.spec.stream)
    }

    async fn attempt(&self, job: &Job<'_>, client: &Client, _: &mut Consumer) -> Result<()> {
        let stream = &self.spec.stream;
        match self.spec.feed().map_err(Stalled)? {
            Feed::Mqtt(from) => {
                take_in::<source::mqtt::Subscriber>(from, stream, job, client).await
            }
            Feed::Kafka(from) => take_in::<source::kafka::Reader>(from, stream, job, client).await,
        }
    }
}
