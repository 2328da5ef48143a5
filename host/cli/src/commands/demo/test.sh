expect() {
    [ "$1" = "$2" ] || { echo "FAIL: expected '$2', got '$1'" && exit 1; }
    echo "ok: $2"
}
expect "$(sh greet.sh Ada)" 'Hello, Ada!'
expect "$(sh greet.sh)" 'Hello, world!'
