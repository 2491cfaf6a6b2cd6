//! Computes the numbers that statuses, `SHOW` statements and metrics report, from a [`View`].

use std::sync::Arc;

use itertools::iproduct;
use runnel_catalog::{Definition, KafkaSubscription, Origin, Stream, Subscription, Topic};

use runnel_language::syntax::create_topic_statement;
use runnel_model::Mode;
use runnel_partitions::kept_from;
use runnel_proto::{OutputFigures, StreamFigures, SubscriptionFigures, TopicFigures};
use runnel_region::{KafkaProgress, Log, count_rows};
use runnel_write::columns;

use crate::view::View;

impl View {
    /// The log of each of the stream's partitions.
    pub(crate) fn logs(&self, stream: &Stream) -> Vec<Log> {
        let logs = stream.partitions().map(|partition| {
            self.regions[self.catalog.region_of(stream, partition.index)].log(partition)
        });
        logs.collect()
    }

    /// A stream's columns, and the number and size of its rows that have not expired.
    pub fn stream_figures(&self, stream: &Stream) -> StreamFigures {
        let logs = self.logs(stream);
        StreamFigures {
            rows: logs.iter().map(Log::kept_rows).sum(),
            bytes: logs.iter().map(Log::kept_bytes).sum(),
            held_bytes: self.held_bytes(stream),
            columns: columns(&stream.layout.schema),
        }
    }

    /// The size of the rows that are stored only because a reader has not finished them. It includes
    /// those between the stages of the definition that writes the stream.
    pub fn held_bytes(&self, stream: &Stream) -> u64 {
        let binding =
            self.catalog.definitions.find(&stream.name).and_then(|writer| writer.binding.as_ref());
        let stages =
            binding.iter().flat_map(|binding| binding.streams()).filter(|id| *id != stream.id);
        let streams =
            stages.filter_map(|id| self.catalog.streams.get(id)).map(Arc::as_ref).chain([stream]);
        let held = streams.flat_map(|stream| {
            let logs = stream.partitions().zip(self.logs(stream));
            logs.map(|(partition, log)| log.bytes_up_to(kept_from(stream, partition, log)))
        });
        held.sum()
    }

    /// A definition's figures, summed over all its stages, or `None` while it waits for a parent.
    pub fn output_figures(&self, definition: &Definition) -> Option<OutputFigures> {
        let stages: Vec<_> = definition.binding.as_ref()?.streams().collect();
        let output = self.catalog.streams.find(&definition.name)?;
        let mut figures = OutputFigures {
            name: output.name.to_string(),
            kind: output.layout.kind.to_string(),
            columns: columns(&output.layout.query_schema()),
            ..OutputFigures::default()
        };
        // A Kafka `topic` definition has no stage: what is written to it is its output.
        if output.origin != Origin::Pipeline {
            figures.rows_in = self.logs(output).iter().map(|log| log.end).sum();
            figures.rows_out = figures.rows_in;
        }
        for task in stages.iter().flat_map(|stage| self.catalog.stage(*stage)) {
            let state = &self.regions[task.input.region];
            let Some(progress) = state.progress(&task.input) else { continue };
            let log = state.log(task.input.partition);
            figures.lag_rows += progress.lag_rows(log);
            figures.lost_rows += count_rows(&progress.gaps(log));
            // Rows that pass between the definition's own stages count neither as in nor as out.
            if task.reads_source || !stages.contains(&task.input.stream.id) {
                figures.rows_in += progress.rows_read;
            }
            if task.output.id == output.id {
                figures.rows_out += progress.rows_out;
            }
            figures.late_rows += progress.skipped.late_rows;
            figures.failed_rows += progress.skipped.failed_rows;
            figures.dropped_rows += progress.skipped.late_rows + progress.skipped.failed_rows;
            figures.corrected_rows += progress.skipped.corrected_rows;
            figures.stale_rows += progress.skipped.stale_rows;
            figures.last_error = progress.skipped.last_error.clone().or(figures.last_error);
        }
        Some(figures)
    }

