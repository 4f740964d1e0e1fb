/* All of libOpenCL.so, which only depends on the stand-in. A link would not survive every way of copying a
   folder to a board, and a copy would be a second stand-in. */
#include "stand_in.h"

EXPORT const char *const lwstune_other_name = lwstune_stand_in;
