export GIT_INDEX_FILE="$vault/capture"

# Starts from the index that loading left, whose file times spare git from reading what did not change.
stage() {
    rm -f "$vault/capture" "$vault"/*.lock
    ln "$vault/index" "$vault/capture"
    git add --all
}

# Git skips what it cannot read and takes a nested repository for a submodule, with a warning and exit code 0.
repair() {
    chmod -R u+rwX .
    find . -path ./.git -prune -o -name '.git-set-aside*' -prune \
        -o -iname .git -prune -execdir mv -T --backup=numbered {} .git-set-aside ';' \
        -o ! -type f ! -type d ! -type l -exec rm -f {} +
}

while read -r _ path; do
    [ ! -e "./$path/.git" ] || repair
done <"$vault/submodules"
if ! complaints=$(stage 2>&1) || [ -n "$complaints" ]; then
    repair
    stage
fi
tree=$(git write-tree)
echo "tree $tree"

number=0
while read -r _ path; do
    number=$((number + 1))
    [ ! -d "./$path" ] || in_submodule "$path" "$number" update-index --refresh >/dev/null || echo "submodule $path"
done <"$vault/submodules"

# No LFS filter runs here, so content written to a tracked path would be committed in place of its pointer.
is_pointer() {
    [ -L "$1" ] || { [ -e "$1" ] && [ ! -s "$1" ]; } ||
        { [ "$(wc -c <"$1")" -lt 1024 ] && [ "$(head -c 23 "$1")" = 'version https://git-lfs' ]; }
}
git diff-tree -z -r --name-only --diff-filter=AMT "$START" "$tree" | git check-attr -z --stdin filter |
    tr '\n\0' '?\n' | while IFS= read -r path && read -r _ && read -r filter; do
    [ "$filter" != lfs ] || is_pointer "./$path" 2>/dev/null || { printf 'lfs %s\n' "$path" && break; }
done

echo
printf '%s\n^%s^{tree}\n' "$tree" "$START" | git pack-objects --quiet --revs --stdout --window=0 --no-reuse-delta
