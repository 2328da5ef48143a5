//! Which members of the sandbox classes may take a sandbox.

use std::cmp::Reverse;

use crate::{FailureKind, Halt, pause::split_route, settings::SandboxMember};

#[derive(Debug, Default)]
pub struct Needs<'a> {
    pub capabilities: &'a [String],
    pub network_profiles: Vec<&'a str>,
    /// The route key of the agent that will run, if one will.
    pub agent: Option<&'a str>,
    /// Set for a sandbox that exists already.
    pub provider: Option<&'a str>,
}

fn lists(list: &[String], name: &str) -> bool {
    list.iter().any(|listed| listed.eq_ignore_ascii_case(name))
}

fn allows(list: &[String], name: &str) -> bool {
    list.is_empty() || lists(list, "*") || lists(list, name)
}

/// The ids of the members that cover `needs`, the most preferred first.
pub fn eligible(members: &[SandboxMember], needs: &Needs) -> Result<Vec<String>, Halt> {
    let nobody_has = |wanted: &&String| !members.iter().any(|member| lists(&member.capabilities, wanted));
    if let Some(capability) = needs.capabilities.iter().find(nobody_has) {
        let message =
            format!("no member of SandboxClasses has the capability {capability:?}; give one that, then retry");
        return Err(Halt::failed(FailureKind::Configuration, message));
    }
    let covers = |member: &&SandboxMember| {
        let credentials = &member.credentials;
        needs.capabilities.iter().all(|wanted| lists(&member.capabilities, wanted))
            && needs.network_profiles.iter().all(|profile| allows(&member.network_profiles, profile))
            && needs.agent.is_none_or(|route| allows(credentials, route) || allows(credentials, split_route(route).0))
            && needs.provider.is_none_or(|provider| provider.eq_ignore_ascii_case(&member.provider()))
    };
    let mut found: Vec<_> = members.iter().filter(covers).collect();
    found.sort_by_key(|member| Reverse(member.preference_score));
    if found.is_empty() {
        return Err(Halt::NoProgress(format!(
            "no member of SandboxClasses covers the capabilities {:?}, the network profiles {:?} and the agent {} together",
            needs.capabilities,
            needs.network_profiles,
            needs.agent.unwrap_or("(none)")
        )));
    }
    Ok(found.into_iter().map(|member| member.member_id.clone()).collect())
}
