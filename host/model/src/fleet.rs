//! Which agent runs next: the members of a class, less those that are paused, out of quota or fully busy.

use std::{cmp::Reverse, collections::HashMap, fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    Time,
    pause::{Pause, Pauses},
    settings::{AgentClass, ClassMember, Settings},
    spoken,
};

/// If any member of a class has this capability, only those that have it review.
const REVIEWER_TAG: &str = "audit";

/// An account of an agent, with a model.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Member {
    /// An agent's name, or `name/instance`.
    pub route: String,
    /// With none, the agent's own.
    pub model: Option<String>,
}

/// Whom a run of an agent could go to.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Demand {
    Agent(String),
    Class { id: String, min_score: u32, capabilities: Vec<String>, reviews: bool, avoid: Vec<Member> },
}

/// A usage limit that a member was seen to hit.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Outage {
    pub member: Member,
    pub message: String,
    pub observed_at: Time,
    /// None if neither the CLI nor the API said.
    pub resets_at: Option<Time>,
    /// When it is tried again.
    pub until: Time,
}

/// What is known of all the agents at one instant.
#[derive(Debug, Clone, Default)]
pub struct Fleet {
    pub settings: Arc<Settings>,
    pub pauses: Pauses,
    pub outages: Vec<Outage>,
    /// Runs under way, by route key in lower case.
    pub running: HashMap<String, u32>,
}

/// Why no member can run now.
#[derive(Debug, Clone, PartialEq)]
pub enum Unavailable {
    /// Some could, but for their caps.
    Busy(Vec<String>),
    /// Each is out of quota or paused. This is the first to come back.
    Exhausted(Box<Outage>),
    /// Each is paused, and this is the pause of the best.
    Paused(Member, Box<Pause>),
    /// The settings have none that fits.
    Nobody(String),
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.route)?;
        self.model.as_ref().map_or(Ok(()), |model| write!(f, "/{model}"))
    }
}

/// Completes "waiting for …".
impl fmt::Display for Unavailable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Busy(routes) => write!(f, "a run of agent {} to end (AgentConcurrency)", routes.join(" or ")),
            Self::Exhausted(outage) => {
                write!(f, "the quota of agent {} to reset; the next try is at {}", outage.member, spoken(outage.until))
            }
            Self::Paused(_, pause) => pause.fmt(f),
            Self::Nobody(why) => f.write_str(why),
        }
    }
}

impl Member {
    pub fn plain(route: &str) -> Self {
        Self { route: route.into(), model: None }
    }

    pub fn is(&self, other: &Self) -> bool {
        self.route.eq_ignore_ascii_case(&other.route) && self.model == other.model
    }
}

impl From<&ClassMember> for Member {
    fn from(member: &ClassMember) -> Self {
        Self { route: member.route(), model: member.model_id.clone() }
    }
}

impl Settings {
    /// The members that fit, best first.
    pub fn candidates(&self, demand: &Demand) -> Result<Vec<Member>, String> {
        let (id, min_score, capabilities, reviews, avoid) = match demand {
            Demand::Agent(route) => return Ok(vec![Member::plain(route)]),
            Demand::Class { id, min_score, capabilities, reviews, avoid } => {
                (id, min_score, capabilities, reviews, avoid)
            }
        };
        let class =
            self.agent_class(id).ok_or(format!("ROUTING_NO_ELIGIBLE: agent class {id} is no longer configured"))?;
        let mut needed = Vec::from_iter(capabilities.iter().map(String::as_str));
        needed.retain(|tag| class.has(tag) || !self.has_sandbox_with(tag));
        if *reviews && class.has(REVIEWER_TAG) {
            needed = vec![REVIEWER_TAG];
        }
        let fits =
            |member: &&ClassMember| member.quality_score >= *min_score && needed.iter().all(|tag| member.has(tag));
        let mut members = Vec::from_iter(class.members.iter().filter(fits));
        members.sort_by_key(|member| (Reverse(member.quality_score), member.billing));
        let members =
            Vec::from_iter(members.into_iter().map(Member::from).filter(|m| !avoid.iter().any(|old| old.is(m))));
        match members.is_empty() {
            true => Err(format!(
                "ROUTING_NO_ELIGIBLE: no member of agent class {id} has a QualityScore of {min_score} and the \
                 capabilities {needed:?}"
            )),
            false => Ok(members),
        }
    }

    /// Those of an item's `capabilities` that its sandboxes must have. The others are for its agent.
    pub fn sandbox_capabilities(&self, capabilities: &[String], class: Option<&str>) -> Vec<String> {
        let is_agents = |tag: &str| class.and_then(|id| self.agent_class(id)).is_some_and(|class| class.has(tag));
        capabilities.iter().filter(|tag| self.has_sandbox_with(tag) || !is_agents(tag)).cloned().collect()
    }

