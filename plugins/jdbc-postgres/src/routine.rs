//! Finds and creates the function in `routine.sql`.
//!
//! Every release calls it by the same name, so a newer one replaces it in place. A comment in its
//! body gives its edition, except in that of release 0.1.0.

use rollkeep_jdbc::Routine;

use crate::announce::ANNOUNCE;

/// Raise it with every change of the function.
macro_rules! edition {
    () => {
        "2"
    };
}

macro_rules! from_function {
    () => {
        "FROM pg_proc WHERE oid = to_regprocedure('{t}write(integer, bigint, bigint, bytea, bytea,
        boolean, bytea[], text[], bytea, bytea, bigint, text, bigint)')"
    };
}

const FIND: &str = concat!(
    "SELECT (COALESCE(substring(prosrc FROM '-- Edition ([0-9]+)')::integer, 1) >= ",
    edition!(),
    ")::integer\n    ",
    from_function!()
);

pub(crate) const ROUTINE: Routine = Routine {
    find: FIND,
    // Only a function's owner can replace it.
    rights: concat!(
        "SELECT 1 FROM pg_class WHERE oid = '{t}meta'::regclass \
           AND has_schema_privilege(relnamespace, 'CREATE') \
           AND has_language_privilege('plpgsql', 'USAGE') \
           AND NOT EXISTS (SELECT ",
        from_function!(),
        " AND NOT pg_has_role(proowner, 'USAGE'))"
    ),
    allows_creating: |_| true,
    create,
};

fn create() -> String {
    let announce = ANNOUNCE.replacen("SELECT", "PERFORM", 1).replace("'{h}'", "_hint");
    include_str!("routine.sql")
        .replace("{edition}", edition!())
        .replace("{find}", FIND)
        .replace("{announce}", &announce)
}
