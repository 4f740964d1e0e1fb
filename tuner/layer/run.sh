#!/bin/sh
# Usage: run.sh PROGRAM [ARGUMENT...]
# Runs a program with the tuned sizes in this folder. All it does is set these variables.
script=$(readlink -f -- "$0")
here=${script%/*}
vendor=@VENDOR@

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
[ "${1-}" != -- ] || shift
: "${1:?usage: run.sh PROGRAM [ARGUMENT...]}"
exec "$@"
