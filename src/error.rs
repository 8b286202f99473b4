//! The one error type of the plugin, and its translation to GStreamer's error domains.

use std::fmt;

use once_cell::sync::Lazy;

static CAT: Lazy<gst::DebugCategory> = Lazy::new(|| {
    gst::DebugCategory::new(
        "rsnverror",
        gst::DebugColorFlags::empty(),
        Some("Errors on their way to the bus"),
    )
});

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// How downstream took a buffer.
pub type Flow = Result<gst::FlowSuccess, gst::FlowError>;

/// Whether the frames behind such a push are dropped. An unlinked pad may be linked in time for them.
pub fn ends_stream(flow: Flow) -> bool {
    flow.is_err_and(|error| error != gst::FlowError::NotLinked)
}

/// What went wrong, in terms of what the caller can do about it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A driver, library, GPU or engine is absent or taken. Another backend may work.
    Unavailable,
    /// A GStreamer plugin that a software backend drives is not installed.
    MissingPlugin,
    /// The request is valid but beyond what this backend or GPU does. Another backend may work.
    Unsupported,
    /// A property, or a file that one names, is wrong.
    Settings,
    /// A file cannot be opened.
    NotFound,
    /// The stream or a buffer is damaged.
    Corrupt,
    /// GPU or pinned memory ran out.
    OutOfMemory,
    /// A call to the driver or a library failed.
    Device,
    /// A pool or queue is flushing. Not a fault: the caller returns `FlowError::Flushing`.
    Flushing,
}

/// A failure, with a message for the user that names the cause and the remedy.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: Kind,
    message: String,
}

impl Error {
    pub fn new(kind: Kind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { kind, message }
    }

    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// Says what was being done when the error occurred.
    pub fn context(self, doing: impl fmt::Display) -> Self {
        Self::new(self.kind, format!("{doing}: {}", self.message))
    }

    /// The error as GStreamer's `start` and `open` methods return it.
    #[track_caller]
    pub fn to_message(&self) -> gst::ErrorMessage {
        use gst::{CoreError, LibraryError, ResourceError, StreamError};
        match self.kind {
            Kind::Unavailable => self.in_domain(LibraryError::Init),
            Kind::MissingPlugin => self.in_domain(CoreError::MissingPlugin),
            Kind::Unsupported => self.in_domain(StreamError::Format),
            Kind::Settings => self.in_domain(ResourceError::Settings),
            Kind::NotFound => self.in_domain(ResourceError::NotFound),
            Kind::Corrupt => self.in_domain(StreamError::Decode),
            Kind::OutOfMemory => self.in_domain(ResourceError::NoSpaceLeft),
            Kind::Device | Kind::Flushing => self.in_domain(LibraryError::Failed),
        }
    }

    /// Posts the error on the element's bus, unless it only means flushing, and gives the flow to return.
    #[track_caller]
    pub fn post(&self, element: &impl glib::object::IsA<gst::Element>) -> gst::FlowError {
        use gst::prelude::*;
        if self.kind == Kind::Flushing {
            return gst::FlowError::Flushing;
        }
        element.post_error_message(self.to_message());
        gst::FlowError::Error
    }

    #[track_caller]
    fn in_domain(&self, code: impl gst::MessageErrorDomain) -> gst::ErrorMessage {
        let at = std::panic::Location::caller();
        gst::warning!(CAT, "{at}: {}", self.message);
        gst::ErrorMessage::new(&code, Some(&self.message), None, at.file(), "", at.line())
    }
}

impl From<Error> for gst::ErrorMessage {
    #[track_caller]
    fn from(error: Error) -> Self {
        error.to_message()
    }
}

/// Builds an [`Error`]: `error!(Unsupported, "{width} is wider than {limit}")`.
macro_rules! error {
    ($kind:ident, $($format:tt)+) => {
        $crate::error::Error::new($crate::error::Kind::$kind, format!($($format)+))
    };
}
pub(crate) use error;
