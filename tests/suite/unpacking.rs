//! Where `pmishim run` puts the library that it carries.

use crate::harness::{Job, LIBRARY, Missing, Outcome, PMISHIM, client, on_path, root};

/// Gives a script an empty home, /tmp and /dev/shm. `show` runs a program that compares the library that
/// it is given with the right one, and prints its folder.
const SETUP: &str = r#"
    mount -t tmpfs -o mode=755 tmpfs /run
    mkdir /run/home /run/bin
    cp "$1" /run/bin/pmishim
    cp "$2" /run/library
    cp "$3" /run/conformance
    cd /run
    mount -t tmpfs tmpfs /tmp
    mount -t tmpfs tmpfs /dev/shm
    export HOME=/run/home PATH=/run/bin:$PATH
    unset TEST_LIBRARY XDG_CACHE_HOME
    COMPARE='cmp "$PMI_LIBRARY" /run/library && cmp "$LD_LIBRARY_PATH/libpmi2.so.0" /run/library'
    SHOW="$COMPARE"' && echo "given $LD_LIBRARY_PATH, which is $(readlink -f "$LD_LIBRARY_PATH")"'
    show() { pmishim run -- sh -c "$SHOW"; }
"#;

const IN_CACHE: &str = "given /run/home/.cache/pmishim-lib-0-";
const BY_DESCRIPTOR: &str = "given /proc/self/fd/896, which is";

fn on_fresh_node(script: &str) -> Result<Outcome, Missing> {
    root()?;
    let script = format!("{SETUP}\n{script}");
    let conformance = client("conformance");
    Job::alone().run(&[
        &on_path("unshare")?,
        "--mount",
        "sh",
        "-ec",
        &script,
        "sh",
        PMISHIM,
        LIBRARY,
        &conformance,
    ])
}

