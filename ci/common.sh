# shellcheck shell=bash
# What the scripts in this folder share. Each installer does nothing the second time.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
CHECKOUT=$PWD
export TEST_DEPS_DIR=${TEST_DEPS_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/pmishim-deps}
TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}
export TARGET_DIR

say() { echo "${0##*/}: $*" >&2; }

as_root() {
    if ((EUID == 0)); then "$@"; else sudo -n "$@"; fi
}

apt_install() {
    local package missing=()
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    if ! command -v apt-get >/dev/null || ! as_root true 2>/dev/null; then
        say "cannot install ${missing[*]}: that takes apt-get, and root or sudo without a password"
        return 1
    fi
    say "installing with apt-get: ${missing[*]}"
    as_root apt-get update -qq || :
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# in_cluster SECONDS COMMAND...: runs a launcher with a time limit, in a private cluster. That takes root.
in_cluster() {
    if ((EUID == 0)); then
        apt_install iproute2 slurmd slurmctld slurm-client slurm-wlm-basic-plugins || return
        "$CHECKOUT/tests/cluster/with-slurm" 1 timeout -k 2 "$@"
    else
        say "without root there is no private cluster, so $2 runs on this machine's network"
        timeout -k 2 "$@"
    fi
}

# into_deps NAME COMMAND...: runs COMMAND, which fills $TEST_DEPS_DIR/NAME.
into_deps() {
    local folder=$TEST_DEPS_DIR/$1
    shift
    [[ ! -e $folder/.complete ]] || return 0
    say "installing into $folder"
    rm -rf "$folder"
    "$@" >/dev/null || { say "this failed: $*"; return 1; }
    touch "$folder/.complete"
}

# conda_install NAME SPEC...
conda_install() {
    local conda
    if ! conda=$(command -v micromamba || command -v mamba || command -v conda); then
        [[ -e $TEST_DEPS_DIR/$1/.complete ]] && return
        say "cannot install ${*:2} from conda-forge: none of micromamba, mamba and conda is on PATH"
        return 1
    fi
    into_deps "$1" "$conda" create -y -p "$TEST_DEPS_DIR/$1" --override-channels -c conda-forge "${@:2}"
}

# pip_install NAME ARGUMENT...
pip_install() {
    into_deps "$1" python3 -m pip install -q --ignore-installed --no-warn-script-location --prefix "$TEST_DEPS_DIR/$1" "${@:2}"
    # Debian's pip puts a prefix's files under local/.
    [[ ! -d $TEST_DEPS_DIR/$1/local ]] || ln -sfn "$TEST_DEPS_DIR/$1"/local/* "$TEST_DEPS_DIR/$1/"
    [[ -e $TEST_DEPS_DIR/$1/.complete ]]
}