    /// The event time before which the definition's last stage with windows or a join has closed all
    /// its state, in every partition. It is `None` without such a stage, or before anything has closed.
    pub fn closed_before(&self, definition: &Definition) -> Option<i64> {
        let stages = &definition.binding.as_ref()?.outputs;
        let mut last_to_first = stages.iter().rev().map(|stage| self.catalog.stage(*stage));
        let tasks =
            last_to_first.find(|tasks| tasks.iter().any(|task| task.stage.timing().is_some()))?;
        let closed = tasks
            .iter()
            .map(|task| self.regions[task.input.region].clock(task.output_partition()).closed);
        closed.min().filter(|nanos| *nanos > i64::MIN)
    }

    /// The streams that a topic matches, and the figures of each of its subscriptions.
    pub fn topic_figures(&self, topic: &Topic) -> TopicFigures {
        let streams = self.catalog.streams_covered_by(topic);
        let subscriptions = self.catalog.subscriptions.of_topic(topic.id);
        TopicFigures {
            mode: topic.settings.mode().to_string(),
            matched_streams: streams.iter().map(|stream| stream.name.to_string()).collect(),
            create_statement: create_topic_statement(&topic.name, topic.settings.parameters()),
            subscriptions: subscriptions
                .map(|subscription| self.subscription_figures(subscription, topic))
                .collect(),
        }
    }

    /// The figures of a Kafka group on one stream, or `None` if the stream is gone. In-flight and
    /// redelivered rows are always 0, because Kafka's protocol does not tell them to the broker.
    pub fn kafka_figures(&self, subscription: &KafkaSubscription) -> Option<SubscriptionFigures> {
        let stream = self.catalog.streams.get(subscription.stream)?;
        let consumers = self.activities.of(subscription.id).consumers;
        let mut figures = SubscriptionFigures {
            id: subscription.label.clone(),
            topic: stream.kafka_name(),
            group: subscription.group.to_string(),
            state: if consumers.is_empty() { "Idle" } else { "Active" }.into(),
            consumers: consumers.iter().map(ToString::to_string).collect(),
            ..SubscriptionFigures::default()
        };
        for partition in stream.partitions() {
            let state = &self.regions[self.catalog.region_of(stream, partition.index)];
            let log = state.log(partition);
            let progress = state.kafka_progress(subscription.id, partition);
            figures.lag_rows += log.end - KafkaProgress::first_pending(progress, log);
            let Some(progress) = progress else { continue };
            figures.committed_rows += progress.committed_rows;
            // Compaction takes only the records that later ones have replaced.
            if !stream.kafka.is_compacted || stream.topic_config().deletes {
                figures.lost_rows += progress.lost_rows(log);
            }
            figures.last_commit_nanos = figures.last_commit_nanos.max(Some(progress.last.nanos));
        }
        Some(figures)
    }

    /// The figures of a consumer group on `topic`, which must be the subscription's topic.
    pub fn subscription_figures(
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
        // The totals include partitions that the topic no longer matches.
        for progress in self.regions.iter().flat_map(|state| state.all_progress_of(subscription.id))
        {
            figures.committed_rows += progress.rows_read;
            figures.lost_rows += progress.settled_lost_rows;
            figures.skipped_rows += progress.skipped_rows;
            figures.rejected_rows += progress.rejected_rows;
            figures.last_commit_nanos = figures.last_commit_nanos.max(progress.last_commit_nanos);
        }

        let is_snapshot = topic.settings.mode() == Mode::Snapshot;
        let mut has_started = true;
        let readings = self.catalog.readings(subscription);
        let cursors = iproduct!(self.regions.iter().enumerate(), readings.iter()).flat_map(
            |((region, state), reading)| {
                reading.cursors_in(region).map(move |cursor| (state, cursor))
            },
        );
        for (state, cursor) in cursors {
            let Some(progress) = state.progress(cursor) else {
                has_started = false;
                continue;
            };
            // A processor holds rows back until later ones decide their fate. On a live topic those
            // may never come, so only a snapshot counts the held rows as lag.
            let held_rows = if is_snapshot { progress.sampling.held_rows } else { 0 };
            // Rows that retention removed while a consumer had them can still be committed, so they
            // are lag and not yet lost.
            let log = state.log(cursor.partition);
            let gaps = progress.gaps(log);
            let removed_in_flight = activity.in_flight_among(cursor.partition, &gaps);
            figures.lag_rows += progress.lag_rows(log) + held_rows + removed_in_flight;
            figures.lost_rows += count_rows(&gaps) - removed_in_flight;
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
