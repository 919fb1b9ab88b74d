//! Commands that run another command.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use super::environment::{Environment, Invocation};

/// What these run is not the file of that name here, or does not get its libraries from here.
const CONTAINER_LAUNCHERS: &str = "apptainer singularity run-singularity docker podman podman-hpc nerdctl ch-run \
    shifter sarus enroot udocker runc crun uenv chroot proot nsenter";
/// What these run belongs to another job.
const JOB_LAUNCHERS: &str =
    "mpirun mpiexec orterun prterun prun oshrun mpirun_rsh srun sbatch salloc aprun jsrun ssh";

/// Options are listed in full. With any other, the wrapper is not understood.
struct Wrapper {
    name: &'static str,
    /// Options that stand alone. One that ends with `=` has its value attached.
    flags: &'static str,
    /// Options whose value is attached or is the next word.
    with_value: &'static str,
    /// How many words come between the options and the command.
    operands: usize,
}

const WRAPPERS: [Wrapper; 11] = [
    Wrapper { name: "nice", flags: "", with_value: "-n --adjustment", operands: 0 },
    Wrapper { name: "nohup", flags: "", with_value: "", operands: 0 },
    Wrapper { name: "setsid", flags: "-c -f -w --ctty --fork --wait", with_value: "", operands: 0 },
    Wrapper { name: "stdbuf", flags: "", with_value: "-i -o -e --input --output --error", operands: 0 },
    Wrapper { name: "taskset", flags: "-a -c --all-tasks --cpu-list", with_value: "", operands: 1 },
    Wrapper { name: "ionice", flags: "-t --ignore", with_value: "-c -n --class --classdata", operands: 0 },
    Wrapper {
        name: "chrt",
        flags: "-b -f -i -o -r -R -v --batch --fifo --idle --other --rr --reset-on-fork --verbose",
        with_value: "",
        operands: 1,
    },
    Wrapper {
        name: "time",
        flags: "-a -p -q -v --append --portability --quiet --verbose",
        with_value: "-f -o --format --output",
        operands: 0,
    },
    Wrapper {
        name: "timeout",
        flags: "-v --verbose --foreground --preserve-status",
        with_value: "-k -s --kill-after --signal",
        operands: 1,
    },
    Wrapper {
        name: "numactl",
        flags: "-a -b -l --all --balancing --localalloc",
        with_value: "-i -m -p -C -N -P --interleave --membind --preferred --preferred-many --physcpubind \
                     --cpunodebind",
        operands: 0,
    },
    UNSHARE,
];

/// Without the options that change the root or the folder.
const UNSHARE: Wrapper = Wrapper {
    name: "unshare",
    flags: "-c -f -i -m -n -p -r -u -C -T -U --cgroup --fork --ipc --keep-caps --kill-child --kill-child= \
            --map-current-user --map-root-user --mount --mount-proc --net --pid --time --user --uts",
    with_value: "--map-user --map-group --propagation --setgroups",
    operands: 0,
};

/// Whether this is a launcher whose program cannot be judged from here.
pub fn hides_its_program(name: &str, arguments: &[OsString]) -> bool {
    // As in mpirun.openmpi.
    let stem = name.split('.').next().unwrap_or_default();
    match name {
        "unshare" => UNSHARE.command_in(arguments).is_none(),
        "bwrap" => !arguments.windows(3).any(binds_the_root),
        _ => is_among(name, CONTAINER_LAUNCHERS) || (is_among(stem, JOB_LAUNCHERS) && !name.ends_with(".sh")),
    }
}

fn binds_the_root(words: &[OsString]) -> bool {
    let option = words[0].to_str().unwrap_or_default();
    is_among(option, "--bind --ro-bind --dev-bind") && words[1] == "/" && words[2] == "/"
}

pub fn is_among(word: &str, list: &str) -> bool {
    list.split_whitespace().any(|listed| listed == word)
}

