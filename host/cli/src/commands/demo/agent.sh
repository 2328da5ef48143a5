# Makes a mistake on purpose, and mends it when the gate's output comes back in its prompt.
if grep -q 'FAIL:'; then
    echo 'The gate is right: I broke the case with no name. Adding a default.'
    echo 'echo "Hello, ${1:-world}!"' >greet.sh
else
    echo 'Using the first argument as the name.'
    echo 'echo "Hello, $1!"' >greet.sh
fi
