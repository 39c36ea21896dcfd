#!/bin/sh
# Makes the tokens and passwords that the other containers need, and keeps those that are there.
# Each folder here is a volume that only one of them mounts, which is why the files are readable by any user.
set -eu
umask 022

# A failure leaves no half-written file for the next run to keep.
save() {
    file=$1
    shift
    "$@" >"$file.new"
    mv "$file.new" "$file"
}

token() {
    name=$1 role=$2
    case $tokens in
    *"\"name\":\"$name\""*) [ -s "$name/token" ] || save "$name/token" actonce token rotate "$name" ;;
    *) rm -f "$name/token" && save "$name/token" actonce token create "$name" --role "$role" ;;
    esac
}

password() {
    head -c 18 /dev/urandom | base64 | tr '+/' 'xy'
}

actonce migrate
tokens=$(actonce token list --json)
token gateway worker
token prometheus viewer

for login in gateway device; do
    [ -s "mosquitto/$login" ] || save "mosquitto/$login" password
done
save gateway/broker cat mosquitto/gateway
