//! Leaves no process or file behind, however the test process ends.
//!
//! Two shells wait for their input to close, which it does when this process is gone. One then kills
//! its process group, which every child joins. The other removes the scratch folder. PostgreSQL is
//! stopped by its launcher in the same way.

use std::{
    fs,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::LazyLock,
};

use tempfile::TempDir;

const KILL: &str = "trap '' HUP; read -r _; kill -KILL 0";
const REMOVE: &str = r#"trap '' HUP; read -r _
for _ in $(seq 50); do [ -n "$(find "$0" -name postmaster.pid)" ] || break; sleep 0.1; done
for _ in $(seq 50); do rm -rf "$0" && break; sleep 0.1; done"#;

struct Janitor {
    folder: PathBuf,
    killer: Child,
    _remover: Child,
}

static JANITOR: LazyLock<Janitor> = LazyLock::new(|| {
    let folder = tempfile::Builder::new().prefix("actonce-e2e-").tempdir().unwrap().keep();
    // Some tests run the binary as another user.
    fs::set_permissions(&folder, PermissionsExt::from_mode(0o711)).unwrap();
    Janitor { killer: shell(KILL, &folder), _remover: shell(REMOVE, &folder), folder }
});

fn shell(script: &str, folder: &Path) -> Child {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", script]).arg(folder).process_group(0);
    shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
}

/// A new, empty folder.
pub fn scratch() -> TempDir {
    tempfile::tempdir_in(&JANITOR.folder).unwrap()
}

pub fn adopt(command: &mut Command) {
    command.process_group(JANITOR.killer.id().try_into().unwrap());
}
