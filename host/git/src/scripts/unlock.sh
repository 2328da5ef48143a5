# A git that was killed with its agent leaves locks that would stop the next.
[ ! -d .git ] || find .git -name '*.lock' -type f -delete
