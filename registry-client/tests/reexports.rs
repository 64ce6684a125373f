//! The released names that this crate re-exports from `rollkeep-api`. The check of the public API
//! does not follow re-exports into another crate.

use std::any::TypeId;

#[test]
fn the_apis_items_are_reexported() {
    macro_rules! same_types {
        ($($name:ident),*) => {
            $(assert_eq!(TypeId::of::<rollkeep::$name>(), TypeId::of::<rollkeep::api::$name>());)*
        };
    }
    same_types!(Bytes, Entry, Error, ErrorKind, Event, FencingToken, Key, Scope);
    same_types!(Session, SessionId, TicketKind, Version);
    let key: rollkeep::Result<_> = rollkeep::IntoKey::into_key("/a");
    assert!(key.unwrap().as_str().len() < rollkeep::limits::KEY_BYTES);
}
