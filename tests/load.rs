//! Agents that print far too much. `make bench` has the times; these check that nothing breaks or grows.

use codeybox_test_support::*;

fn peak_megabytes(service: &Service) -> u64 {
    procfs::process::Process::new(service.pid()).unwrap().status().unwrap().vmhwm.unwrap() >> 10
}

#[test]
fn eight_loud_agents_do_not_get_in_the_way_of_listing_and_cancelling() {
    let mut world = World::new();
    world.workers(9);
    let service = world.serve();
    let endless = service.add("do: touch endless; echo started; exec yes");
    let loud = Vec::from_iter((0..8).map(|n| service.add(&format!("do: touch {n}; await go; seq 100000"))));
    loud.iter().for_each(|id| service.await_output(id, "awaiting go"));
    world.signal("go");
    (0..20).for_each(|_| assert_eq!(service.get("/workitems").as_array().unwrap().len(), 9));
    assert_eq!(service.cancel(&endless), 202);
    service.ends(&endless, "Cancelled");
    service.all_land(&loud);
    loud.iter().for_each(|id| {
        assert_eq!(service.output(id).lines().filter(|line| line.parse::<u32>().is_ok()).count(), 100_000)
    });
    assert!(!service.log().contains("locked") && !service.log().contains("write gate"));
}

#[test]
fn a_gigabyte_of_output_leaves_memory_flat_and_the_log_capped() {
    let mut world = World::new();
    world.workers(2);
    let service = world.serve();
    service.lands("do: touch first");
    let before = peak_megabytes(&service);
    let flood = "do: yes $(seq -s , 300) | head -c 900000000; head -c 100000000 /dev/zero | tr '\\0' x; echo; echo the end; touch flood";
    let ids = [service.add(flood), service.add("do: touch normal")];
    service.all_land(&ids);
    assert!(peak_megabytes(&service) < before + 100, "from {before} to {} MB", peak_megabytes(&service));
    assert!(std::fs::metadata(world.path(&format!("state/logs/{}.log", ids[0]))).unwrap().len() <= 16 << 20);
    let tail = service.get_text(&format!("/workitems/{}/stdout-tail", ids[0]));
    assert!(tail.starts_with("[log capped at 16 MiB; ") && tail.contains("\nthe end\n"), "{tail}");
}
