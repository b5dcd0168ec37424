//! The error of a plugin's start, which any error or text converts into with `?` or `into`.

/// Why a plugin cannot start, or cannot take its table. The operator reads it as it is.
pub type PluginError = Box<dyn std::error::Error + Send + Sync>;
