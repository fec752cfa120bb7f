//! What the pods of brokers and name servers have in common.

use std::path::Path;

use serde_json::{Map, Value, json};

use super::labels::{self, Labels};
use super::{Runtime, digest, secret};
use crate::resource::{PodSettings, RocketCluster};

/// For probes and metrics.
pub const HTTP_PORT: u16 = 5557;
const TLS_DIRECTORY: &str = "/etc/gantry/tls";
const HOSTNAME: &str = "kubernetes.io/hostname";
/// The image's user and group.
const USER: u32 = 65532;

/// The parts in which the two kinds of pod differ.
pub struct Server<'a> {
    /// The subcommand of `gantry`, and the container's name.
    pub command: &'a str,
    pub args: Vec<String>,
    pub env: Vec<Value>,
    pub ports: &'a [(&'a str, u16)],
    pub requests: Value,
    pub mounts: Vec<Value>,
    pub volumes: Vec<Value>,
    pub has_metrics: bool,
}

impl Server<'_> {
    /// While the Secret lacks one of `files`, the kubelet keeps what it has mounted.
    pub fn mount_secret(&mut self, volume: &str, secret: &str, directory: &str, files: &[&str]) {
        let items: Vec<_> = files.iter().map(|file| json!({"key": file, "path": file})).collect();
        self.mounts.push(json!({"name": volume, "mountPath": directory, "readOnly": true}));
        self.volumes
            .push(json!({"name": volume, "secret": {"secretName": secret, "defaultMode": 0o440, "items": items}}));
    }
}

pub fn tls_directory() -> &'static Path {
    Path::new(TLS_DIRECTORY)
}

/// The argument that sets a key. The kubelet would expand `$(NAME)` in it, and turns `$$` into `$`.
pub fn setting(key: &str, value: &str) -> String {
    format!("--set={key}={}", value.replace('$', "$$"))
}

/// A pod template that passes the `restricted` Pod Security level and holds no credentials for the API server.
pub fn template(
    cluster: &RocketCluster,
    selector: &Labels,
    runtime: &Runtime<'_>,
    settings: &PodSettings,
    mut server: Server<'_>,
) -> Value {
    server.args.insert(0, server.command.to_owned());
    server.args.push(format!("--probe-address=0.0.0.0:{HTTP_PORT}"));
    server.mount_secret("secret", &secret::name(cluster), secret::DIRECTORY, &["secret"]);
    if let Some(tls) = &cluster.spec.tls {
        server.mount_secret("tls", &tls.secret_name, TLS_DIRECTORY, tls.files());
    }
    let ports = server.ports.iter().chain(&[("http", HTTP_PORT)]);
    let ports: Vec<_> = ports.map(|(name, port)| json!({"name": name, "containerPort": port})).collect();
    let probe = |path: &str, period: u32, failures: u32| {
        json!({
            "httpGet": {"path": path, "port": "http"},
            "periodSeconds": period,
            "timeoutSeconds": 3,
            "failureThreshold": failures,
        })
    };
    let container = json!({
        "name": server.command,
        "image": runtime.image,
        "args": server.args,
        "env": server.env,
        "ports": ports,
        "volumeMounts": server.mounts,
        // A memory limit would also cap the page cache, from which consumers are served.
        "resources": {"requests": server.requests},
        "readinessProbe": probe("/readyz", 2, 2),
        "livenessProbe": probe("/livez", 10, 6),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
        },
    });
    let mut template = json!({
        "metadata": {
            "labels": labels::full(cluster, selector),
            "annotations": {labels::SECRET_DIGEST: digest(runtime.secret)},
        },
        "spec": {
            "containers": [container],
            "volumes": server.volumes,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "affinity": spread(selector),
            "securityContext": {
                "runAsNonRoot": true,
                "runAsUser": USER,
                "runAsGroup": USER,
                "fsGroup": USER,
                // Otherwise every start would walk the whole store.
                "fsGroupChangePolicy": "OnRootMismatch",
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        },
    });
    customise(&mut template, settings, selector);
    if runtime.has_scrape_annotations && server.has_metrics {
        let port = HTTP_PORT.to_string();
        let scrape =
            json!({"prometheus.io/scrape": "true", "prometheus.io/port": port, "prometheus.io/path": "/metrics"});
        let annotations = &mut template["metadata"]["annotations"];
        *annotations = merged(scrape, annotations.take());
    }
    template
}

fn customise(template: &mut Value, settings: &PodSettings, selector: &Labels) {
    let mut given = json!(settings);
    for key in ["labels", "annotations"] {
        let ours = &mut template["metadata"][key];
        *ours = merged(given[key].take(), ours.take());
    }

    let pod = &mut template["spec"];
    for constraint in given["topologySpreadConstraints"].as_array_mut().into_iter().flatten() {
        *constraint = merged(json!({"labelSelector": {"matchLabels": selector}}), constraint.take());
    }
    for key in ["tolerations", "nodeSelector", "topologySpreadConstraints", "priorityClassName", "imagePullSecrets"] {
        if !given[key].is_null() {
            pod[key] = given[key].take();
        }
    }
    if let Some(ours) = pod["securityContext"].as_object_mut().filter(|_| given["securityContext"] == json!({})) {
        ours.retain(|key, _| !["runAsUser", "runAsGroup", "fsGroup"].contains(&key.as_str()));
    }
    for key in ["affinity", "securityContext"] {
        pod[key] = merged(pod[key].take(), given[key].take());
    }

    let container = &mut pod["containers"][0];
    container["securityContext"] =
        merged(container["securityContext"].take(), given["containerSecurityContext"].take());
    if settings.resources.is_some() {
        container["resources"] = given["resources"].take();
    }
    if let Some(env) = container["env"].as_array_mut() {
        for variable in given["env"].as_array().into_iter().flatten() {
            if env.iter().all(|earlier| earlier["name"] != variable["name"]) {
                env.push(variable.clone());
            }
        }
    }
}

