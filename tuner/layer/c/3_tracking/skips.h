/* Why a set of inputs was not stored. These are parts of file names in a capture, and
   tuner/inputs/capture/folder.py has the words for each. */
#pragma once

#define SKIP_MORE_SCALARS "more-scalars"
#define SKIP_OVER_LIMIT "over-limit"
#define SKIP_DISK_FULL "disk-full"
#define SKIP_FILE_SIZE_LIMIT "file-size-limit"
#define SKIP_UNWRITABLE "unwritable"
#define SKIP_HOST_MEMORY "host-memory"
#define SKIP_SVM "svm"
#define SKIP_POINTERS "pointers"
#define SKIP_EXTENSION_ARGUMENT "extension-argument"
#define SKIP_RECORDED "recorded"
#define SKIP_OTHER_MEMORY "other-memory"
#define SKIP_PROTECTED_MEMORY "protected-memory"
#define SKIP_SHARED_IMAGE "shared-image"
#define SKIP_RELEASED_ARGUMENT "released-argument"
#define SKIP_NO_BINARY "no-binary"
#define SKIP_SAMPLER "sampler"
#define SKIP_READ_REFUSED "read-refused"
#define SKIP_EARLIER_FAILURE "earlier-failure"
