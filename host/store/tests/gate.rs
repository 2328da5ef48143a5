//! The write gate when it is held.
#![allow(clippy::unwrap_used)]

use std::{sync::mpsc, time::Duration};

use codeybox_model::settings::{Span, WriteGate};
use codeybox_store::{Database, Error, Store};

#[tokio::test]
async fn a_write_that_gives_up_names_the_holder_and_is_never_made() {
    let directory = tempfile::tempdir().unwrap();
    let store = Store::open(Database::Sqlite(directory.path().join("state.db"))).unwrap();
    store.set_limits(&WriteGate {
        acquisition_timeout: Span(Duration::from_millis(20)),
        max_queued_waiters: 1,
        ..WriteGate::default()
    });
    let ((release, released), (hold, holding)) = (mpsc::channel::<()>(), tokio::sync::oneshot::channel());
    let holder = store.write_patiently(move |_| Ok((hold.send(()), released.recv())));
    let others = async {
        holding.await.unwrap();
        let (ran, runs) = mpsc::channel();
        let write = |ran: mpsc::Sender<()>| store.write(move |_| Ok(ran.send(()).is_ok()));
        let refusals = tokio::join!(biased; write(ran.clone()), write(ran));
        drop(release);
        (refusals, runs)
    };
    let (_, ((timed_out, turned_away), runs)) = tokio::join!(holder, others);
    let holder = "gate::a_write_that_gives_up_names_the_holder_and_is_never_made";
    assert_eq!(timed_out, Err(Error::Busy { holder: holder.into(), excused: false }));
    assert_eq!(turned_away, Err(Error::Busy { holder: holder.into(), excused: true }));
    assert!(runs.recv().is_err());
}

#[tokio::test]
async fn maintenance_is_excused_inside_its_budget_and_is_stopped_at_the_end_of_it() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("state.db");
    let store = Store::open(Database::Sqlite(path.clone())).unwrap();
    let fill = "CREATE TABLE bulk AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 100000)
                SELECT zeroblob(1000) FROM n";
    rusqlite::Connection::open(&path).unwrap().execute_batch(fill).unwrap();
    store.set_limits(&WriteGate { acquisition_timeout: Span(Duration::from_millis(1)), ..WriteGate::default() });
    let first_sign_of_it = async {
        loop {
            match store.write(|_| Ok(())).await {
                Err(Error::Busy { holder, excused }) if holder.contains("VACUUM") => return excused,
                _ => {}
            }
        }
    };
    let patience = Duration::from_secs(60);
    let (vacuumed, excused) =
        tokio::join!(biased; store.vacuum(patience), tokio::time::timeout(patience, first_sign_of_it));
    assert_eq!((vacuumed, excused), (Ok(()), Ok(true)));
    assert_eq!(store.vacuum(Duration::from_millis(10)).await, Err(Error::Database("interrupted".into())));
    assert_eq!(store.write_patiently(|_| Ok(1)).await, Ok(1));
}
