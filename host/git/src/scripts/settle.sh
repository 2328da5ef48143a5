# Puts tracked files back as they were committed, and ignores what is new and not ignored already.
git checkout-index --all --force --index
number=0
while read -r _ path; do
    number=$((number + 1))
    [ ! -d "./$path" ] || in_submodule "$path" "$number" checkout-index --all --force --index
done <"$vault/submodules"
{
    cat "$vault/info/exclude"
    git ls-files --others --exclude-standard --directory --no-empty-directory | sed 's/[][*?\\ ]/\\&/g; s|^|/|'
} >"$vault/info/exclude.new"
mv "$vault/info/exclude.new" "$vault/info/exclude"
rm -f .git/info/exclude
[ ! -d .git/info ] || cp "$vault/info/exclude" .git/info/exclude
