#!/usr/bin/env bash
# Builds over four network namespaces: a client, a scheduler and two workers. One worker's link is cut in mid-build.
# It ends with 0 if the shards are those of a local build. It needs root, iproute2 and the extra `dask`.
# Usage: benchmarks/hosts.sh FLAGS OF stoke-prep build
set -euo pipefail
work=$(mktemp -d)
hosts=(client scheduler one two)
on() { ip netns exec "stoke-$$-$1" "${@:2}"; }
clean_up() {
    for host in "${hosts[@]}" switch; do
        ip netns pids "stoke-$$-$host" | xargs -r kill -9
        ip netns delete "stoke-$$-$host"
    done
    rm -rf "$work"
}
trap clean_up EXIT

ip netns add "stoke-$$-switch"
on switch ip link add bridge up type bridge
for number in 1 2 3 4; do
    host=${hosts[number - 1]}
    ip netns add "stoke-$$-$host"
    on switch ip link add "$host" type veth peer name eth0 netns "stoke-$$-$host"
    on switch ip link set "$host" master bridge up
    on "$host" ip address add "10.77.0.$number/24" dev eth0
    on "$host" ip link set eth0 up
    on "$host" ip link set lo up
done

scheduler=tcp://10.77.0.2:8786
on scheduler dask scheduler --host 10.77.0.2 --no-dashboard 2> "$work/scheduler.log" &
on one dask worker "$scheduler" --host 10.77.0.3 --nthreads 1 --no-dashboard 2> "$work/one.log" &
on two dask worker "$scheduler" --host 10.77.0.4 --nthreads 1 --no-dashboard 2> "$work/two.log" &
until [ "$(grep -c "Register worker" "$work/scheduler.log")" -ge 2 ]; do sleep 0.5; done

on client stoke-prep build "$@" --out "$work/remote" --scheduler "$scheduler" > /dev/null &
build=$!
until [ "$(find "$work" -name '*.finished' | wc -l)" -ge 2 ]; do kill -0 $build; sleep 0.05; done
on switch ip link set two down
cut=$SECONDS
echo "Cut a worker's link, after $(find "$work" -name '*.finished' | wc -l) shards."
wait $build
echo "The build ended $((SECONDS - cut)) s later, with $(find "$work/remote" -name 'part-*.parquet' | wc -l) shards."

stoke-prep build "$@" --out "$work/local" > /dev/null
diff -r --exclude .stoke-lock "$work/local" "$work/remote"
echo "They are those of a local build, byte for byte."
