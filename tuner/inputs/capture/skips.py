"""Why a set of inputs is not in a capture. The library names the reason by a code (c/3_tracking/skips.h)."""

from tuner.support.phrases import printable

UNFINISHED = "unfinished"
UNKNOWN_KIND = "unknown-kind"

WORDS = {
    "more-scalars": "it ran with more than three sets of scalars, and a run stores only the first three "
    "and frequent ones. Tuning goes by those",
    "over-limit": "the capture would pass its size limit; raise it with --max-mib",
    "disk-full": "the disk is full",
    "file-size-limit": "its data is over the limit on a file's size; raise it with `ulimit -f`",
    "unwritable": "its data could not be written",
    "host-memory": "the host has too little memory for a copy of its arguments",
    "svm": "it uses shared virtual memory (SVM)",
    "extension-argument": "an argument was set through an extension, such as unified shared memory",
    "recorded": "its queue only records it, and a replay may change its arguments",
    "other-memory": "an argument is a pipe or another kind that cannot be replayed",
    "protected-memory": "an argument is protected memory, which may not be read",
    "shared-image": "an image shares its memory with another argument",
    "released-argument": "the program released an argument before the launch",
    "no-binary": "the driver gives no binary of its program",
    "sampler": "the driver does not describe its sampler",
    "read-refused": "the driver refused to read an argument",
    "earlier-failure": "a command before it failed",
    UNFINISHED: "the program ended before the launch could start",
    UNKNOWN_KIND: "it has a kind of argument or code that this release cannot replay; upgrade lws-tuner",
}


def in_words(reason: str) -> str:
    """A code from a later release, or the sentence in a version 1 capture, stands for itself."""
    return WORDS.get(reason) or printable(reason)