tests!(
    fn a_cut_or_altered_copy_is_repaired() {
        for damage in [
            "truncate -s 5000 libpmishim.so.0",
            "printf altered | dd of=libpmishim.so.0 bs=1 seek=200000 conv=notrunc status=none",
            "ln -sf /etc/passwd libpmi2.so.0",
        ] {
            let script = format!("show >/dev/null; (cd home/.cache/pmishim-lib-*; {damage}); show");
            on_fresh_node(&script)?.exits(0).is_quiet().prints(IN_CACHE);
        }
    }

    fn a_right_copy_is_left_alone() {
        let script =
            "show; ln home/.cache/*/libpmishim.so.0 first; show; [ first -ef home/.cache/*/libpmi.so ]";
        on_fresh_node(script)?.exits(0).is_quiet().prints(IN_CACHE);
    }

    fn copies_that_lay_unused_for_weeks_are_removed() {
        let script = r#"
            copy() {
                mkdir -m 700 "$1"; touch "$1/libpmishim.so.0"; ln -s libpmishim.so.0 "$1/libpmi.so"
                touch -d "$2 days ago" "$1/libpmishim.so.0" "$1"
            }
            show >/dev/null; cd $PLACE; ours=$(echo pmishim-lib-*)
            copy pmishim-lib-0-a 40
            copy pmishim-lib-0-b 20
            copy pmishim-lib-0-c 40; touch -a pmishim-lib-0-c/libpmishim.so.0
            copy pmishim-lib-0-d 40; chown 12345 pmishim-lib-0-d
            copy pmishim-lib-0-e 40; touch pmishim-lib-0-e/notes; touch -d '40 days ago' pmishim-lib-0-e
            copy pmishim-lib-0-kept 40
            copy other 40; ln -s other pmishim-lib-0-f
            show >/dev/null; test -d pmishim-lib-0-a
            touch -d '40 days ago' $ours/libpmishim.so.0 $ours; ln $ours/libpmishim.so.0 first
            show >/dev/null; test first -ef $ours/libpmi.so; test -n "$(find $ours -maxdepth 0 -mtime -1)"
            echo pmishim-lib-0-?/libpmi.so pmishim-lib-0-kept/libpmi.so pmishim-lib-0-e/* | sed s/pmishim-lib-0-//g
            test ! -e pmishim-lib-0-a
        "#;
        for place in ["PLACE=home/.cache", "chmod o+w home; PLACE=/tmp"] {
            on_fresh_node(&format!("{place}; {script}"))?
                .exits(0)
                .is_quiet()
                .prints_times("b/libpmi.so c/libpmi.so d/libpmi.so f/libpmi.so kept/libpmi.so e/notes", 1);
        }
    }

    fn ranks_with_one_process_id_unpack_at_once() {
        let script = r#"
            export PMISHIM_BACKEND=singleton
            for rank in $(seq 16); do unshare --pid --fork --mount-proc pmishim run -- sh -c "$SHOW" & done
            wait
            echo "$(ls -A home/.cache/* | wc -l) files"
        "#;
        let outcome = on_fresh_node(script)?;
        outcome.exits(0).is_quiet().prints("\n8 files\n");
        assert_eq!(outcome.stdout.matches(IN_CACHE).count(), 16);
    }

    fn no_path_that_another_user_can_write_is_passed_on() {
        for flaw in [
            "chmod g+w home",
            "chown 12345 home",
            "mkdir -m 700 /tmp/cache; export XDG_CACHE_HOME=/tmp/cache XDG_RUNTIME_DIR=/tmp/cache",
            "mkdir -m 700 /tmp/cache; ln -s /tmp/cache home/.cache",
            "mkdir 'home/a:b'; export XDG_CACHE_HOME='/run/home/a:b'",
        ] {
            let outcome = on_fresh_node(&format!("{flaw}; show"))?;
            outcome.exits(0).is_quiet().prints(&format!("{BY_DESCRIPTOR} /tmp/pmishim-lib-0-"));
        }
    }

    fn a_client_loads_the_library_through_the_descriptor() {
        let outcome = on_fresh_node("chmod o+w home; show; pmishim run -- ./conformance 1")?;
        outcome.all_ok().is_quiet().prints(BY_DESCRIPTOR);
    }

    fn a_place_that_is_full_or_read_only_or_noexec_is_passed_over() {
        for option in ["size=64k", "ro", "noexec"] {
            let script = format!(
                "mount -t tmpfs -o mode=700,{option} tmpfs home; mkdir -m 700 user; XDG_RUNTIME_DIR=/run/user show; \
                 mount -t tmpfs -o {option} tmpfs /tmp; show; find home /tmp -type f"
            );
            on_fresh_node(&script)?
                .exits(0)
                .is_quiet()
                .prints("given /run/user/pmishim-lib-0-")
                .prints(&format!("{BY_DESCRIPTOR} /dev/shm/pmishim-lib-0-"))
                .never(".pmishim.");
        }
    }

    fn a_folder_of_another_user_is_passed_over() {
        let outcome = on_fresh_node("chmod o+w home; show >/dev/null; chown 12345 /tmp/pmishim-lib-*; show")?;
        outcome.exits(0).is_quiet().prints(&format!("{BY_DESCRIPTOR} /dev/shm/pmishim-lib-0-"));
    }

    fn with_no_place_the_program_still_runs_and_the_causes_are_named() {
        on_fresh_node("chmod o+w home; ulimit -f 100; pmishim run -- echo ran")?
            .exits(0)
            .prints("ran")
            .says("other users can write to /run/home")
            .says("/tmp: the library is larger than `ulimit -f` allows");
    }

    fn an_installation_is_used_only_if_it_holds_this_library_and_no_other() {
        let install = "pmishim install --prefix /run/opt; PATH=/run/opt/bin:$PATH";
        on_fresh_node(&format!("{install}; show"))?.exits(0).is_quiet().prints("given /run/opt/lib,");
        for flaw in ["echo >>opt/lib/libpmishim.so.0", "touch opt/lib/libmpi.so", "chmod o+w opt"] {
            on_fresh_node(&format!("{install}; {flaw}; show"))?.exits(0).is_quiet().prints(IN_CACHE);
        }
    }
);
