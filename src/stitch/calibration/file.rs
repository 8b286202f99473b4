//! Reading files within a size limit, and decoding their text.

use std::io::Read;
use std::path::Path;

use encoding_rs::UTF_8;

use crate::error::{Result, error};

pub(super) fn read(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let name = path.display();
    let unreadable = |cause| error!(NotFound, "cannot read {name}: {cause}");
    // Asked before opening, because opening a pipe waits for a writer.
    let metadata = path.metadata().map_err(unreadable)?;
    if !metadata.is_file() {
        return Err(error!(
            NotFound,
            "cannot read {name}: it is not a regular file"
        ));
    }
    if metadata.len() > limit {
        let (size, limit) = (metadata.len(), limit >> 20);
        return Err(error!(
            Settings,
            "{name} has {size} bytes, and the limit is {limit} MiB"
        ));
    }
    let mut bytes = Vec::with_capacity(metadata.len() as usize);
    let file = std::fs::File::open(path).map_err(unreadable)?;
    file.take(limit)
        .read_to_end(&mut bytes)
        .map_err(unreadable)?;
    Ok(bytes)
}

/// Runs `parse` on the text of a file, which is UTF-8 unless a byte order mark says UTF-16.
///
/// Invalid bytes become U+FFFD, which does no harm in a comment. If parsing fails and the text has such a
/// character, or a NUL, Ctrl-Z or second byte order mark, the error suggests the encoding as the cause.
pub(super) fn parse_text<T>(bytes: &[u8], parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
    let (text, ..) = UTF_8.decode(bytes);
    parse(&text).map_err(|error| match text.contains(['\u{fffd}', '\0', '\u{1a}', '\u{feff}']) {
        true => error!(
            Settings,
            "{error}; the file has bytes that are not UTF-8 text, so save it as UTF-8 and try again"
        ),
        false => error,
    })
}
