use bytesize::ByteSize;

/// The bytes in a Kubernetes quantity. The API server rewrites one like `1.2Gi` in thousandths.
pub(crate) fn bytes_in(quantity: &str) -> Option<u64> {
    match quantity.strip_suffix('m') {
        Some(thousandths) => thousandths.parse::<u64>().ok().map(|it| it.div_ceil(1_000)),
        None => quantity.parse().ok().map(|ByteSize(bytes)| bytes),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantity_is_read_as_kubernetes_means_it() {
        assert_eq!(bytes_in("1.5Gi"), bytes_in("1536Mi"));
        assert_eq!(bytes_in("2G"), Some(2_000_000_000));
        assert_eq!(bytes_in("1288490188800m"), Some(1_288_490_189));
        assert_eq!(bytes_in("lots"), None);
    }
}