/// The fields of two objects, of which the second prevails.
fn merged(one: Value, other: Value) -> Value {
    let fields = |object| if let Value::Object(fields) = object { fields } else { Map::new() };
    Value::Object(fields(one).into_iter().chain(fields(other)).collect())
}

/// Lets a node take a second pod only when every other usable node has one, so a cluster of one node works too.
///
/// The user's own rules for placing pods beside others prevail, since the two together might leave no node.
pub fn spread_strictly(template: &mut Value, settings: &PodSettings, selector: &Labels) {
    let has_rules =
        settings.affinity.as_ref().is_some_and(|it| it.pod_affinity.is_some() || it.pod_anti_affinity.is_some());
    if has_rules || settings.topology_spread_constraints.iter().flatten().any(|it| it.topology_key == HOSTNAME) {
        return;
    }
    let constraint = json!({
        "topologyKey": HOSTNAME,
        "maxSkew": 1,
        "whenUnsatisfiable": "DoNotSchedule",
        // Otherwise control planes and cordoned nodes would count as room.
        "nodeTaintsPolicy": "Honor",
        "labelSelector": {"matchLabels": selector},
    });
    match &mut template["spec"]["topologySpreadConstraints"] {
        Value::Array(constraints) => constraints.push(constraint),
        none => *none = json!([constraint]),
    }
}

/// A preference, which also chooses among the nodes that [`spread_strictly`] allows.
fn spread(selector: &Labels) -> Value {
    let apart = |topology: &str, weight: u32| json!({"weight": weight, "podAffinityTerm": {"topologyKey": topology, "labelSelector": {"matchLabels": selector}}});
    let terms = [apart(HOSTNAME, 100), apart("topology.kubernetes.io/zone", 50)];
    json!({"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": terms}})
}

#[cfg(test)]
mod tests {
    use super::*;

    fn customised(settings: Value) -> Value {
        let context = json!({"runAsNonRoot": true, "runAsUser": USER});
        let pod = json!({"securityContext": context, "containers": [{"env": [{"name": "POD_IP"}]}]});
        let mut template = json!({"metadata": {"labels": {labels::GROUP: "broker-a"}}, "spec": pod});
        customise(&mut template, &serde_json::from_value(settings).unwrap(), &Labels::new());
        template
    }

    #[test]
    fn the_kubelet_finds_no_variable_in_a_setting() {
        assert_eq!(setting("key", "$(POD_IP)$$(A)"), "--set=key=$$(POD_IP)$$$$(A)");
    }

    #[test]
    fn a_user_adds_labels_and_variables_but_cannot_change_ours() {
        let env = json!([{"name": "POD_IP", "value": "1"}, {"name": "TZ"}]);
        let template = customised(json!({"labels": {labels::GROUP: "other", "team": "shop"}, "env": env}));
        assert_eq!(template["metadata"]["labels"], json!({labels::GROUP: "broker-a", "team": "shop"}));
        assert_eq!(template["spec"]["containers"][0]["env"], json!([{"name": "POD_IP"}, {"name": "TZ"}]));
    }

    #[test]
    fn the_strict_spread_joins_the_users_constraints_unless_they_are_about_nodes_too() {
        let keys = |settings: Value| {
            let mut template = customised(settings.clone());
            spread_strictly(&mut template, &serde_json::from_value(settings).unwrap(), &Labels::new());
            let constraints = template["spec"]["topologySpreadConstraints"].as_array().cloned().unwrap_or_default();
            Vec::from_iter(constraints.iter().map(|it| it["topologyKey"].clone()))
        };
        let over = |key: &str| json!({"topologySpreadConstraints": [{"topologyKey": key}]});
        assert_eq!(keys(json!({})), [HOSTNAME]);
        assert_eq!(keys(over("zone")), ["zone", HOSTNAME]);
        assert_eq!(keys(over(HOSTNAME)), [HOSTNAME]);
        assert_eq!(keys(json!({"affinity": {"podAffinity": {}}})), [""; 0]);
    }

    #[test]
    fn a_security_context_overrides_ours_and_an_empty_one_drops_the_ids() {
        let context = |given: Value| customised(json!({"securityContext": given}))["spec"]["securityContext"].take();
        assert_eq!(context(json!({"runAsUser": 7})), json!({"runAsNonRoot": true, "runAsUser": 7}));
        assert_eq!(context(json!({})), json!({"runAsNonRoot": true}));
    }
}
