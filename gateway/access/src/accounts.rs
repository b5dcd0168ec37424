//! The changes that users make to the users file themselves. These block; a reload applies them.

use crate::{
    AccessError, Place,
    password::{Hash, MAX_PASSWORD_BYTES},
    users::{User, Users},
};

/// Registration rewrites the whole file, so it stops at this many entries.
const MOST_USERS: usize = 100_000;
const MOST_NAME_CHARS: usize = 64;
const LEAST_PASSWORD_CHARS: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum AccountError {
    #[error(
        "a name has 1 to {MOST_NAME_CHARS} of A-Z, a-z, 0-9, `.`, `_`, `-` and `@`, and starts \
         with a letter or a digit"
    )]
    Name,
    #[error(
        "a password has at least {LEAST_PASSWORD_CHARS} characters, and at most {MAX_PASSWORD_BYTES} bytes"
    )]
    Password,
    #[error("that name is taken, or has been; choose another")]
    Taken,
    #[error("there are {MOST_USERS} accounts already; ask an administrator for one")]
    Full,
    #[error("this is the only administrator; add another first")]
    LastAdministrator,
    #[error(transparent)]
    File(#[from] AccessError),
}

/// Adds a user without privileges. A name is never given twice, since its second user would see
/// what was meant for the first.
pub fn register(place: &Place, name: &str, password: &str) -> Result<(), AccountError> {
    // Stricter than `pith user add`: a stranger chooses it, and rules put it into topics.
    let is_plain = name.len() <= MOST_NAME_CHARS
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && (name.chars()).all(|it| it.is_ascii_alphanumeric() || "._-@".contains(it));
    if !is_plain {
        return Err(AccountError::Name);
    }
    if password.chars().count() < LEAST_PASSWORD_CHARS {
        return Err(AccountError::Password);
    }
    let hash = Hash::new(password.as_bytes()).map_err(|_| AccountError::Password)?;
    Users::edit(place, |users| {
        let mut names = users.user.keys().chain(&users.removed);
        if names.any(|other| other.eq_ignore_ascii_case(name)) {
            return Err(AccountError::Taken);
        }
        if users.user.len() + users.removed.len() >= MOST_USERS {
            return Err(AccountError::Full);
        }
        let user = User {
            password: Some(hash),
            ..User::default()
        };
        users.user.insert(name.to_owned(), user);
        Ok(())
    })
}

pub fn delete(place: &Place, name: &str) -> Result<(), AccountError> {
    Users::edit(place, |users| {
        let was_admin = users.user.remove(name).is_some_and(|user| user.admin);
        if was_admin && !users.user.values().any(|user| user.admin) {
            return Err(AccountError::LastAdministrator);
        }
        users.removed.insert(name.to_owned());
        Ok(())
    })
}
