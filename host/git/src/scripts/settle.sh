# Puts tracked files back as they were committed, and notes the new ones, so that capture can leave them out.
git checkout-index --all --force --index
number=0
while read -r _ path; do
    number=$((number + 1))
    [ -d "./$path" ] || continue
    in_submodule "$path" "$number" checkout-index --all --force --index
    in_submodule "$path" "$number" add --all --ignore-errors 2>/dev/null || true
done <"$vault/submodules"

# Directories of installed packages are ignored whole, even where .gitignore forgets them.
packages='node_modules|bower_components|\.venv|venv|__pycache__|[^/]*\.egg-info|\.bundle|\.yarn'
{
    cat "$vault/info/exclude"
    git ls-files --others --exclude-standard | grep -v '^"' | grep -E "(^|/)($packages)/" |
        sed -E "s#(^|/)($packages)/.*#\\1\\2/#" | uniq | sed 's/[][*?\\ ]/\\&/g; s|^|/|'
} >"$vault/info/exclude.new"
mv "$vault/info/exclude.new" "$vault/info/exclude"
rm -f .git/info/exclude
[ ! -d .git/info ] || cp "$vault/info/exclude" .git/info/exclude

# Any other file is left out only for as long as it stays as it is now.
git ls-files -z --others --exclude-standard | GIT_INDEX_FILE="$vault/generated" git update-index -z --add --replace --stdin
