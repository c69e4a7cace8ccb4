//! SCIM provisioning events in security event tokens.

use serde_json::Value;

use super::{Changes, NO_CONCERN, User, flag, list, ssf, text};
use crate::model::EventType::RoleChanged;

const ENTITLEMENTS: [&str; 3] = ["roles", "entitlements", "groups"];

pub fn user_id(uri: &str) -> Option<&str> {
    uri.rsplit_once("/Users/").map(|(_, id)| id)
}

/// `name` is the event's URI in lower case, from `prov:` on.
pub fn read(name: &str, subject: &Value, event: &Value, changes: &mut Changes) {
    let (user, data, uri) = (ssf::user(subject), &event["data"], text(&subject["uri"]));
    let is_group = uri.contains("/Groups/");
    if subject["format"] == "scim" && !is_group && user_id(uri).is_none() {
        return changes.ignore("it is about neither a user nor a group");
    }
    match (name, is_group) {
        ("prov:deactivate" | "prov:delete", false) => changes.set_enabled(user, false),
        ("prov:activate", false) => changes.set_enabled(user, true),
        ("prov:put:full", false) => match flag(&data["active"]) {
            Some(is_active) => changes.set_enabled(user, is_active),
            None => changes.ignore("a profile edit"),
        },
        ("prov:deactivate" | "prov:delete" | "prov:put:full", true) => {
            changes.for_unknown_users("a group was removed or replaced")
        }
        ("prov:patch:full", _) if list(&data["Operations"]).is_empty() => {
            changes.unclear("a patch has no `Operations`")
        }
        ("prov:patch:full", _) => {
            for operation in list(&data["Operations"]) {
                let (verb, path, value) =
                    (text(&operation["op"]).to_ascii_lowercase(), text(&operation["path"]), &operation["value"]);
                // With no path, the value's members are the paths.
                let members = value.as_object().filter(|_| path.is_empty());
                let edits =
                    members.map_or(vec![(path, value)], |it| it.iter().map(|(path, value)| (&**path, value)).collect());
                for (path, value) in edits {
                    if is_group {
                        patch_group(&verb, path, value, changes)
                    } else {
                        patch_user(user, &verb, path, value, changes)
                    }
                }
            }
        }
        ("prov:patch:notice" | "prov:put:notice", _)
            if list(&event["attributes"]).iter().any(|it| bears_on_access(text(it))) =>
        {
            changes.unclear("a notice says that `active`, roles or members changed, and not how: ask for full events");
        }
        _ => changes.ignore(NO_CONCERN),
    }
}

/// The attribute that a path starts with, without its schema's URN.
fn attribute(path: &str) -> String {
    let unfiltered = path.split('[').next().unwrap_or_default();
    unfiltered.rsplit(':').next().and_then(|name| name.split('.').next()).unwrap_or_default().to_ascii_lowercase()
}

fn bears_on_access(path: &str) -> bool {
    ENTITLEMENTS.iter().chain(&["active", "members"]).any(|name| *name == attribute(path))
}

fn patch_user(user: User<'_>, verb: &str, path: &str, value: &Value, changes: &mut Changes) {
    match (attribute(path).as_str(), flag(value)) {
        ("active", Some(is_active)) => changes.set_enabled(user, is_active),
        (name, _) if ENTITLEMENTS.contains(&name) && verb != "add" => changes.for_user(RoleChanged, user),
        _ => changes.ignore(NO_CONCERN),
    }
}

fn patch_group(verb: &str, path: &str, value: &Value, changes: &mut Changes) {
    if attribute(path) != "members" || verb == "add" {
        return changes.ignore(NO_CONCERN);
    }
    // Either `members[value eq "id"]`, or `members` with a list.
    let in_path = path.split('"').skip(1).step_by(2).filter(|_| path.contains("value eq"));
    let listed = list(value).iter().filter(|_| verb == "remove").map(|member| text(&member["value"]));
    let removed: Vec<_> = in_path.chain(listed).collect();
    if removed.is_empty() {
        changes.for_unknown_users("a group's members were removed or replaced");
    }
    for id in removed {
        changes.for_user(RoleChanged, User { id, ..User::default() });
    }
}
