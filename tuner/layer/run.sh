#!/bin/sh
# Usage: run.sh PROGRAM [ARGUMENT...]
# Runs a program with the tuned sizes in this folder. All it changes is these variables.
script=$(readlink -f -- "$0")
here=${script%/*}
vendor=@VENDOR@

# Prints a path through which another user could change what is loaded. tuner/support/access.py has the rule.
open_to_others() {
    cd "$here/" || return
    set -- . / liblwstune_layer.so table.txt stand-in stand-in/*
    above=${here%/*}
    while [ -n "$above" ]; do
        set -- "$@" "$above"
        above=${above%/*}
    done
    owners=" 0 "
    # The list starts with the folder, whose owner wrote this script, and with /, whose owner is root.
    LC_ALL=C QUOTING_STYLE=literal ls -ldn "$@" 2>/dev/null | while read -r mode _ user group rest; do
        case $rest in
            *" ." | *" /") owners="$owners$user " ;;
        esac
        case $rest in
            *" /"*) name=/${rest#*" /"} place=above ;;
            *) name=$here/${rest##*" "} place=inside ;;
        esac
        is_open=
        case $place$mode in
            above?????????[tT]*) ;;
            "$place"[-dl]???????w*) is_open=yes ;;
            "$place"[-d]????w*) [ "$group" = "$user" ] && [ "$user" != 0 ] || is_open=yes ;;
        esac
        case $mode$owners in
            *" $user "*) ;;
            # Android's /data belongs to its user `system`.
            [-d][-r][-w]*) [ -O "$name" ] || [ "$name" = /data ] || is_open=yes ;;
        esac
        if [ -n "$is_open" ]; then
            printf %s "${name%/.}"
            break
        fi
    done
}

export LWSTUNE_LAYER_TABLE="${LWSTUNE_LAYER_TABLE-$here/table.txt}"
export LWSTUNE_ALIASES="${LWSTUNE_ALIASES-$here/aliases}"
export LWSTUNE_BINARIES="${LWSTUNE_BINARIES-$here/binaries}"
export LWSTUNE_VENDOR="${LWSTUNE_VENDOR-$vendor}"
# A loader would split such a path, or replace a part of it, and then say nothing.
case $here in
    *:*) unusable=: ;;
    *\$LIB* | *\$ORIGIN* | *\$PLATFORM* | *\$\{*) unusable=$ ;;
    *\;*) unusable=${LWSTUNE_VENDOR:+;} ;;
    *) unusable= ;;
esac
if [ -n "$unusable" ]; then
    printf "lwstune: no library can be loaded from %s, because of the '%s' in its path. %s\n" \
        "$here" "$unusable" "No launch is changed; move or rename the folder" >&2
elif open=$(open_to_others) && [ -n "$open" ]; then
    printf "lwstune: no library is loaded from %s, because other users can write to %s. %s\n" \
        "$here" "$open" "No launch is changed; deploy to a folder that only its owner can write" >&2
elif [ -n "$LWSTUNE_VENDOR" ]; then
    export LD_LIBRARY_PATH="$here/stand-in${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
    # LD_PRELOAD is also split at spaces, but a bare name is looked for on the library path.
    case $here in
        *' '*) stand_in=libOpenCL.so.1 ;;
        *) stand_in=$here/stand-in/libOpenCL.so.1 ;;
    esac
    export LD_PRELOAD="${LD_PRELOAD:+$LD_PRELOAD:}$stand_in"
else
    export OPENCL_LAYERS="${OPENCL_LAYERS:+$OPENCL_LAYERS:}$here/liblwstune_layer.so"
    export LWSTUNE_LAYERS="$OPENCL_LAYERS"
fi
# A capture on a board names a further library of this folder, which is not for the commands above.
if [ -n "${LWSTUNE_PRELOAD-}" ] && [ -z "$unusable$open" ]; then
    case $here in
        *' '*) export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$here" ;;
        *) LWSTUNE_PRELOAD=$here/$LWSTUNE_PRELOAD ;;
    esac
    export LD_PRELOAD="${LD_PRELOAD:+$LD_PRELOAD:}$LWSTUNE_PRELOAD"
    export ASAN_OPTIONS="verify_asan_link_order=0${ASAN_OPTIONS:+:$ASAN_OPTIONS}"
    unset LWSTUNE_PRELOAD
fi
[ "${1-}" != -- ] || shift
: "${1:?usage: run.sh PROGRAM [ARGUMENT...]}"
exec "$@"
