use prometheus::{
    TextEncoder,
    core::Collector,
    proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType},
};

/// The HTTP content type of a rendered [`Page`].
pub const CONTENT_TYPE: &str = prometheus::TEXT_FORMAT;

/// The metrics for one Prometheus scrape. A page is built anew for each scrape, so the series of a
/// deleted stream or group disappear with it.
#[derive(Default)]
pub struct Page(Vec<MetricFamily>);

/// One metric of a [`Page`], to which values are added.
pub struct Series<'a>(&'a mut MetricFamily);

impl Page {
    pub fn gauge(&mut self, name: &str, help: &str) -> Series<'_> {
        self.family(name, help, MetricType::GAUGE)
    }

    pub fn counter(&mut self, name: &str, help: &str) -> Series<'_> {
        self.family(name, help, MetricType::COUNTER)
    }

    /// Adds metrics that are recorded as events happen, such as histograms.
    pub fn collect(&mut self, collector: &impl Collector) {
        self.0.extend(collector.collect());
    }

    /// Returns the page in Prometheus's text format, without the metrics that have no value.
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
    /// Adds the only value of a metric that has no labels.
    pub fn set(&mut self, value: impl Into<f64>) {
        self.add(&[], value.into());
    }

    /// Adds a value with these labels.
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
