# The scripted agent. It runs the prompt's lines that start with "do: ", or on a rework those that start with "fix: ".
await() {
    echo "awaiting $1"
    until [ -e "$SIGNALS/$1" ]; do sleep 0.02; done
}
PROMPT=$HOME/prompt mode=do
cat >"$PROMPT"
grep -q '^## .* (Error): ' "$PROMPT" && mode=fix
eval "$(sed -n "s/^$mode: //p" "$PROMPT")"
