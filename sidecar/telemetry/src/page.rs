use prometheus::{
    TextEncoder,
    core::Collector,
    proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType},
};

pub const CONTENT_TYPE: &str = prometheus::TEXT_FORMAT;

/// The answer to one scrape. It is worked out anew each time, so a series goes with what it describes.
#[derive(Default)]
pub struct Page(Vec<MetricFamily>);

/// The values of one metric.
pub struct Series<'a>(&'a mut MetricFamily);

impl Page {
    pub fn gauge(&mut self, name: &str, help: &str) -> Series<'_> {
        self.family(name, help, MetricType::GAUGE)
    }

    pub fn counter(&mut self, name: &str, help: &str) -> Series<'_> {
        self.family(name, help, MetricType::COUNTER)
    }

    /// Adds what has been counted or timed as it happened.
    pub fn collect(&mut self, collector: &impl Collector) {
        self.0.extend(collector.collect());
    }

    pub fn render(mut self) -> prometheus::Result<String> {
        self.0.retain(|family| !family.get_metric().is_empty());
        TextEncoder::new().encode_to_string(&self.0)
    }

    fn family(&mut self, name: &str, help: &str, kind: MetricType) -> Series<'_> {
        let family = self.0.push_mut(MetricFamily::default());
        family.set_name(name.into());
        family.set_help(help.into());
        family.set_field_type(kind);
        Series(family)
    }
}

impl Series<'_> {
    pub fn set(&mut self, value: impl Into<f64>) {
        self.add(&[], value.into());
    }

    pub fn add(&mut self, labels: &[(&str, &str)], value: f64) {
        let pair = |(name, value): &(&str, &str)| {
            let mut pair = LabelPair::default();
            pair.set_name((*name).into());
            pair.set_value((*value).into());
            pair
        };
        let mut metric = Metric::from_label(labels.iter().map(pair).collect());
        if self.0.get_field_type() == MetricType::COUNTER {
            let mut counter = Counter::default();
            counter.set_value(value);
            metric.set_counter(counter);
        } else {
            let mut gauge = Gauge::default();
            gauge.set_value(value);
            metric.set_gauge(gauge);
        }
        self.0.mut_metric().push(metric);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_inside_its_label_and_an_empty_metric_is_left_out() {
        let mut page = Page::default();
        page.gauge("none", "Has no series.");
        page.counter("rows_total", "Rows.").add(&[("topic", "a\"} 1\nb\\")], 2.0);
        assert_eq!(
            page.render().unwrap(),
            "# HELP rows_total Rows.\n# TYPE rows_total counter\nrows_total{topic=\"a\\\"} 1\\nb\\\\\"} 2\n"
        );
    }
}
