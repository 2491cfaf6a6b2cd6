//! Parses Kubernetes quantities. They cannot be compared as text, because the API server
//! normalizes them: `0.5` becomes `500m`, and `1024Mi` becomes `1Gi`.

use bytesize::ByteSize;

pub(crate) fn thousandths_in(quantity: &str) -> Option<u128> {
    match (quantity.strip_suffix('m'), quantity.parse::<f64>()) {
        (Some(thousandths), _) => thousandths.parse().ok(),
        (None, Ok(number)) => Some((number * 1e3).round() as u128),
        (None, Err(_)) => quantity.parse().ok().map(|ByteSize(bytes)| u128::from(bytes) * 1_000),
    }
}

pub(crate) fn bytes_in(quantity: &str) -> Option<u64> {
    (thousandths_in(quantity)? / 1_000).try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantity_is_read_as_kubernetes_means_it() {
        assert_eq!(bytes_in("1.5Gi"), bytes_in("1536Mi"));
        assert_eq!(bytes_in("2G"), Some(2_000_000_000));
        assert_eq!(bytes_in("1288490188800m"), bytes_in("1.2Gi"));
        assert_eq!(bytes_in("lots"), None);
    }
}
