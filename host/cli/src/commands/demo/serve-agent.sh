#!/bin/sh
# Plays an agent, in the JSON lines of Claude Code. What it does depends on the words of its task.
task=$(cat)
model=$(echo "$@" | sed 's/.*--model \([a-z-]*\).*/\1/')
name=$(printf %.8s "$CODEYBOX_WORK_ITEM_ID")
file=features/feature_$name.js
step=0

asked() { echo "$task" | grep -q "$1"; }
emit() {
    step=$((step + 1))
    usage="{\"input_tokens\":$((9000 + step * 2500)),\"output_tokens\":$((300 + step * 140))}"
    printf '{"type":"assistant","message":{"id":"%s","model":"%s","usage":%s,"content":[%s]}}\n' "$step" "$model" "$usage" "$1"
    sleep 1
}
say() { emit "{\"type\":\"text\",\"text\":\"$1\"}"; }
tool() {
    emit "{\"type\":\"tool_use\",\"name\":\"$1\",\"input\":{\"command\":\"$2\"}}"
    printf '{"type":"user","message":{"content":[{"type":"tool_result","content":"%s","is_error":%s}]}}\n' "$3" "${4:-false}"
}
finish() {
    printf '{"type":"result","is_error":%s,"result":"%s"}\n' "$1" "$2"
    exit
}
write() {
    mkdir -p features
    printf '%s\n' "export function total(order) {" "  if (order.lines.length === 0) {" "    return $1;" "  }" \
        "  return order.lines.reduce((sum, line) => sum + line.cents, 0);" "}" >"$file"
    tool Edit "$file" "Wrote 6 lines"
}

if asked 'FAIL:'; then
    say 'The test is right: an empty order must cost 0. Mending that.'
    write 0
    finish false Done
fi
if [ -e "$file" ]; then
    say 'Thank you. I will use that.'
    echo '// Dates are shown as the operator chose.' >>"$file"
    finish false Done
fi
say 'I will look at how the project is laid out first.'
tool Read README.md 'A sample project.'
tool Bash 'git log --oneline -1' "$(git log --format=%h -1) is the newest commit"
if asked 'Download the rates'; then
    git ls-remote https://rates.example.com/rates.git >/dev/null 2>&1
    tool Bash 'git ls-remote https://rates.example.com/rates.git' 'The proxy answered 403' true
    finish true 'I cannot reach rates.example.com, and the task needs it.'
fi
if asked 'The first try breaks'; then write null; else write 0; fi
if asked 'Ask which format'; then
    say '<codeybox-question id=\"date-format\">Should receipts show 2031-01-31 or 31 January 2031?</codeybox-question>'
fi
say 'The change is in place.'
finish false Done
