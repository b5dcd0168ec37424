//! A serial cable, played by a pseudo-terminal.

use std::fs::File;
use std::os::fd::OwnedFd;

use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, OptionalActions};

/// The device's end, the other end, and that one's path. Holding the other end keeps the terminal
/// up while nobody else has it open.
pub fn cable() -> (File, OwnedFd, String) {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let end = pty::openpt(flags).unwrap();
    pty::unlockpt(&end).unwrap();
    let mut settings = termios::tcgetattr(&end).unwrap();
    settings.make_raw();
    termios::tcsetattr(&end, OptionalActions::Now, &settings).unwrap();
    let path = pty::ptsname(&end, []).unwrap().into_string().unwrap();
    let other = pty::ioctl_tiocgptpeer(&end, flags).unwrap();
    (end.into(), other, path)
}
