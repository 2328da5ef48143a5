//! The runs that are under way on each route, for `AgentConcurrency`.

use std::{collections::HashMap, sync::Arc};

use codeybox_model::fleet::{Demand, Fleet, Member, Unavailable};
use tokio::sync::{Notify, watch};

#[derive(Clone, Default)]
pub struct Seats {
    running: watch::Sender<HashMap<String, u32>>,
    /// Wakes the dispatcher, for a route that has a cap, or has got one since the run began.
    pub freed: Arc<Notify>,
}

/// One run's place on a route, until this is dropped.
pub struct Seat {
    pub member: Member,

    seats: Seats,
}

impl Seats {
    pub fn running(&self) -> HashMap<String, u32> {
        self.running.borrow().clone()
    }

    pub fn changes(&self) -> watch::Receiver<HashMap<String, u32>> {
        self.running.subscribe()
    }

    /// `reserved` is given up in the same instant, so that nobody else can slip into it.
    pub fn take(
        &self,
        mut fleet: Fleet,
        demand: &Demand,
        preferred: Option<&Member>,
        reserved: Option<Seat>,
    ) -> Result<Seat, Unavailable> {
        let mut chosen = Err(Unavailable::Busy(Vec::new()));
        self.running.send_if_modified(|running| {
            fleet.running = running.clone();
            reserved.iter().for_each(|seat| *count(&mut fleet.running, &seat.member) -= 1);
            chosen = fleet.choose(demand, preferred);
            chosen.iter().for_each(|member| *count(running, member) += 1);
            false
        });
        chosen.map(|member| Seat { member, seats: self.clone() })
    }
}

fn count<'a>(running: &'a mut HashMap<String, u32>, member: &Member) -> &'a mut u32 {
    running.entry(member.route.to_ascii_lowercase()).or_default()
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.seats.running.send_modify(|running| *count(running, &self.member) -= 1);
        self.seats.freed.notify_one();
    }
}
