# The scripted agent. It runs the lines of its prompt that start with its phase's word, such as "do: ".
await() {
    echo "awaiting $1"
    until [ -e "$SIGNALS/$1" ]; do sleep 0.02; done
}
ask() { echo "<codeybox-question id=\"$1\">$2</codeybox-question>"; }
verdict() { if [ "$mode" = review ]; then cat >audit/result.json; else cat; fi; }
approve() { echo '{"passed": true, "findings": []}' | verdict; }
object() {
    printf '{"passed": false, "findings": [{"severity": "%s", "title": "%s", "description": "Why.", "location": "file:1"}]}\n' \
        "$1" "$2" | verdict
}
call() {
    curl -fsS -o /dev/null -H "x-api-key: $ANTHROPIC_API_KEY" "$ANTHROPIC_BASE_URL/v1/messages" \
        -d '{"messages": [], "tools": [{"name": "Bash"}]}'
}
keep_both() { sed -i '/^[<=>]\{7\}/d' "$@"; }

case $CODEYBOX_PHASE in
planning) mode=plan ;;
plan_review) mode=vet ;;
work) mode=do ;;
rework) mode=fix ;;
audit) mode=review ;;
merge) mode=resolve ;;
esac
PROMPT=$HOME/prompt
cat >"$PROMPT"
eval "$(sed -n "s/^$mode: //p" "$PROMPT")"
