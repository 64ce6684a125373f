//! Each check accepts a correct history and refuses one that is damaged in one way.

use rollkeep::{FencingToken, Key, Version};

use crate::history::record::{
    Action, Call, CallResult, Heard, History, Hold, Increment, Kind, Requirement, Stored,
    Subscription, Time,
};

fn key(name: &str) -> Key {
    Key::parse(name).unwrap()
}

/// The value `n` is stored at version `n`.
fn stored(value: u64) -> Stored {
    Stored { value, version: Version::new(value) }
}

fn call(start: Time, name: &str, action: Action) -> Call {
    Call { client: 0, start, end: start + 5, key: key(name), action }
}

fn write(only_if: Requirement, value: u64, answer: CallResult) -> Action {
    let version = (answer == CallResult::Applied).then_some(Version::new(value));
    Action::Write { only_if, value: Some(value), answer, version }
}

fn heard(kind: Kind, name: &str, value: u64) -> Heard {
    Heard { time: 0, kind, key: key(name), stored: stored(value), resync: false }
}

fn sound() -> History {
    use {CallResult::*, Kind::*, Requirement::*};
    let delete = Action::Write { only_if: Nothing, value: None, answer: Applied, version: None };
    let token = FencingToken::new;
    let hold = |start, number| Hold { client: 0, start, end: start + 5, token: token(number) };
    let increment = |start, number, count, answer| Increment {
        client: 0,
        start,
        token: token(number),
        count,
        answer,
    };
    let events = vec![
        heard(Added, "a", 1),
        heard(Updated, "a", 2),
        heard(Added, "b", 3),
        heard(Updated, "a", 4),
        heard(Removed, "b", 3),
        heard(Added, "b", 7),
    ];
    History {
        calls: vec![
            call(0, "a", write(Absent, 1, Applied)),
            call(10, "a", write(Is(stored(1)), 2, Applied)),
            call(12, "a", Action::Get(Some(stored(1)))),
            call(20, "b", write(Nothing, 3, Applied)),
            call(30, "a", write(Nothing, 4, Unknown)),
            call(40, "a", write(Is(stored(1)), 5, Refused)),
            call(50, "a", write(Nothing, 6, Unknown)),
            call(60, "a", Action::Get(Some(stored(4)))),
            call(70, "b", delete),
            call(80, "b", write(Absent, 7, Applied)),
        ],
        holds: vec![hold(0, 1), hold(10, 2)],
        increments: vec![
            increment(1, 1, 1, Applied),
            increment(11, 2, 2, Applied),
            increment(21, 1, 3, Refused),
        ],
        subscriptions: vec![Subscription { undisturbed: true, events }],
        final_registers: [(key("a"), stored(4)), (key("b"), stored(7))].into(),
        final_count: 2,
        ..History::default()
    }
}

#[track_caller]
fn refused(promise: &str, damage: impl FnOnce(&mut History)) {
    let mut history = sound();
    damage(&mut history);
    let verdict = format!("{:#}", history.judge().unwrap_err());
    assert!(verdict.contains(promise), "{verdict}");
}

fn events(history: &mut History) -> &mut Vec<Heard> {
    &mut history.subscriptions[0].events
}

#[test]
fn a_sound_history_passes() {
    sound().judge().unwrap();
}

#[test]
fn a_kept_history_gets_the_same_verdict() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("history.json");
    let history = History { final_count: 1, ..sound() };
    history.save(&path).unwrap();
    let verdict = |history: History| history.judge().unwrap_err().to_string();
    assert_eq!(verdict(History::load(&path).unwrap()), verdict(history));
}

#[test]
fn calls_that_no_order_explains_are_refused() {
    let stale_read = Action::Get(Some(stored(1)));
    let false_refusal = write(Requirement::Is(stored(2)), 9, CallResult::Refused);
    for action in [stale_read, Action::Get(None), false_refusal] {
        refused("linearizable", |history| history.calls.push(call(20, "a", action)));
    }
    refused("linearizable", |history| {
        history.subscriptions.clear();
        history.calls[3].action = write(Requirement::Is(stored(1)), 3, CallResult::Applied);
    });
}

#[test]
fn a_version_that_falls_is_refused() {
    refused("rising versions", |history| {
        history.subscriptions.clear();
        history.calls.push(call(90, "b", write(Requirement::Nothing, 0, CallResult::Applied)));
    });
}

#[test]
fn a_failed_write_that_is_seen_is_refused() {
    refused("never applied", |history| {
        history.calls[4].action = write(Requirement::Nothing, 4, CallResult::Failed);
    });
}

#[test]
fn a_write_that_is_applied_twice_is_refused() {
    refused("at most once", |history| events(history)[3].stored.version = Version::new(5));
}

#[test]
fn two_holders_at_once_are_refused() {
    refused("one holder", |history| history.holds[0].end = 11);
}

#[test]
fn a_token_that_repeats_is_refused() {
    refused("tokens only rise", |history| history.holds[1].token = history.holds[0].token);
}

#[test]
fn a_deposed_holders_write_is_refused() {
    refused("deposed", |history| history.increments[2].answer = CallResult::Applied);
}

#[test]
fn a_wrong_count_is_refused() {
    refused("lose no increment", |history| history.increments[1].count = 1);
    refused("counts the fenced writes", |history| history.final_count = 1);
    refused("counts the fenced writes", |history| history.final_count = 3);
}

#[test]
fn a_dropped_event_is_refused() {
    refused("follows from the last", |history| drop(events(history).remove(0)));
    refused("no gap is silent", |history| drop(events(history).remove(1)));
    refused("add up", |history| drop(events(history).pop()));
    refused("skips a removal", |history| {
        events(history).remove(4);
        events(history)[4].kind = Kind::Updated;
    });
    refused("sees every change", |history| {
        events(history).retain(|event| event.stored != stored(3));
    });
}

#[test]
fn a_repeated_or_reordered_event_is_refused() {
    refused("come once", |history| events(history).insert(2, heard(Kind::Updated, "a", 2)));
    refused("commit order", |history| events(history).swap(1, 2));
}

#[test]
fn a_removal_without_the_last_value_is_refused() {
    refused("follows from the last", |history| events(history)[4].stored = stored(7));
}

#[test]
fn a_gap_passes_where_it_is_marked_or_the_store_merges_changes() {
    let mut gap = sound();
    events(&mut gap).remove(1);
    History { merges_changes: true, ..gap.clone() }.judge().unwrap();
    events(&mut gap)[2].resync = true;
    gap.subscriptions[0].undisturbed = false;
    gap.judge().unwrap();
}

#[test]
fn a_removal_that_never_happened_is_refused() {
    refused("no removal is made up", |history| {
        let made_up = [heard(Kind::Removed, "a", 1), heard(Kind::Added, "a", 2)];
        history.subscriptions[0].events.splice(1..2, made_up);
    });
}
