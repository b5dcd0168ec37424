//! Lets a command read and edit the cluster's users and devices through a gateway's control socket,
//! so that it needs no access to NATS of its own.
//!
//! Each step is a line of JSON. The command asks, and the gateway gives the document. For an edit
//! the gateway holds the lock until the command sends the new one or leaves, and says how it went.

use std::{
    io::{self, BufRead, BufReader, BufWriter, Write},
    os::unix::net::UnixStream,
    path::Path,
};

use pith_access::Edit;
use pith_store::control;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    entries::Document,
    files::{Files, Spread, text},
};

#[derive(Serialize, Deserialize)]
enum Ask {
    Read(Document),
    Edit(Document),
}

type Answer = Result<Option<Value>, String>;

struct Connection(BufReader<UnixStream>);

impl Connection {
    fn send(&self, value: &impl Serialize) -> io::Result<()> {
        let mut out = BufWriter::new(self.0.get_ref());
        serde_json::to_writer(&mut out, value)?;
        out.write_all(b"\n")?;
        out.flush()
    }

    fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let mut line = String::new();
        if self.0.read_line(&mut line)? == 0 {
            let why = "the other end has closed the control socket";
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, why));
        }
        Ok(serde_json::from_str(&line)?)
    }
}

/// The gateway's end. It blocks.
pub fn serve(stream: UnixStream, files: &Files) -> io::Result<()> {
    let mut connection = Connection(BufReader::new(stream));
    let document = match connection.receive()? {
        Ask::Read(document) => return connection.send(&files.read(document)),
        Ask::Edit(document) => document,
    };
    let mut talk = Ok(());
    let edit = |old| {
        let new = connection
            .send(&Answer::Ok(old))
            .and_then(|()| connection.receive());
        new.unwrap_or_else(|error| {
            talk = Err(error);
            None
        })
    };
    let outcome = files.edit_everywhere(document, Box::new(edit));
    talk.and_then(|()| connection.send(&outcome))
}

fn ask(data: &Path, ask: &Ask) -> Result<(Connection, Option<Value>), String> {
    let stream = control::converse(data).map_err(text)?;
    let mut connection = Connection(BufReader::new(stream.ok_or("the gateway has stopped")?));
    connection.send(ask).map_err(text)?;
    let document = connection.receive::<Answer>().map_err(text)??;
    Ok((connection, document))
}

pub fn read(data: &Path, document: Document) -> Answer {
    Ok(ask(data, &Ask::Read(document))?.1)
}

pub fn edit(data: &Path, document: Document, edit: Edit<'_>) -> Result<Spread, String> {
    let (mut connection, old) = ask(data, &Ask::Edit(document))?;
    connection.send(&edit(old)).map_err(text)?;
    (connection.receive()).map_err(|error| format!("{error}; see whether the change was made"))?
}
