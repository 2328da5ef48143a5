//! `Idempotency-Key`.

use codeybox_test_support::*;
use reqwest::Method;

/// The status, whether it was a replay, and the body.
fn send(service: &Service, method: Method, path: &str, key: &str, body: &Value) -> (u16, bool, Value) {
    let response = service.request(method, path).header("idempotency-key", key).json(body).send().unwrap();
    (response.status().as_u16(), response.headers().contains_key("idempotent-replayed"), response.json().unwrap())
}

#[test]
fn every_change_happens_once_however_often_it_is_sent_and_across_a_crash() {
    let world = World::new();
    let (service, task, none) = (world.serve(), new_item("do: await never", json!({})), json!({}));
    let racing = std::thread::scope(|scope| {
        let racers = [(); 8].map(|()| scope.spawn(|| send(&service, Method::POST, "/workitems", "create", &task)));
        racers.map(|racer| racer.join().unwrap())
    });
    let created = racing[0].2.clone();
    assert!(racing.iter().all(|(status, _, body)| (*status, body) == (201, &created)));
    assert_eq!(racing.iter().filter(|(_, replayed, _)| !replayed).count(), 1);

    let id = text(&created["id"]);
    let (item, retry) = (format!("/workitems/{id}"), format!("/workitems/{id}/retry"));
    // A refusal is not kept, so the same key works once the item can be retried.
    assert_eq!(send(&service, Method::POST, &retry, "retry", &none).0, 409);
    let cancelled = send(&service, Method::DELETE, &item, "cancel", &none);
    service.ends(id, "Cancelled");
    let retried = send(&service, Method::POST, &retry, "retry", &none);
    assert_eq!((cancelled.0, retried.0, retried.1), (202, 202, false));
    drop(service);

    let service = world.serve();
    assert_eq!(send(&service, Method::POST, "/workitems", "create", &task), (201, true, created.clone()));
    assert_eq!(send(&service, Method::DELETE, &item, "cancel", &none), (202, true, cancelled.2));
    assert_eq!(send(&service, Method::POST, &retry, "retry", &none), (202, true, retried.2));
    let all = service.get("/workitems");
    assert_eq!((all.as_array().unwrap().len(), &all[0]["cancellationSource"]), (1, &Value::Null));

    assert_eq!(send(&service, Method::POST, "/workitems", "create", &new_item("other", json!({}))).0, 409);
    assert_eq!(send(&service, Method::DELETE, &format!("{item}?reason=x"), "cancel", &none).0, 409);
    assert_eq!(send(&service, Method::POST, "/workitems", &"k".repeat(201), &task).0, 400);
    assert_ne!(
        send(&service, Method::POST, "/workitems", "", &task).2["id"],
        send(&service, Method::POST, "/workitems", "", &task).2["id"]
    );

    world.database().execute("UPDATE idempotency SET created_at = created_at - 24 * 3600 * 1000000", []).unwrap();
    assert_ne!(send(&service, Method::POST, "/workitems", "create", &task).2["id"], id);
}
