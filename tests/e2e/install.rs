//! What comes with an install: completions and man pages.

use std::fs;

use crate::harness::*;

#[tokio::test]
async fn bash_completes_subcommands_and_their_options() {
    let script = run(actonce(&["completions", "bash"])).await.exits(0).stdout;
    let folder = scratch();
    fs::write(folder.path().join("actonce.bash"), script).unwrap();
    for (before, typed, completed) in
        [("actonce", "doc", "doctor"), ("actonce serve", "--fleet-d", "--fleet-database")]
    {
        let lines = format!(
            "source ./actonce.bash; COMP_WORDS=({before} {typed}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); \
             _actonce actonce {typed} ''; echo \"${{COMPREPLY[@]}}\""
        );
        let mut bash = program("bash", &["-c", &lines]);
        bash.current_dir(&folder);
        assert_eq!(run(bash).await.exits(0).stdout.trim(), completed);
    }
    for shell in ["zsh", "fish", "elvish", "powershell"] {
        run(actonce(&["completions", shell])).await.exits(0).says("fleet-database");
    }
}

#[tokio::test]
async fn each_subcommand_has_a_man_page_which_names_variables_without_their_values() {
    let folder = scratch();
    let pages = folder.path().join("man/man1");
    let mut man = actonce(&["man"]);
    man.arg(&pages).env("ACTONCE_TOKEN", "hunter2");
    run(man).await.exits(0);
    let page = |name| fs::read_to_string(pages.join(name)).unwrap();
    assert!(page("actonce.1").contains(r"actonce\-send(1)"));
    let nested = page("actonce-worker-exec.1");
    assert!(nested.contains("ACTONCE_TOKEN") && !nested.contains("hunter2"), "{nested}");
}
