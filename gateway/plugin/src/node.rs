//! What the gateway knows of a device, as `$SYS/pith/nodes/NODE` shows it.

use std::io::Write;

#[derive(Debug, Clone, Copy, Default)]
pub struct NodeState {
    pub online: bool,
    /// 0 if every frame in its name has failed its seal.
    pub last_seen_ms: u64,
    pub frames: u64,
    pub gaps: u64,
    pub duplicates: u64,
    pub rejects: u64,
}

impl NodeState {
    /// As JSON.
    pub fn write_last_seen(&self, out: &mut Vec<u8>) {
        match self.last_seen_ms {
            0 => out.extend_from_slice(b"null"),
            time => pith_model::write_time_ms(time, out),
        }
    }

    pub fn to_json(self) -> Vec<u8> {
        let Self {
            online,
            frames,
            gaps,
            duplicates,
            rejects,
            ..
        } = self;
        let mut json = format!(r#"{{"online":{online},"last_seen":"#).into_bytes();
        self.write_last_seen(&mut json);
        write!(
            json,
            r#","frames":{frames},"gaps":{gaps},"duplicates":{duplicates},"rejects":{rejects}}}"#
        )
        .ok();
        json
    }
}
