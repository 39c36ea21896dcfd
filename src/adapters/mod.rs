//! Ready-made workers.
