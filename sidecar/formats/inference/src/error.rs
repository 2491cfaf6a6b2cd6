//! The error of inference, which says whether more rows could resolve it.

use runnel_model::Invalid;

/// Why the evidence so far does not say how to read a column.
pub(crate) enum InferenceError {
    /// The column can be read in several ways, and later rows may show which.
    Ambiguous(Invalid),
    /// The input is wrong, whatever follows.
    Invalid(Invalid),
}

impl From<Invalid> for InferenceError {
    fn from(cause: Invalid) -> Self {
        Self::Invalid(cause)
    }
}

impl From<InferenceError> for Invalid {
    fn from(refusal: InferenceError) -> Self {
        let (InferenceError::Ambiguous(cause) | InferenceError::Invalid(cause)) = refusal;
        cause
    }
}
