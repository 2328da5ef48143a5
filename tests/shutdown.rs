//! SIGTERM, and restarting behind a socket that stays open.

use std::{
    net::TcpListener,
    os::fd::OwnedFd,
    sync::atomic::{AtomicBool, Ordering},
};

use codeybox_test_support::*;
use rustix::process::Signal;

#[test]
fn workers_get_their_grace_while_the_api_serves_and_nothing_new_starts() {
    let mut world = World::new();
    world.workers(2);
    world.config["Shutdown"]["GraceSeconds"] = 3600.into();
    let mut service = world.serve();
    let running = service.add("do: touch first; await go");
    service.await_output(&running, "awaiting go");
    let open_stream = service.stream("/workitems/events");
    service.send_signal(Signal::TERM);
    service.await_log("shutting down");
    let late = service.add("do: touch second");
    service.await_waiting_for(&late, "shutting down");
    world.signal("go");
    assert_eq!(service.await_exit().code(), Some(0));
    assert!(open_stream.count() > 0);
    assert_eq!(world.landed_files(), ["README", "first"]);

    // With nothing running, the hour of grace is not waited out.
    let mut service = world.serve();
    service.ends(&late, "Done");
    service.send_signal(Signal::TERM);
    assert_eq!(service.await_exit().code(), Some(0));
    assert_eq!((world.leaks(), world.sandboxes().len()), (vec![], 1));
}

#[test]
fn after_the_grace_or_a_second_signal_turns_are_checkpointed_at_no_cost() {
    for (grace, signals) in [(0.1, 1), (3600.0, 2)] {
        let mut world = World::new();
        world.config["Shutdown"]["GraceSeconds"] = grace.into();
        let mut service = world.serve();
        let id = service.add("do: echo x >>file; await go");
        service.await_output(&id, "awaiting go");
        for _ in 0..signals {
            service.send_signal(Signal::TERM);
            service.await_log("shutting down");
        }
        assert_eq!((service.await_exit().code(), world.leaks()), (Some(0), vec![]));

        world.sh("rm -r state/sandboxes");
        world.signal("go");
        let service = world.serve();
        assert_eq!((&service.ends(&id, "Done")["recoveryAttempts"], world.landed("file")), (&json!(0), "x\nx".into()));
    }
}

#[test]
fn with_socket_activation_a_restart_refuses_no_connection() {
    let world = World::new();
    world.save_config();
    let socket = TcpListener::bind("127.0.0.1:0").unwrap();
    let start = || {
        let mut command = world.command("sh");
        command.args(["-c", "LISTEN_FDS=1 LISTEN_PID=$$ exec \"$0\" serve --config config.json 3<&0 </dev/null"]);
        command.arg(&world.binary).stdin(OwnedFd::from(socket.try_clone().unwrap()));
        Service::start(&world, command)
    };
    let (mut service, done) = (start(), AtomicBool::new(false));
    assert_eq!(service.url, format!("http://{}", socket.local_addr().unwrap()));
    let (http, url) = (service.http.clone(), format!("{}/healthz", service.url));
    std::thread::scope(|scope| {
        let client = scope.spawn(|| {
            let requests = (0..100_000).take_while(|_| !done.load(Ordering::SeqCst));
            Vec::from_iter(
                requests.map(|_| http.get(&url).header("connection", "close").send().map(|reply| reply.status())),
            )
        });
        for _ in 0..5 {
            service.send_signal(Signal::TERM);
            service.await_exit();
            service = start();
        }
        done.store(true, Ordering::SeqCst);
        let answers = client.join().unwrap();
        assert!(
            answers.len() > 1 && answers.iter().all(|answer| answer.as_ref().is_ok_and(|status| status.is_success())),
            "{answers:?}"
        );
    });
}
