//! Reaches a `RocketCluster` through the Kubernetes API alone, as kubectl would.

mod exec;
mod port_forward;
mod resolve;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use gantry_operator::resource::RocketCluster;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ApiResource, DynamicObject};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config, Resource, ResourceExt};
pub use port_forward::PortForwards;
pub use resolve::PodPort;

use crate::output::error_line;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
const HEADING: &str = "Kubernetes";

#[derive(Args)]
pub struct KubernetesArgs {
    /// Reach this RocketCluster through the Kubernetes API, with its administrator's key
    #[arg(long, global = true, help_heading = HEADING, value_name = "NAME", value_parser = name)]
    cluster: Option<String>,
    /// Its namespace, also -n under kubectl [default: the context's]
    #[arg(long, global = true, help_heading = HEADING, value_name = "NAME", value_parser = name)]
    namespace: Option<String>,
    /// The kubeconfig's context [default: the current one]
    #[arg(long, global = true, help_heading = HEADING, value_name = "NAME")]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    context: Option<String>,
    /// The kubeconfig [default: KUBECONFIG, or ~/.kube/config]
    #[arg(long, global = true, help_heading = HEADING, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

/// A DNS label, which is safe in a request's path and in a selector.
fn name(text: &str) -> Result<String, &'static str> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-');
    let is_label = is_plain && (1..=63).contains(&text.len());
    is_label.then(|| text.to_owned()).ok_or("expected up to 63 lower-case letters, digits and '-'")
}

impl KubernetesArgs {
    /// Whether the user means a cluster on Kubernetes, even if it is not named.
    pub fn is_used(&self) -> bool {
        let Self { cluster, namespace, context, kubeconfig } = self;
        cluster.is_some()
            || namespace.is_some()
            || context.is_some()
            || kubeconfig.is_some()
            || crate::arguments::is_kubectl_plugin()
    }

    pub async fn target(&self) -> Result<Target> {
        self.find(false).await
    }

    /// Without `--cluster`, the namespace's only one. It is for commands that change nothing by themselves.
    pub async fn target_or_only(&self) -> Result<Target> {
        self.find(true).await
    }

    async fn find(&self, takes_the_only_one: bool) -> Result<Target> {
        let config = self.config().await.context("cannot use the kubeconfig")?;
        let server = config.cluster_url.to_string();
        let namespace = self.namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
        let client = Client::try_from(config).context("cannot use the kubeconfig")?;
        let clusters = Api::<DynamicObject>::namespaced_with(
            client.clone(),
            &namespace,
            &ApiResource::erase::<RocketCluster>(&()),
        );
        let asking = || format!("cannot ask the Kubernetes API at {server} for RocketClusters");
        let problem = match &self.cluster {
            Some(name) => match request(clusters.get_opt(name)).await.with_context(asking)? {
                Some(resource) => return Ok(Target { client, namespace, name: name.clone(), resource }),
                None => format!("there is no RocketCluster {name}"),
            },
            None => "name a RocketCluster with --cluster".to_owned(),
        };
        let known = request(clusters.list(&Default::default())).await;
        if let (Ok([only]), None, true) = (known.as_ref().map(|it| &it.items[..]), &self.cluster, takes_the_only_one) {
            return Ok(Target { client, namespace, name: only.name_any(), resource: only.clone() });
        }
        match known.map(|known| Vec::from_iter(known.iter().map(ResourceExt::name_any)).join(", ")) {
            Ok(known) if known.is_empty() => bail!("{problem}; namespace {namespace} has none, so check --namespace"),
            Ok(known) => bail!("{problem}; namespace {namespace} has {known}"),
            Err(error) => bail!("{problem}; {}: {}", asking(), error_line(&error)),
        }
    }

    async fn config(&self) -> Result<Config> {
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        let is_set = |variable| std::env::var_os(variable).is_some();
        Ok(match &self.kubeconfig {
            Some(file) => Config::from_custom_kubeconfig(Kubeconfig::read_from(file)?, &options).await?,
            // A pod's service account must not stand in for a kubeconfig that is named but broken.
            None if is_set("KUBERNETES_SERVICE_HOST") && !is_set("KUBECONFIG") && self.context.is_none() => {
                Config::infer().await?
            }
            None => Config::from_kubeconfig(&options).await?,
        })
    }
}

/// A `RocketCluster` that exists.
pub struct Target {
    pub client: Client,
    pub namespace: String,
    pub name: String,
    /// Untyped, since the operator may be newer than this program.
    pub resource: DynamicObject,
}

/// An access key and its secret key.
pub struct KeyPair {
    pub id: String,
    pub secret: String,
}

impl Target {
    pub fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    pub fn name_server(&self) -> String {
        let reported = self.resource.data["status"]["nameServerAddress"].as_str();
        reported.map_or_else(|| format!("{}-namesrv.{}.svc:9876", self.name, self.namespace), str::to_owned)
    }

    pub fn has_auth(&self) -> bool {
        self.resource.data["status"]["inUse"]["auth"] != false
    }

    pub fn has_tls(&self) -> bool {
        self.resource.data["spec"]["tls"].is_object()
    }

    pub fn demands_client_certificates(&self) -> bool {
        self.resource.data["spec"]["tls"]["clientAuth"] == "Require"
    }

    /// The key that the operator generated. `None` if the cluster needs none.
    pub async fn admin_key(&self) -> Result<Option<KeyPair>> {
        let name = format!("{}-admin", self.name);
        let secret = match request(self.api::<Secret>().get_opt(&name)).await {
            Err(_) if !self.has_auth() => None,
            secret => {
                secret.with_context(|| format!("no --access-key is given, and the Secret {name} cannot be read"))?
            }
        };
        let Some(secret) = secret else { return Ok(None) };
        let value = |key: &str| {
            let text = secret.data.as_ref().and_then(|data| String::from_utf8(data.get(key)?.0.clone()).ok());
            text.with_context(|| format!("the Secret {name} has no {key}"))
        };
        Ok(Some(KeyPair { id: value("accessKey")?, secret: value("secretKey")? }))
    }
}

/// Bounds a request, and words its failure as the API server did.
pub async fn request<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    match tokio::time::timeout(REQUEST_TIMEOUT, request).await {
        Ok(Ok(answer)) => Ok(answer),
        Ok(Err(kube::Error::Api(status))) => Err(anyhow!("{}", status.message.trim())),
        Ok(Err(error)) => Err(error.into()),
        Err(_) => bail!("no answer within {REQUEST_TIMEOUT:?}"),
    }
}