/// The command that a wrapper runs, if the wrapper and all its options are known.
pub fn unwrap(name: &str, arguments: &[OsString], environment: &Environment) -> Option<Invocation> {
    let command = match name {
        "env" => return unwrap_env(arguments, environment.clone()),
        "valgrind" => valgrinds_command(arguments)?,
        _ => WRAPPERS.iter().find(|wrapper| wrapper.name == name)?.command_in(arguments)?,
    };
    Some(Invocation { command: command.to_vec(), environment: environment.clone() })
}

impl Wrapper {
    fn command_in<'a>(&self, arguments: &'a [OsString]) -> Option<&'a [OsString]> {
        let mut next = 0;
        while arguments.get(next)?.as_bytes().starts_with(b"-") {
            if arguments[next] == "--" {
                next += 1;
                break;
            }
            next += self.words_of_option(arguments[next].to_str()?)?;
        }
        arguments.get(next + self.operands..)
    }

    fn words_of_option(&self, option: &str) -> Option<usize> {
        if option.starts_with("--") {
            return match option.split_once('=') {
                Some((name, _)) if is_among(name, self.with_value) => Some(1),
                Some((name, _)) if is_among(&format!("{name}="), self.flags) => Some(1),
                None if is_among(option, self.with_value) => Some(2),
                None if is_among(option, self.flags) => Some(1),
                _ => None,
            };
        }
        if self.name == "nice" && option.parse::<i32>().is_ok() {
            return Some(1);
        }
        // Several letters may share one dash.
        for (index, letter) in option.char_indices().skip(1) {
            let short = format!("-{letter}");
            if is_among(&short, self.with_value) {
                return Some(if index + 1 == option.len() { 2 } else { 1 });
            }
            if !is_among(&short, self.flags) {
                return None;
            }
        }
        if option == "-" { None } else { Some(1) }
    }
}

/// Each of valgrind's options is one word.
fn valgrinds_command(arguments: &[OsString]) -> Option<&[OsString]> {
    let start = arguments.iter().position(|word| !word.as_bytes().starts_with(b"-"))?;
    Some(&arguments[start..])
}

fn unwrap_env(arguments: &[OsString], mut environment: Environment) -> Option<Invocation> {
    let mut words = arguments.to_vec();
    let mut next = 0;
    while words.get(next)?.as_bytes().starts_with(b"-") {
        let word = words[next].to_str()?.to_owned();
        next += 1;
        if word == "--" {
            break;
        }
        if is_among(&word, "- -i --ignore-environment") {
            environment.clear();
            continue;
        }
        let (option, attached) = split_option(&word)?;
        let value = match attached {
            Some(value) => OsString::from(value),
            None => {
                next += 1;
                words.get(next - 1)?.clone()
            }
        };
        match option {
            "-u" | "--unset" => environment.unset(&value),
            "-C" | "--chdir" => environment.change_folder(&value),
            "-S" | "--split-string" => _ = words.splice(next..next, plain_words(&value)?),
            _ => return None,
        }
    }
    while environment.assign(words.get(next)?) {
        next += 1;
    }
    Some(Invocation { command: words.split_off(next), environment })
}

/// An option's name, and the value that is attached to it.
fn split_option(word: &str) -> Option<(&str, Option<&str>)> {
    if word.starts_with("--") {
        return match word.split_once('=') {
            Some((option, value)) => Some((option, Some(value))),
            None => Some((word, None)),
        };
    }
    let (option, value) = word.split_at_checked(2)?;
    Some((option, if value.is_empty() { None } else { Some(value) }))
}

/// The words of `env -S`, unless they use its quotes, escapes or variables, or would be split again.
fn plain_words(text: &OsStr) -> Option<Vec<OsString>> {
    let text = text.to_str()?;
    if text.contains(['\'', '"', '\\', '$', '#']) || text.contains("-S") {
        return None;
    }
    Some(text.split_whitespace().map(OsString::from).collect())
}
