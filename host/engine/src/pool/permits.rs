//! Admission of sandboxes: a gate for each member of the sandbox classes, and one over them all.
//!
//! There is one line. A request that cannot be served keeps its place for the members that it could use, and lets
//! others pass for the rest, which makes each member's gate first come, first served.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, Mutex},
};

use tokio::sync::oneshot;

use crate::lock;

#[derive(Clone, Default)]
pub struct Permits(Arc<Mutex<Gates>>);

#[derive(Default)]
struct Gates {
    ceiling: u32,
    members: BTreeMap<String, MemberUse>,
    line: VecDeque<Request>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct MemberUse {
    /// Zero for a member that is no longer configured.
    pub capacity: u32,
    pub in_flight: u32,
}

struct Request {
    /// The most preferred comes first.
    members: Vec<String>,
    grant: oneshot::Sender<Permit>,
}

/// The right to one live sandbox on `member`, until this is dropped.
pub struct Permit {
    pub member: String,
    permits: Permits,
}

impl Permits {
    /// Lowering a capacity ends nothing: new requests wait until enough permits have come back.
    pub fn resize(&self, ceiling: u32, capacities: impl IntoIterator<Item = (String, u32)>) {
        self.change(|gates| {
            gates.ceiling = ceiling;
            gates.members.values_mut().for_each(|member| member.capacity = 0);
            capacities.into_iter().for_each(|(id, capacity)| gates.members.entry(id).or_default().capacity = capacity);
        });
    }

    /// Takes a place in line at once. Dropping the receiver leaves the line, and it fails if none of `members` is
    /// configured any longer.
    pub fn request(&self, members: Vec<String>) -> oneshot::Receiver<Permit> {
        let (grant, granted) = oneshot::channel();
        self.change(|gates| gates.line.push_back(Request { members, grant }));
        granted
    }

    pub fn admitted(&self) -> u32 {
        lock(&self.0).admitted()
    }

    pub fn member(&self, id: &str) -> MemberUse {
        lock(&self.0).members.get(id).copied().unwrap_or_default()
    }

    fn change(&self, change: impl FnOnce(&mut Gates)) {
        let mut gates = lock(&self.0);
        change(&mut gates);
        let served = gates.serve();
        // Unlocked first, because a permit that nobody takes is dropped here and comes straight back.
        drop(gates);
        for (member, request) in served {
            let _ = request.grant.send(Permit { member, permits: self.clone() });
        }
    }
}

impl Gates {
    fn admitted(&self) -> u32 {
        self.members.values().map(|member| member.in_flight).sum()
    }

    fn serve(&mut self) -> Vec<(String, Request)> {
        let mut served = Vec::new();
        for request in std::mem::take(&mut self.line).into_iter().filter(|request| !request.grant.is_closed()) {
            let usage = |id: &String| self.members.get(id).copied().unwrap_or_default();
            let with_room = request.members.iter().find(|id| usage(id).in_flight < usage(id).capacity);
            match with_room.filter(|_| self.admitted() < self.ceiling).cloned() {
                Some(id) => {
                    self.members.entry(id.clone()).or_default().in_flight += 1;
                    served.push((id, request));
                }
                None if request.members.iter().any(|id| usage(id).capacity > 0) => self.line.push_back(request),
                None => {}
            }
        }
        served
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.permits
            .change(|gates| _ = gates.members.entry(self.member.clone()).and_modify(|member| member.in_flight -= 1));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_member_serves_in_order_and_a_full_one_holds_up_no_other() {
        let permits = Permits::default();
        permits.resize(9, [("a".into(), 1), ("b".into(), 1)]);
        let request = |members: &[&str]| permits.request(members.iter().map(|id| (*id).into()).collect());
        let first = request(&["a", "b"]).try_recv().unwrap();
        let [gave_up, mut second, mut third] = [(); 3].map(|()| request(&["a"]));
        let elsewhere = request(&["a", "b"]).try_recv().unwrap();
        assert_eq!((first.member.as_str(), elsewhere.member.as_str()), ("a", "b"));

        drop((gave_up, first));
        let second = second.try_recv().unwrap();
        assert_eq!(third.try_recv().err(), Some(oneshot::error::TryRecvError::Empty));
        permits.resize(9, [("b".into(), 1)]);
        assert_eq!(third.try_recv().err(), Some(oneshot::error::TryRecvError::Closed));
        drop((second, elsewhere));
        assert_eq!(permits.admitted(), 0);
    }
}
