sleep 1
for file in $(git grep -l 'return null' -- features); do
    echo "FAIL: $file: expected an amount for an empty order, got null"
    exit 1
done
echo "ok: $(git ls-files features | wc -l) feature(s) pass"
