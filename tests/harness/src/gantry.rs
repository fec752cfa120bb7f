//! The `gantry` binary, and its commands that run to an end.

use std::ffi::OsStr;
use std::process::{Command, Stdio};

use crate::TIMEOUT;

/// The path of the binary under test: `Gantry(env!("CARGO_BIN_EXE_gantry"))`.
#[derive(Clone, Copy)]
pub struct Gantry(pub &'static str);

/// How a command ended.
#[derive(Debug)]
pub struct Outcome {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Gantry {
    /// `GANTRY_BINARY` names another build to run, such as an optimised one.
    pub fn command(self) -> Command {
        let mut command = Command::new(std::env::var_os("GANTRY_BINARY").unwrap_or_else(|| self.0.into()));
        // Whoever runs the tests may have a real cluster in their environment.
        command.env_remove("NAMESRV_ADDR");
        for name in ["ACCESS_KEY", "SECRET_KEY", "SECRET_KEY_FILE"] {
            command.env_remove(format!("GANTRY_{name}"));
        }
        for name in ["CA", "SERVER_NAME", "INSECURE", "CERT", "KEY"] {
            command.env_remove(format!("GANTRY_TLS_{name}"));
        }
        command
    }

    /// The last release has neither gRPC nor a console, and refuses their settings.
    pub(crate) fn has_grpc(self) -> bool {
        !self.command().get_program().to_string_lossy().ends_with("last-release/gantry")
    }

    pub async fn run(self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Outcome {
        self.run_with::<&str>(&[], arguments).await
    }

    /// [`Self::run`], with further environment variables.
    pub async fn run_with<T: AsRef<OsStr>>(
        self,
        environment: &[(T, T)],
        arguments: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Outcome {
        let mut command = tokio::process::Command::from(self.command());
        command.envs(environment.iter().map(|(name, value)| (name, value)));
        command.args(arguments).stdin(Stdio::null()).kill_on_drop(true);
        let output = tokio::time::timeout(TIMEOUT, command.output()).await;
        let output =
            output.unwrap_or_else(|_| panic!("{:?} did not end", command.as_std())).expect("cannot run gantry");
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Outcome { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

impl Outcome {
    pub fn succeeded(&self) -> bool {
        self.code == Some(0)
    }

    /// The output of a command that must have succeeded.
    #[track_caller]
    pub fn output(self) -> String {
        assert!(self.succeeded(), "the command failed: {self:?}");
        self.stdout
    }

    /// Asserts that the command gave up in an orderly way, and that its error names `cause`.
    #[track_caller]
    pub fn failed_with(&self, cause: &str) {
        assert!(matches!(self.code, Some(1 | 2)) && self.stderr.contains(cause), "expected {cause:?} in {self:?}");
    }
}
