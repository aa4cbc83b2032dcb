//! Apicurio's `AvroConverter`, whose defaults changed with its release 3.

use super::Translation;
use super::formats::{registry_login, shared_option};

/// What follows `apicurio.` in releases 2 and 3, and the key under `[registry]`.
const LOGIN: [([&str; 2], &str); 10] = [
    (["auth.username", "registry.auth.username"], "user"),
    (["auth.password", "registry.auth.password"], "password"),
    (["auth.service.token.endpoint", "registry.auth.service.token.endpoint"], "token_url"),
    (["auth.client.id", "registry.auth.client.id"], "client_id"),
    (["auth.client.secret", "registry.auth.client.secret"], "client_secret"),
    (["auth.client.scope", "registry.auth.client.scope"], "scope"),
    (
        ["registry.request.ssl.truststore.location", "registry.tls.truststore.location"],
        "ssl_truststore",
    ),
    (
        ["registry.request.ssl.truststore.password", "registry.tls.truststore.password"],
        "ssl_truststore_password",
    ),
    (["registry.request.ssl.keystore.location", "registry.tls.keystore.location"], "ssl_keystore"),
    (
        ["registry.request.ssl.keystore.password", "registry.tls.keystore.password"],
        "ssl_keystore_password",
    ),
];

pub(super) fn translate(state: &mut Translation, sides: &[&str]) {
    let Some((name, url)) = option(state, sides, "url") else { return };
    let Some((root, api)) = url.trim_end_matches('/').rsplit_once("/apis/registry/") else {
        return state
            .connector
            .unreadable(&name, "write a URL that ends in /apis/registry/v2 or v3");
    };
    let login =
        root.split_once("://").and_then(|(scheme, rest)| Some((scheme, rest.rsplit_once('@')?)));
    let root =
        login.map_or(root.to_owned(), |(scheme, (_, address))| format!("{scheme}://{address}"));
    let compatible = state.connector.parse(&name, &format!("{root}/apis/ccompat/v7"));
    state.draft.set("registry.url", &compatible);
    if let Some((_, (login, _))) = login {
        registry_login(state, &name, login);
    }
    LOGIN.into_iter().for_each(|row| copy(state, sides, row));
    ids(state, sides, api == "v2");

    let versions = match (flag(state, sides, "auto-register"), flag(state, sides, "find-latest")) {
        (Some(true), _) => None,
        (_, Some(true)) => Some("latest"),
        _ => Some("existing"),
    };
    state.draft.set_some("registry.versions", versions);
    // Under the others a schema is in a group of its own, which Confluent's API does not reach.
    if let Some((name, class)) = option(state, sides, "artifact-resolver-strategy")
        && class.rsplit('.').next() != Some("TopicIdStrategy")
    {
        state.connector.refuse(&name, "schemas would be named after their topics");
    }
}

fn copy(state: &mut Translation, sides: &[&str], (theirs, ours): ([&str; 2], &str)) {
    let [old, new] = theirs.map(|key| shared_option(state, sides, &format!("apicurio.{key}")));
    let Some((name, written)) = new.or(old) else { return };
    let (setting, text) = (format!("registry.{ours}"), state.connector.parse(&name, &written));
    let is_secret = ours.ends_with("password") || ours.ends_with("secret");
    if is_secret || ours == "token_url" && written.contains(['@', '?']) {
        let variable = format!("REGISTRY_{}", ours.to_ascii_uppercase());
        state.draft.set_secret(&setting, &text, &variable, &state.connector.written_name(&name));
    } else {
        state.draft.set_some(&setting, state.connector.text(&name).as_ref());
    }
}

fn ids(state: &mut Translation, sides: &[&str], is_release_2: bool) {
    let chosen = option(state, sides, "use-id");
    let are_global = chosen.map_or(is_release_2, |(_, id)| id.eq_ignore_ascii_case("globalId"));
    let in_header = flag(state, sides, "headers.enabled");
    let as_confluent = flag(state, sides, "as-confluent") == Some(true);
    let handler = option(state, sides, "id-handler");
    let place = match handler.as_ref().map(|(name, class)| (name, class.rsplit('.').next())) {
        _ if in_header.unwrap_or(is_release_2) => "header",
        Some((_, Some("Legacy4ByteIdHandler" | "Default4ByteIdHandler"))) => "4-bytes",
        Some((_, Some("Legacy8ByteIdHandler" | "DefaultIdHandler"))) => "8-bytes",
        Some((name, _)) => return state.connector.refuse(name, "ids would have four bytes"),
        None if is_release_2 && !as_confluent => "8-bytes",
        None => "4-bytes",
    };
    state.draft.set_some("registry.id_in", Some(place).filter(|&it| it != "4-bytes"));
    state.draft.set_some("registry.global_ids", are_global.then_some(true));
    if is_release_2 && in_header.is_none() {
        state.doubts.add(
            "schemas' ids go into headers, as Apicurio's converter has had them since 2.4.3",
            "for an older converter, set [registry] id_in = \"8-bytes\", or \"4-bytes\" if it had \
             as-confluent. For a registry before 2.4, end url in v6",
        );
    }
}

fn option(state: &mut Translation, sides: &[&str], key: &str) -> Option<(String, String)> {
    let (name, written) = shared_option(state, sides, &format!("apicurio.registry.{key}"))?;
    // A URL that is a reference as a whole shows its API only when it is resolved.
    let is_kept = key == "url" && written.contains("/apis/registry/");
    let value = if is_kept { written } else { state.connector.plain(&name)? };
    Some((name, value))
}

fn flag(state: &mut Translation, sides: &[&str], key: &str) -> Option<bool> {
    let (name, _) = option(state, sides, key)?;
    state.connector.flag(&name)
}
