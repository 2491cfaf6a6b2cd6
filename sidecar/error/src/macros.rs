/// Builds an [`Error`](crate::Error) from the name of a reason and format arguments:
/// `error!(NotFound, "there is no stream {name}")`.
#[macro_export]
macro_rules! error {
    ($reason:ident, $($arguments:tt)*) => {
        $crate::Error { reason: $crate::Reason::$reason, message: format!($($arguments)*) }
    };
}
