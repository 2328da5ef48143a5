# Git here uses the vault as its repository, never the checkout's own .git, which the agent may have bent.
# Copies of a sandbox share the vault's files by hard link, so one is only ever replaced, never written in place.
set -eu
work=$CODEYBOX_WORKSPACE vault=$CODEYBOX_VAULT
export HOME="$vault" LC_ALL=C GIT_CONFIG_NOSYSTEM=1 GIT_DIR="$vault" GIT_WORK_TREE="$work"
cd "$work" 2>/dev/null || { chmod u+rwx "$work" && cd "$work"; }

# Runs git on the files of submodule $1, with index number $2.
in_submodule() {
    (cd "./$1" && export GIT_WORK_TREE="$work/$1" GIT_INDEX_FILE="$vault/submodule.$2" && shift 2 && git "$@")
}

