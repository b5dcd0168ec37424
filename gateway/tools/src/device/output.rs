//! How `pith sub` hands a message over: as a line, and with `--save` as a file.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use miette::{IntoDiagnostic, WrapErr};
use pith_model::{Catalog, MessageType, Reading};
use pith_wire::varint;

use super::store::{self, Received};

pub(super) const NOTICE: &str = "$notice/";
/// With the time and a count, that stays within the 255 bytes of a file's name.
const NAME_BYTES: usize = 200;

pub(super) struct Output<'a> {
    catalog: &'a Catalog,
    folder: Option<&'a Path>,
    /// Whether lines start with the time of arrival.
    dated: bool,
    lines: Vec<u8>,
}

impl<'a> Output<'a> {
    pub fn new(
        catalog: &'a Catalog,
        folder: Option<&'a Path>,
        dated: bool,
    ) -> miette::Result<Self> {
        if let Some(folder) = folder {
            fs::create_dir_all(folder)
                .into_diagnostic()
                .wrap_err_with(|| format!("cannot make the folder {}", folder.display()))?;
        }
        Ok(Self {
            catalog,
            folder,
            dated,
            lines: Vec::new(),
        })
    }

    /// Returns false, and says why, if the message cannot be read.
    pub fn add(&mut self, message: &Received) -> miette::Result<bool> {
        let noticed = message.topic.strip_prefix(NOTICE);
        let text = match noticed {
            Some(topic) => describe(topic, &message.payload).map(String::into_bytes),
            None => self.body(message),
        };
        let Ok(mut text) = text.map_err(|problem| eprintln!("{}: {problem}", message.topic)) else {
            return Ok(false);
        };
        if let (Some(folder), None) = (self.folder, noticed) {
            let path = save(folder, message, &text)
                .into_diagnostic()
                .wrap_err_with(|| format!("cannot save a file in {}", folder.display()))?;
            text = path.into_os_string().into_encoded_bytes();
        }
        if self.dated {
            write!(self.lines, "{:.3} ", store::time(message.at_ms)).into_diagnostic()?;
        }
        (self.lines).extend([message.topic.as_bytes(), b" ", &text, b"\n"].concat());
        Ok(true)
    }

    /// Returns false if nobody reads any more, as under `| head`.
    pub fn flush(&mut self) -> miette::Result<bool> {
        match io::stdout().write_all(&std::mem::take(&mut self.lines)) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
            written => written.map(|()| true).into_diagnostic(),
        }
    }

    fn body(&self, message: &Received) -> Result<Vec<u8>, String> {
        let (id, payload) = (message.id, &message.payload);
        if id == 0 {
            return Ok(payload.clone());
        }
        let (mut reading, mut json) = (Reading::default(), Vec::new());
        decode(self.catalog, id, payload, &mut reading)?.write_json(&reading, &mut json);
        Ok(json)
    }
}

/// Fills `reading` from a payload, and gives its message. The error tells the user what to do.
pub(super) fn decode<'a>(
    catalog: &'a Catalog,
    id: u16,
    payload: &[u8],
    reading: &mut Reading,
) -> Result<&'a MessageType, String> {
    let message = catalog.by_id(id).ok_or_else(|| {
        format!("message {id} arrived, which no set has; add its set with --schemas")
    })?;
    message
        .decode_known(payload, reading)
        .map_err(|misfit| format!("{misfit}; give --schemas the sets that the gateway has"))?;
    Ok(message)
}

/// A notice, with the keys that MQTT clients get.
fn describe(topic: &str, mut payload: &[u8]) -> Result<String, String> {
    let mut next = || varint::read(&mut payload).map_err(|error| error.to_string());
    let (id, size, age_s, validity_s) = (next()?, next()?, next()?, next()?);
    let or_null = |number| serde_json::json!((number > 0).then_some(number));
    Ok(format!(
        r#"{{"topic":{},"size":{size},"age_s":{age_s},"validity_s":{},"id":{}}}"#,
        serde_json::json!(topic),
        or_null(validity_s),
        or_null(id),
    ))
}

/// The file appears whole or not at all, and never replaces another or follows a link.
fn save(folder: &Path, message: &Received, body: &[u8]) -> io::Result<PathBuf> {
    let mut file = tempfile::Builder::new()
        .prefix(".pith-")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder)?;
    file.write_all(body)?;
    file.as_file().sync_all()?;
    let time = store::time(message.at_ms).strftime("%Y%m%dT%H%M%S%.3fZ");
    let (name, mut count) = (plain_name(&message.topic), 0);
    loop {
        let path = folder.join(format!("{time}-{count:03}-{name}"));
        match file.persist_noclobber(&path) {
            Ok(_) => return File::open(folder)?.sync_all().map(|()| path),
            Err(taken) if taken.error.kind() == ErrorKind::AlreadyExists => file = taken.file,
            Err(failed) => return Err(failed.error),
        }
        count += 1;
    }
}

/// The end of a topic, which keeps any extension, with nothing that a path or a shell heeds.
fn plain_name(topic: &str) -> String {
    let end = &topic[topic.ceil_char_boundary(topic.len().saturating_sub(NAME_BYTES))..];
    end.replace(|c: char| !c.is_alphanumeric() && c != '.' && c != '-', "_")
}