    fn has_sandbox_with(&self, capability: &str) -> bool {
        let mut tags = self.sandbox_classes.iter().flat_map(|class| &class.members).flat_map(|m| &m.capabilities);
        tags.any(|tag| tag.eq_ignore_ascii_case(capability))
    }
}

impl AgentClass {
    fn has(&self, capability: &str) -> bool {
        self.members.iter().any(|member| member.has(capability))
    }
}

impl Fleet {
    /// `preferred` goes first if it fits: it has the history of an interrupted turn.
    pub fn choose(&self, demand: &Demand, preferred: Option<&Member>) -> Result<Member, Unavailable> {
        let mut members = self.settings.candidates(demand).map_err(Unavailable::Nobody)?;
        members.sort_by_key(|member| !preferred.is_some_and(|preferred| preferred.is(member)));
        let (mut busy, mut exhausted, mut paused) = (Vec::new(), Vec::new(), None);
        for member in members {
            if let Some(pause) = self.pauses.of_agent(&member.route) {
                paused.get_or_insert(Unavailable::Paused(member, pause.clone().into()));
            } else if let Some(outage) = self.outage(&member) {
                exhausted.push(outage);
            } else if self.settings.route_cap(&member.route).is_some_and(|cap| self.running_on(&member.route) >= cap) {
                busy.push(member.route);
            } else {
                return Ok(member);
            }
        }
        let first_back = exhausted
            .into_iter()
            .min_by_key(|outage| outage.until)
            .map(|outage| Unavailable::Exhausted(outage.clone().into()));
        Err(first_back.or(paused).filter(|_| busy.is_empty()).unwrap_or(Unavailable::Busy(busy)))
    }

    pub fn outage(&self, member: &Member) -> Option<&Outage> {
        self.outages.iter().filter(|outage| outage.member.is(member)).max_by_key(|outage| outage.until)
    }

    pub fn running_on(&self, route: &str) -> u32 {
        self.running.get(&route.to_ascii_lowercase()).copied().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::pause::{PauseRequest, Scope};

    #[test]
    fn members_are_tried_best_first_and_the_item_parks_only_when_none_is_left() {
        let members = json!([
            { "Agent": "weak", "QualityScore": 10 },
            { "Agent": "metered", "QualityScore": 90, "Billing": "PayPerApi", "Capabilities": ["audit"] },
            { "Agent": "plan", "QualityScore": 90, "Capabilities": ["Vision"] },
        ]);
        let caps = json!({ "Members": { "Metered": { "MaxConcurrent": 1 } } });
        let tree = json!({ "AgentClasses": [{ "Id": "all", "Members": members }], "AgentConcurrency": caps });
        let mut fleet = Fleet { settings: Settings::read(tree, "/".as_ref()).unwrap().into(), ..Fleet::default() };
        let demand = |min_score, tag: Option<&str>, reviews| {
            let capabilities = Vec::from_iter(tag.map(String::from));
            Demand::Class { id: "ALL".into(), min_score, capabilities, reviews, avoid: Vec::new() }
        };
        let choice =
            |fleet: &Fleet, demand: &Demand| fleet.choose(demand, None).map_or_else(|why| why.to_string(), |m| m.route);
        let strong = demand(50, None, false);
        assert_eq!(choice(&fleet, &strong), "plan");
        assert_eq!(choice(&fleet, &demand(0, Some("vision"), true)), "metered");
        assert!(choice(&fleet, &demand(0, Some("gpu"), false)).starts_with("ROUTING_NO_ELIGIBLE"));
        assert_eq!(fleet.choose(&demand(0, None, false), Some(&Member::plain("weak"))), Ok(Member::plain("weak")));

        let (at, member) = (Time::UNIX_EPOCH, Member::plain("plan"));
        fleet.outages.push(Outage { member, message: String::new(), observed_at: at, resets_at: None, until: at });
        assert_eq!(choice(&fleet, &strong), "metered");
        fleet.running.insert("metered".into(), 1);
        assert_eq!(choice(&fleet, &demand(0, None, false)), "weak");
        assert!(choice(&fleet, &strong).starts_with("a run of agent metered"));
        for (route, said) in [("metered", "the quota of agent plan"), ("plan", "agent plan to be resumed")] {
            let request = PauseRequest { reason: Some("r".into()), ..PauseRequest::default() };
            fleet.pauses.0.push(request.accept(Scope::Agent(route.into()), "", at).unwrap());
            assert!(choice(&fleet, &strong).starts_with(said));
        }
    }
}
