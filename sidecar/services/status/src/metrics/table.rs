//! Adds several metrics to a page for each of several things, such as streams or subscriptions.

use runnel_telemetry::Page;

/// A metric's name, its help text, and the function that gives its value for one row. It is a counter
/// if the name ends in `_total`, and otherwise a gauge.
type Metric<T> = (&'static str, &'static str, fn(&T) -> f64);

/// Things of one kind, each with the label values that tell it from the others.
pub(super) struct Table<T, const LABELS: usize> {
    pub(super) labels: [&'static str; LABELS],
    pub(super) rows: Vec<([String; LABELS], T)>,
}

impl<T, const LABELS: usize> Table<T, LABELS> {
    /// Adds each metric for each row. A value of NaN is left out, and so is a label that is empty.
    pub(super) fn add_to(&self, page: &mut Page, metrics: &[Metric<T>]) {
        for (name, help, value_of) in metrics {
            let mut series = if name.ends_with("_total") {
                page.counter(name, help)
            } else {
                page.gauge(name, help)
            };
            for (label_values, row) in &self.rows {
                let value = value_of(row);
                if value.is_nan() {
                    continue;
                }
                let labels = self.labels.into_iter().zip(label_values.iter().map(String::as_str));
                let labels: Vec<_> = labels.filter(|(_, value)| !value.is_empty()).collect();
                series.add(&labels, value);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_decides_the_type_and_unknown_values_and_empty_labels_are_left_out() {
        let rows =
            vec![(["a".into(), String::new()], 1.0), (["b".into(), "kafka".into()], f64::NAN)];
        let mut page = Page::default();
        Table { labels: ["group", "protocol"], rows }
            .add_to(&mut page, &[("lag", "Lag.", |lag| *lag), ("rows_total", "Rows.", |_| 2.0)]);
        let text = page.render().unwrap();
        assert_eq!(
            Vec::from_iter(text.lines().filter(|line| !line.starts_with("# HELP"))),
            [
                "# TYPE lag gauge",
                r#"lag{group="a"} 1"#,
                "# TYPE rows_total counter",
                r#"rows_total{group="a"} 2"#,
                r#"rows_total{group="b",protocol="kafka"} 2"#,
            ]
        );
    }
}
