# Runs a scene of the program `verbs`. Rank 0 is root's, and the others are a user's.
#
# The lines before this set `scene`, `ranks`, the `last` rank's own commands, the `status` that the
# user's ranks end with, and the most `errors` that UCX may log, if that is limited.
ulimit -l unlimited
folder=$(mktemp -d)
chmod 777 "$folder"
others=
for rank in $(seq $((ranks - 1))); do
    own=$([ "$rank" = $((ranks - 1)) ] && echo "$last" || echo :)
    su -p user -c "$own; exec verbs $scene $rank $ranks $folder" >>"$folder.log" 2>&1 &
    others="$others $!"
done
has_passed=true
verbs "$scene" 0 "$ranks" "$folder" >>"$folder.log" 2>&1 || { has_passed=false; kill -KILL $others || :; }
for process in $others; do
    ended=0
    wait "$process" || ended=$?
    [ $ended = "$status" ] || has_passed=false
done
cat "$folder.log"
$has_passed
[ -z "$errors" ] || [ "$(grep -c 'UCX  ERROR' "$folder.log")" -le "$errors" ]
