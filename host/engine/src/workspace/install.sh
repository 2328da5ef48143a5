# Runs as root in a new guest. Its arguments come in pairs: a program, and the command that installs it.
set -eu
# Otherwise npm only warns that Node is too old, and the baseline keeps a CLI that does not start.
export npm_config_engine_strict=true
has() { command -v "$1" >/dev/null; }
packages() {
    if has apt-get; then
        apt-get -o DPkg::Lock::Timeout=300 update -q
        DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 install -qy --no-install-recommends ca-certificates "$@"
    elif has dnf; then
        dnf install -qy "$@"
    else
        echo "the image has no $1, and neither apt-get nor dnf; install it with Guests.Provision" >&2
        exit 1
    fi
}

has git || packages git
while [ $# -gt 0 ]; do
    if ! has "$1"; then
        case $2 in npm\ *) has npm || packages npm nodejs ;; esac
        sh -c "$2"
    fi
    shift 2
done
