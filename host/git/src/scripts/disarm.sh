# Nothing of the work under review may steer its reviewer, or answer for it.
git diff-tree -z -r --name-only "$BASE" "$FILES" -- "$@" >"$vault/steering"
if [ -s "$vault/steering" ]; then
    git --literal-pathspecs restore --source="$BASE" --worktree --pathspec-from-file="$vault/steering" --pathspec-file-nul
fi

directory=${VERDICT%/*}
{ [ -d "$directory" ] && [ ! -L "$directory" ]; } || rm -f "$directory"
rm -rf "$VERDICT"
mkdir -p "$directory"
