//! The numbers that status and the `SHOW` statements report.

use runnel_kafka::topic_name;
use runnel_language::syntax::create_topic_statement;
use runnel_model::{Mode, Schema};
use runnel_proto::{Column, OutputFigures, StreamFigures, SubscriptionFigures, TopicFigures};

use crate::{
    catalog::{Definition, KafkaSubscription, Origin, Stream, Subscription, Topic},
    region::{Bookmarked, Log, count_rows},
    view::View,
};

impl View {
    pub(crate) fn logs(&self, stream: &Stream) -> Vec<Log> {
        stream
            .partitions()
            .map(|it| self.regions[self.catalog.region_of(stream, it.index)].log(it))
            .collect()
    }

    pub(crate) fn stream_figures(&self, stream: &Stream) -> StreamFigures {
        let logs = self.logs(stream);
        StreamFigures {
            rows: logs.iter().map(Log::kept_rows).sum(),
            bytes: logs.iter().map(Log::kept_bytes).sum(),
            columns: columns(&stream.layout.schema),
        }
    }

    /// None while the definition waits for a parent.
    pub(crate) fn output_figures(&self, definition: &Definition) -> Option<OutputFigures> {
        let (logs, output) =
            (&definition.binding.as_ref()?.outputs, self.catalog.streams.find(&definition.name)?);
        let mut figures = OutputFigures {
            name: output.name.to_string(),
            kind: output.layout.kind.to_string(),
            columns: columns(&output.layout.schema),
            ..OutputFigures::default()
        };
        // A topic has no stage: what is written to it is its output.
        if output.origin != Origin::Pipeline {
            figures.rows_in = self.logs(output).iter().map(|log| log.end).sum();
            figures.rows_out = figures.rows_in;
        }
        for task in logs.iter().flat_map(|log| self.catalog.stage(*log)) {
            let state = &self.regions[task.input.region];
            let Some(progress) = state.progress(&task.input) else { continue };
            let log = state.log(task.input.partition);
            figures.lag_rows += progress.lag_rows(log);
            figures.lost_rows += count_rows(&progress.gaps(log));
            let is_first = task.reads_source || !logs.contains(&task.input.stream.id);
            figures.rows_in += if is_first { progress.rows_read } else { 0 };
            figures.rows_out += if task.output.id == output.id { progress.rows_out } else { 0 };
            figures.late_rows += progress.tally.late_rows;
            figures.failed_rows += progress.tally.failed_rows;
            figures.last_error = progress.tally.last_error.clone().or(figures.last_error);
        }
        Some(figures)
    }

    /// The event time before which the definition's last windows or join have let all go.
    pub(crate) fn closed_before(&self, definition: &Definition) -> Option<i64> {
        let mut stages =
            definition.binding.as_ref()?.outputs.iter().rev().map(|log| self.catalog.stage(*log));
        let tasks = stages.find(|tasks| tasks.iter().any(|it| it.stage.timing().is_some()))?;
        let closed =
            tasks.iter().map(|task| self.regions[task.input.region].clock(task.home()).closed);
        closed.min().filter(|nanos| *nanos > i64::MIN)
    }

    pub(crate) fn topic_figures(&self, topic: &Topic) -> TopicFigures {
        let subscriptions = self.catalog.subscriptions.of_topic(topic.id);
        TopicFigures {
            mode: topic.settings.mode().to_string(),
            matched_streams: self
                .catalog
                .streams_covered_by(topic)
                .iter()
                .map(|it| it.name.to_string())
                .collect(),
            create_statement: create_topic_statement(&topic.name, topic.settings.parameters()),
            subscriptions: subscriptions.map(|it| self.subscription_figures(it, topic)).collect(),
        }
    }

    /// A Kafka consumer keeps to itself what it has in hand and what it reads again.
    pub(crate) fn kafka_figures(
        &self,
        subscription: &KafkaSubscription,
    ) -> Option<SubscriptionFigures> {
        let (stream, consumers) = (
            self.catalog.streams.get(subscription.stream)?,
            self.activities.of(subscription.id).consumers,
        );
        let mut figures = SubscriptionFigures {
            id: subscription.label.clone(),
            topic: topic_name(&stream.name),
            group: subscription.group.to_string(),
            state: if consumers.is_empty() { "Idle" } else { "Active" }.into(),
            consumers: consumers.iter().map(ToString::to_string).collect(),
            ..SubscriptionFigures::default()
        };
        for partition in stream.partitions() {
            let state = &self.regions[self.catalog.region_of(stream, partition.index)];
            let (log, bookmarked) =
                (state.log(partition), state.bookmark(subscription.id, partition));
            figures.lag_rows += log.end - Bookmarked::first_pending(bookmarked, log);
            let Some(bookmarked) = bookmarked else { continue };
            figures.committed_rows += bookmarked.committed_rows;
            figures.lost_rows += bookmarked.lost_rows(log);
            figures.last_commit_nanos = figures.last_commit_nanos.max(Some(bookmarked.last.nanos));
        }
        Some(figures)
    }

    pub(crate) fn subscription_figures(
        &self,
        subscription: &Subscription,
        topic: &Topic,
    ) -> SubscriptionFigures {
        let activity = self.activities.of(subscription.id);
        let mut figures = SubscriptionFigures {
            id: subscription.label.clone(),
            topic: topic.name.to_string(),
            group: subscription.group.to_string(),
            consumers: activity.consumers.iter().map(ToString::to_string).collect(),
            in_flight_rows: activity.in_flight_rows(),
            redelivered_rows: activity.redelivered_rows,
            ..SubscriptionFigures::default()
        };
        for progress in self.regions.iter().flat_map(|state| state.all_progress_of(subscription.id))
        {
            figures.committed_rows += progress.rows_read;
            figures.lost_rows += progress.settled_lost_rows;
            figures.skipped_rows += progress.skipped_rows;
            figures.last_commit_nanos = figures.last_commit_nanos.max(progress.last_commit_nanos);
        }
        let (is_snapshot, mut has_started) = (topic.settings.mode() == Mode::Snapshot, true);
        for feed in self.catalog.feeds(subscription).iter() {
            let state = &self.regions[feed.region];
            let Some(progress) = state.progress(feed) else {
                has_started = false;
                continue;
            };
            // On a live topic, a row that is held back may never be due.
            let held_rows = if is_snapshot { progress.sampling.held_rows } else { 0 };
            let log = state.log(feed.partition);
            // What a consumer has in hand is not lost, although it could not come again.
            let gaps = progress.gaps(log);
            let in_hand = activity.in_flight_among(feed.partition, &gaps);
            figures.lag_rows += progress.lag_rows(log) + held_rows + in_hand;
            figures.lost_rows += count_rows(&gaps) - in_hand;
        }
        let is_complete = is_snapshot && has_started && figures.lag_rows == 0;
        figures.state = match (is_complete, figures.consumers.is_empty()) {
            (true, _) => "Completed",
            (false, true) => "Idle",
            (false, false) => "Active",
        }
        .into();
        figures
    }
}

pub(crate) fn columns(schema: &Schema) -> Vec<Column> {
    let describe = |column: &runnel_model::Column| Column {
        name: column.name.to_string(),
        r#type: column.kind.to_string(),
        category: column.category.to_string(),
    };
    schema.columns().iter().map(describe).collect()
}
