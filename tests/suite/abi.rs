//! The library as a file: its symbols, headers and structs.

use std::collections::BTreeSet;
use std::mem::offset_of;
use std::process::Command;

use pmishim::sys::pmix::types::{self, App, ByteObject, Cpuset, DataBuffer, Info, Pdata, Proc, Query, Value};

use crate::harness::{Job, LIBRARY, ROOT, compile, on_path, output_of, pkg_config};

const PMI1: &str = "Abort Allgather Args_to_keyval Barrier Barrier_group Bcast Finalize Free_keyvals Get_appnum \
    Get_clique_ranks Get_clique_size Get_id Get_id_length_max Get_kvs_domain_id Get_options Get_rank \
    Get_size Get_universe_size Init Initialized KVS_Commit KVS_Create KVS_Destroy KVS_Get \
    KVS_Get_key_length_max KVS_Get_my_name KVS_Get_name_length_max KVS_Get_value_length_max KVS_Iter_first \
    KVS_Iter_next KVS_Put Lookup_name Parse_option Publish_name Spawn_multiple Unpublish_name";
const PMI2: &str = "Abort Finalize Info_GetJobAttr Info_GetJobAttrIntArray Info_GetNodeAttr \
    Info_GetNodeAttrIntArray Info_GetSize Info_PutNodeAttr Init Initialized Job_Connect Job_Disconnect \
    Job_GetId Job_GetRank Job_Spawn KVS_Fence KVS_Get KVS_Put Nameserv_lookup Nameserv_publish \
    Nameserv_unpublish Set_threaded";

pub fn functions() -> BTreeSet<String> {
    let named = |prefix: &'static str, names: &'static str| {
        names.split_whitespace().map(move |name| format!("{prefix}_{name}"))
    };
    named("PMI", PMI1).chain(named("PMI2", PMI2)).chain(["PMIX_Ring".to_owned()]).collect()
}

fn our_pmix_abi() -> Vec<(String, i64)> {
    macro_rules! structs {
        ($($ours:ty = $theirs:literal { $($field:ident = $name:literal),* })*) => {
            [$(
                (format!("sizeof({})", $theirs), size_of::<$ours>() as i64),
                $((format!("offsetof({},{})", $theirs, $name), offset_of!($ours, $field) as i64),)*
            )*]
        };
    }
    macro_rules! constants {
        ($($name:ident)*) => { [$((format!("PMIX_{}", stringify!($name)), i64::from(types::$name))),*] };
    }
    let structs = structs! {
        Proc = "pmix_proc_t" { rank = "rank" }
        Value = "pmix_value_t" { kind = "type", data = "data" }
        Info = "pmix_info_t" { flags = "flags", value = "value" }
        Pdata = "pmix_pdata_t" { key = "key", value = "value" }
        ByteObject = "pmix_byte_object_t" { size = "size" }
        DataBuffer = "pmix_data_buffer_t" { pack_position = "pack_ptr", unpack_position = "unpack_ptr", allocated = "bytes_allocated", used = "bytes_used" }
        Cpuset = "pmix_cpuset_t" { bitmap = "bitmap" }
        Query = "pmix_query_t" { qualifiers = "qualifiers", qualifier_count = "nqual" }
        App = "pmix_app_t" { argv = "argv", env = "env", cwd = "cwd", maxprocs = "maxprocs", info = "info", ninfo = "ninfo" }
    };
    let constants = constants!(RANK_WILDCARD SUCCESS ERR_UNREACH ERR_INIT ERR_NOT_FOUND ERR_NOT_SUPPORTED OPERATION_SUCCEEDED
        BOOL STRING SIZE INT INT8 INT16 INT32 INT64 UINT UINT8 UINT16 UINT32 UINT64 BYTE_OBJECT PROC_RANK PERSIST PERSIST_FIRST_READ
        RANGE_LOCAL ERR_PROC_TERM_WO_SYNC);
    structs
        .into_iter()
        .chain(constants)
        .chain([("PMIX_GLOBAL".to_owned(), types::SCOPE_GLOBAL.into())])
        .collect()
}

tests!(
    fn exactly_the_pmi_functions_are_exported() {
        let listing = output_of(Command::new(on_path("nm")?).args([
            "-D",
            "--defined-only",
            "--format=just-symbols",
            LIBRARY,
        ]));
        let mut exported: BTreeSet<String> = listing.lines().map(str::to_owned).collect();
        assert!(exported.remove("pmishim_version"));
        assert_eq!((exported, functions().len()), (functions(), 36 + 23));
        let dynamic = output_of(Command::new(on_path("readelf")?).args(["-d", LIBRARY]));
        assert!(dynamic.contains("[libpmishim.so.0]") && dynamic.contains("NODELETE"), "{dynamic}");
    }

    fn the_headers_are_clean_as_c99_and_as_cxx() {
        for (compiler, language, standard) in [("cc", "c", "-std=c99"), ("c++", "c++", "-std=c++11")] {
            let mut command = Command::new(on_path(compiler)?);
            command.args([
                "-fsyntax-only",
                "-Wall",
                "-Wextra",
                "-pedantic-errors",
                "-Werror",
                standard,
                "-x",
                language,
            ]);
            output_of(command.args([format!("{ROOT}/include/pmi.h"), format!("{ROOT}/include/pmi2.h")]));
        }
    }

    fn our_pmix_structs_match_the_installed_header() {
        let ours = our_pmix_abi();
        let expressions = format!(
            "-DEXPRESSIONS={}",
            ours.iter().map(|(expression, _)| format!("SHOW({expression})")).collect::<String>()
        );
        let expected: String =
            ours.iter().map(|(expression, value)| format!("{expression} = {value}\n")).collect();
        let flags = [pkg_config(&["--cflags", "pmix"])?, vec![expressions, "-w".to_owned()]].concat();
        assert_eq!(output_of(&mut Command::new(compile("pmix_layout", "pmix_layout", &flags))), expected);
    }

    fn a_preloaded_library_does_nothing_until_it_is_called() {
        let job = Job::alone().env("LD_PRELOAD", LIBRARY).env("PMISHIM_TRACE", "1").env("PMISHIM_TYPO", "1");
        job.run(&["grep", "Threads", "/proc/self/status"])?.exits(0).is_quiet().prints("Threads:\t1\n");
    }
);
